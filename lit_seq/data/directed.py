"""The base of the DataModule of pairs: which direction each example has, and how a model is told."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lit_seq.batch import Batch, pad, unpad
from lit_seq.data.bucketed import BucketedDataModule
from lit_seq.data.directions import Section, SectionedText, balance, check_pairs, directions_of, is_named
from lit_seq.data.epochs import Epochs
from lit_seq.data.module import Layout, TextDataModule
from lit_seq.data.monolingual import MonolingualText
from lit_seq.data.store import TokenStore
from lit_seq.data.training_text import TrainingText
from lit_seq.errors import require, require_positive
from lit_seq.messages import counted
from lit_seq.readers.corpus import CorpusSpec, PairCorpus, TextCorpus, TextSpec, names_sets, open_pairs, open_text
from lit_seq.readers.languages import match_languages, offer_languages
from lit_seq.tokenization.frames import Direction, Frame
from lit_seq.tokenization.tagged import Tagged
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary


class DirectedDataModule(BucketedDataModule):
    """Pairs in one direction or in several. Its stores hold plain text, and a source gets its frame in the batch."""

    source: str | int | None
    target: str | int | None
    source_prefix: str | None

    def _direct(
        self,
        pairs: Sequence[dict[str, Any]] | None,
        both_ways: bool,
        temperature: float,
        monolingual: TextSpec | None,
        monolingual_ratio: float,
    ) -> None:
        require_positive(temperature=temperature, monolingual_ratio=monolingual_ratio)
        if pairs is not None:
            check_pairs(pairs)
            require(self._specs["train"] is None, "Give train or pairs, not both: each entry of pairs has its own.")
            require(monolingual is None, "monolingual needs one language pair. Give train in the place of pairs.")
        self._pairs, self._monolingual = pairs or (), monolingual
        self.both_ways, self.temperature = both_ways or monolingual is not None, temperature
        self.monolingual_ratio = monolingual_ratio
        require(
            len(self._chosen) == 1 or not self.both_ways,
            "both_ways and monolingual put both languages on both sides. Leave out target_tokenizer.",
        )

    # Sections

    def open(self, spec: CorpusSpec) -> Sequence[PairCorpus]:
        return open_pairs(spec, self.source, self.target, self.encoding)

    def has(self, name: str) -> bool:
        if name == "monolingual":
            return self._monolingual is not None
        return super().has(name) or any(pair.get(name) is not None for pair in self._pairs)

    def sections(self, name: str) -> list[Section]:
        """Return the sections of a split. Those of a held-out part are the training text's."""
        name = "train" if name == "valid" and not self.has(name) and self.has("train") else name
        self._require(name)
        return self.once(("sections", name), lambda: self._open_sections(name))

    def _open_sections(self, name: str) -> list[Section]:
        if (spec := self._specs[name]) is None:
            given = [self._open_pair(pair, name) for pair in self._pairs if pair.get(name) is not None]
        else:
            is_named = name != "train" and names_sets(spec, self.source, self.target)
            sets = spec if is_named else {"": spec}
            given = [Section.of(self.open(each), self.source, self.target, key) for key, each in sets.items()]
        return [each for section in given for each in [section, section.reversed()][: 1 + self.both_ways]]

    def _open_pair(self, pair: dict[str, Any], name: str) -> Section:
        source, target = pair.get("columns") or (pair["source"], pair["target"])
        return Section(open_pairs(pair[name], source, target, self.encoding), pair["source"], pair["target"])

    def corpora(self, name: str) -> Sequence[PairCorpus]:
        self._require(name)
        return [corpus for section in self.sections(name) for corpus in section.corpora]

    @property
    def training_text(self) -> TrainingText:
        if len(sections := self.sections("train")) == 1:
            return super().training_text
        return self.once("text", lambda: SectionedText(sections, not self.has("valid"), self.seed, self.threads))

    def section_numbers(self, name: str) -> np.ndarray:
        """Return the section of each line of `train_stores`, or of each example of `valid` or `test`."""
        return self.once(("numbers", name), lambda: self._number(name))

    def _number(self, name: str) -> np.ndarray:
        sections = self.sections(name)
        if name != "train" and self.has(name):
            sizes = [sum(1 for corpus in section.corpora for _ in corpus) for section in sections]
            return np.repeat(np.arange(len(sections)), sizes)
        text = self.training_text
        chosen = ~text.held_out if name == "train" else text.validated
        return text.numbers[chosen] if isinstance(text, SectionedText) else np.zeros(chosen.sum(), np.int8)

    def _repeats(self) -> np.ndarray | None:
        repeats, sections = super()._repeats(), self.sections("train")
        if len(self._pairs) < 2:
            return repeats
        balanced = balance(sections, self.section_numbers("train")[self.selection.rows], self.temperature)
        return balanced if repeats is None else balanced * repeats

    def _weighted_corpora(self) -> list[int]:
        numbers: list[int] = []
        for section in self.sections("train"):
            first = max(numbers, default=-1) + 1 - len(section.corpora) * section.is_reverse
            numbers += range(first, first + len(section.corpora))
        return numbers

    # Telling the model

    def with_tags(self, tokenizers: Sequence[Tokenizer], known: Vocabulary | None = None) -> Sequence[Tokenizer]:
        old = known.source.named_languages if known else []
        names = [each.target for each in self.sections("train") if each.names_language or not old]
        languages = list(dict.fromkeys([*old, *match_languages(names, old)]))
        return tokenizers if len(languages) == 1 else [Tagged(tokenizers[0], languages), *tokenizers[1:]]

    def directions(self, name: str) -> list[Direction]:
        """Return each section's direction. Languages are named as the model does, or None if it needs no telling."""
        known = getattr(self._task, "vocabulary", None) or self.given
        prefix = known.source_prefix if known and self.source_prefix is None else self.source_prefix
        sides = (self.given and self.given.sides) or {}
        return directions_of(self.sections(name), self.tokenizers[0], sides, prefix, name)

    def languages(self, name: str) -> list[str | None]:
        """Return the target language of each of the `directions`."""
        return [direction.to for direction in self.directions(name)]

    def sides_of_run(self) -> dict[str, str] | None:
        """Return the languages that `source` and `target` stand for, unless there are several language pairs."""
        tokenizer, (target, *others) = self.tokenizers[0], self.languages("train")
        if len(self._pairs) > 1 or not tokenizer.named_languages:
            return None
        if not (section := self.sections("train")[0]).names_language and self.given and self.given.sides:
            return dict(self.given.sides)
        source = others[0] if others else tokenizer.match_languages([section.source])[0]
        sides = {"source": str(source), "target": str(target)}
        return {side: name for side, name in sides.items() if name in tokenizer.named_languages}

    @property
    def predicted_direction(self) -> Direction:
        """What `predict` tells the model."""
        tokenizer, sides = self.tokenizers[0], (self.given and self.given.sides) or {}

        def language(side: str) -> str:
            name = side if getattr(self, side) is None else str(getattr(self, side))
            found = tokenizer.match_languages([name])[0] if is_named(name) else sides.get(side, "")
            offered = offer_languages(name, tokenizer.named_languages)
            require(found in tokenizer.named_languages, f"Name the language with --data.{side}: {offered}.")
            return found

        return Direction(
            language("target") if tokenizer.named_languages else None,
            language("source") if tokenizer.names_source else None,
            self.source_prefix,
        )

    def _predicted(self) -> Sequence[PairCorpus | TextCorpus]:
        if self._predict is not None or not self.has("test"):
            return super()._predicted()
        sections, wanted = zip(self.sections("test"), self.directions("test"), strict=True), self.predicted_direction
        chosen = [corpus for each, direction in sections if direction[:2] == wanted[:2] for corpus in each.corpora]
        require(chosen, f"No test set is translated into {wanted.to}. Give --data.predict FILE.")
        return chosen

    def frames(self, name: str) -> list[Frame]:
        """Return the frame of each section's sources, and then that of generated ones."""
        tokenizer = self.tokenizers[0]
        frames = [tokenizer.frame(direction) for direction in self.directions(name)]
        return [*frames, frames[0]._replace(end=(tokenizer.generated,)) if isinstance(tokenizer, Tagged) else frames[0]]

    def tagged(self, batch: Batch, name: str) -> Batch:
        """Put each source of a batch of the split `name` into its frame."""
        frames = self.once(("frames", name, *self.tokenizers), lambda: self.frames(name))
        if frames[0] == Frame():
            return batch
        assert batch.source is not None and batch.source_mask is not None
        numbers = self.section_numbers(name)
        chosen = [frames[numbers[row] if row < len(numbers) else -1] for row in batch.rows]
        chosen += frames[:1] * (len(batch.source) - len(chosen))  # for rows that only fill the batch
        lines = [
            frame.around(ids[:-1]) for frame, ids in zip(chosen, unpad(batch.source, batch.source_mask), strict=True)
        ]
        batch.source, batch.source_mask = pad(lines, batch.source.shape[1] - 1 + max(each.size for each in frames))
        return batch

    def train_batches(self, layout: Layout) -> tuple[int, Callable[[int], Callable[[int], Batch]]]:
        length, lay_out = super().train_batches(layout)
        return length, lambda epoch: self._tagging(lay_out(epoch), "train")

    def evaluation_batches(self, name: str, layout: Layout) -> tuple[int, Callable[[int], Batch]]:
        length, make = super().evaluation_batches(name, layout)
        return length, self._tagging(make, name)

    def _tagging(self, make: Callable[[int], Batch], name: str) -> Callable[[int], Batch]:
        return lambda number: self.tagged(make(number), name)

    # Monolingual text. An epoch's sample follows the pairs in the stores, with a copy in the place of each source.

    @property
    def monolingual_text(self) -> MonolingualText:
        """The usable lines of `monolingual`."""

        def read() -> MonolingualText:
            assert self._monolingual is not None
            sets = [TextDataModule.examples(self, name) for name in ("valid", "test")[: 1 + self.has("test")]]
            references = sorted({text for texts in itertools.chain(*sets) for text in texts})
            lengths = self.min_length, min(self.max_length, self.batch_tokens - 1)
            corpora = open_text(self._monolingual, self.encoding)
            return MonolingualText(corpora, self.tokenizers[-1], lengths, references, self.threads)

        return self.once(("monolingual", *self.tokenizers), read)

    @property
    def _generated_in_epoch(self) -> int:
        if not self.has("monolingual"):
            return 0
        return min(len(self.monolingual_text), max(1, round(self.monolingual_ratio * len(self.selection.rows) / 2)))

    def generated_places(self, batch: Batch) -> list[int]:
        """Return which of a training batch's rows are monolingual lines."""
        pairs = len(self.train_stores[0])
        return [place for place, row in enumerate(batch.rows) if row >= pairs]

    def _epoch_stores(self, random: np.random.Generator) -> list[TokenStore]:
        if not (count := self._generated_in_epoch):
            return self.train_stores
        drawn = self.monolingual_text.draw(count, random)
        return [store + drawn for store in self.train_stores]

    def _epochs(self, multiple: int) -> Epochs:
        epochs, count = super()._epochs(multiple), self._generated_in_epoch
        if not count:
            return epochs
        return dataclasses.replace(
            epochs,
            rows=np.r_[epochs.rows, len(self.train_stores[0]) + np.arange(count)],
            repeats=None if epochs.repeats is None else np.r_[epochs.repeats, np.ones(count)],
            joined=lambda: None if (joined := epochs.joined()) is None else np.r_[joined, np.zeros(count, int)],
            resample=epochs.resample or self._epoch_stores,
        )

    # The run

    def check(self, stage: str) -> None:
        super().check(stage)
        for name in {"fit": ("train", "valid"), "validate": ("valid",), "test": ("test",)}.get(stage, ()):
            self.languages(name)
        if stage == "fit" and self.has("monolingual"):
            can = self._task is None or getattr(self._task, "back_translates", False)
            require(can, "Only a Translator can learn from monolingual text. Leave out --data.monolingual.")
            len(self.monolingual_text)

    def describe_training(self) -> str:
        sections, rows = self.sections("train"), self.selection.rows
        if len(sections) == 1:
            return super().describe_training()
        numbers, repeats = self.section_numbers("train")[rows], self._repeats()
        sizes, shares = (np.bincount(numbers, weights, len(sections)) for weights in (None, repeats))
        parts = [
            f"{each.source} → {each.target} {size:,}" + f" ({share / shares.sum():.0%} of an epoch)" * bool(self._pairs)
            for each, size, share in zip(sections, sizes, shares, strict=True)
        ]
        if count := self._generated_in_epoch:
            text = self.monolingual_text
            parts.append(f"and in each epoch {count:,} of the {counted(len(text), 'usable line')} of {text.name}")
        return f"{', '.join(parts)}\n{'':12}{super().describe_training()}"

    def settings(self) -> dict[str, Any]:
        names = ("both_ways", "temperature", "monolingual_ratio", "source_prefix")
        return super().settings() | {name: getattr(self, name) for name in names}

    def _identity(self) -> dict[str, Any]:
        text = f"text with hash {self.monolingual_text.digest[:12]}" if self.has("monolingual") else None
        return super()._identity() | {"monolingual": text}
