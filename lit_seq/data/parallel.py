"""The DataModule of sentence pairs, in one direction or in several."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from lit_seq.batch import Batch
from lit_seq.data.bucketed import BucketedDataModule
from lit_seq.data.dataset import Dataset, Transform, augmentation
from lit_seq.data.extra_columns import Names, SourceColumns, listed, read_field, require_same_columns
from lit_seq.data.monolingual import MonolingualText
from lit_seq.data.prepare import UNAPPROVED, Corpus, Subcorpus, Texts, find_unapproved, is_named, parts_of
from lit_seq.data.samplers import Batching, Competence, LastBatch
from lit_seq.data.word_lists import splicing
from lit_seq.errors import UserError, counted, require
from lit_seq.part import Fraction, NonNegative, Positive, Range, default
from lit_seq.readers.corpus import (
    CorpusSpec,
    PairCorpus,
    TextCorpus,
    TextSpec,
    join_cells,
    names_sets,
    open_joined,
    open_pairs,
    open_text,
)
from lit_seq.readers.language_codes import match_languages, offer_languages
from lit_seq.readers.table_columns import open_columns
from lit_seq.scoring.corpus_metrics import make_bleu
from lit_seq.tokenization.sentence_piece import SentencePiece
from lit_seq.tokenization.source_features import Tagged
from lit_seq.tokenization.tokenizers import Direction, SourceTemplate, Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary

_DEFAULT_AUGMENT = 0.25
_WORD_LIST_SHARE = 0.1  # the highest ratio of word-list tokens to sentence tokens in an epoch
_MAX_HELD_OUT_LENGTH = 20_000  # characters
_PAIR_KEYS = ("source", "target", "train", "valid", "test", "columns")
_EXTEND = "To add one, fine-tune with --extend_vocabulary true (in Python, lit_seq.extend_vocabulary)."


class ParallelDataModule(BucketedDataModule):
    """A parallel corpus of sentence pairs. `BucketedDataModule` documents the settings of filters and batches.

    Args:
        train: The training corpus: a prefix (`corpus/train` finds `train.de` and `train.en`), `[source_file,
            target_file]`, a table (TSV, CSV, JSON Lines, Parquet, a spreadsheet, TMX, XLIFF, gettext, a zip from OPUS),
            a folder or a glob pattern, a list of such corpora, or in Python a list of pairs or of dicts, a data frame
            or a Hugging Face dataset. Of several references, the first is trained on.
        valid: The validation set, in any form that `train` takes, with any number of references; or named sets that are
            scored apart, as in `{news: news/valid, chat: chat.tsv}`. By default, a part of `train` is held out.
        test: The test set, in any form that `valid` takes.
        source: The source's file extension, column, key or language; or several columns, as in `[lemma, tags]`.
        target: The target's file extension, column, key or language.
        tags: Which of several `source` columns hold tags, such as `V;PST;3`. By default they are detected.
        factors: Source factors: columns or extensions that give each source word a label, such as its part of speech.
        fields: Further columns or extensions, for `batch.fields`: a tensor if they hold numbers, and otherwise a list.
        pairs: Several language pairs, in the place of `train`: entries of `source`, `target`, `train` and optionally
            `valid`, `test` and, where a table does not name the languages, `columns`.
        both_ways: Also learn to translate from the target to the source.
        temperature: The sampling temperature of `pairs`: 1 samples each direction by its size, and higher more evenly.
        monolingual: Target-language text, which is back-translated during training. It implies `both_ways`.
        monolingual_ratio: The number of `monolingual` lines sampled in an epoch, per pair of `train`.
        source_prefix: Text to put before each source, as T5 needs. The model remembers it.
        predict: The lines for `predict` to translate; by default the sources of `test`.
        tokenizer: The tokenizer of both sides, or of the source if there is a `target_tokenizer`. If it is left at its
            default, a `SentenceEmbedder` uses a larger, lower-cased vocabulary.
        target_tokenizer: A separate tokenizer for the target. By default, both sides share `tokenizer`.
        max_ratio: Training pairs with one side more than this many times as long as the other are dropped.
        augment: Data augmentation: the share of pairs that a `Translator` rewrites in each epoch, to learn noisy case
            and punctuation, copying of names and placeholders, and inline terminology. 0 turns it off. By default 0.25,
            or 0 for a source of several columns.
        splice: Data augmentation for a word list whose sides align letter by letter: the share of pairs that each epoch
            replaces by the start of one pair joined to the end of another. It applies to at most 5,000 pairs.
        detect_word_lists: Treat a `train` file of single words, beside files of sentences, as a bilingual dictionary.
            The model stores the dictionary's rare words for look-up. The dictionary affects neither the subword
            vocabulary nor how text is split and cased.
        bleu_tokenizer: sacreBLEU's tokenizer, such as `13a`, `none` or `zh`. By default it suits the target's script.
    """

    unit = "pair"
    default_tokenizer = SentencePiece
    target: str | int | None
    temperature: float
    splice: float
    detect_word_lists: bool
    monolingual_ratio: float
    source_prefix: str | None
    bleu_tokenizer: str | None

    def __init__(
        self,
        train: CorpusSpec | None = None,
        valid: CorpusSpec | None = None,
        test: CorpusSpec | None = None,
        source: Names = None,
        target: str | int | None = None,
        *,
        tags: Names = None,
        factors: Names = None,
        fields: Names = None,
        pairs: list[dict[str, Any]] | None = None,
        both_ways: bool = False,
        temperature: Positive[float] = 3.0,
        monolingual: TextSpec | None = None,
        monolingual_ratio: Positive[float] = 3.0,
        source_prefix: str | None = None,
        predict: TextSpec | None = None,
        tokenizer: Tokenizer = default(SentencePiece),
        target_tokenizer: Tokenizer | None = None,
        batch_tokens: Positive[int] = 2048,
        batch_size: Positive[int] | None = None,
        min_length: Positive[int] = 1,
        max_length: Positive[int] = 256,
        max_ratio: Annotated[float, Range(ge=1)] | None = None,
        truncate: bool = False,
        batching: Batching | None = None,
        shuffle: bool = True,
        last_batch: LastBatch = "keep",
        weights: list[NonNegative[float]] | None = None,
        curriculum: Competence | None = None,
        subword_dropout: Fraction = 0.0,
        augment: Fraction | None = None,
        splice: Fraction = 0.0,
        detect_word_lists: bool = True,
        bleu_tokenizer: str | None = None,
        encoding: str | None = None,
        seed: NonNegative[int] = 0,
        threads: Positive[int] | None = None,
    ) -> None:
        arguments = dict(locals())
        texts = {"train": train, "valid": valid, "test": test, "monolingual": monolingual}
        tokenizers = [tokenizer] if target_tokenizer is None else [tokenizer, target_tokenizer]
        super().__init__(texts, predict, tokenizers, encoding, seed, threads)
        self._take_settings(ParallelDataModule.__init__, arguments)
        self._pairs = pairs or ()
        self.source = next(iter(source), None) if isinstance(source, list | tuple) else source
        self.columns = SourceColumns.of(source, factors, tags, target)
        self.fields = listed(fields)
        self.both_ways = both_ways or monolingual is not None
        self.augment = augment if augment is not None else 0.0 if self.columns else _DEFAULT_AUGMENT
        self._memo_settings = {name: getattr(self, name) for name in self._memo_settings}  # `hparams` stays as given
        if pairs is not None:
            _check_pairs(pairs)
            require(train is None, "Give train or pairs, not both: each entry of pairs has its own.")
            require(monolingual is None, "monolingual needs one language pair. Give train in the place of pairs.")
        if self.both_ways:
            require(
                target_tokenizer is None,
                "both_ways and monolingual put both languages on both sides. Leave out target_tokenizer.",
            )
        if self.columns:
            require(
                not (pairs or self.both_ways),
                "A source of several columns has one direction. Leave out pairs, both_ways and monolingual.",
            )
            require(
                not self.augment, f"augment is {augment}, but a source of several columns is never rewritten. Set 0."
            )
            require(not splice, "splice needs a source of one column. Set 0.")
        require(not (splice and fields), "A spliced pair has no fields. Leave out splice or fields.")
        require(monolingual is None or not fields, "Monolingual lines have no fields. Leave out one of the two.")
        if bleu_tokenizer is not None:
            make_bleu(bleu_tokenizer)

    def detects_word_lists(self) -> bool:
        return self.detect_word_lists

    def settings(self) -> dict[str, Any]:
        names = (
            "both_ways",
            "temperature",
            "monolingual_ratio",
            "source_prefix",
            "augment",
            "splice",
            "detect_word_lists",
        )
        return super().settings() | {name: getattr(self, name) for name in names}

    def _identity(self) -> dict[str, Any]:
        text = f"text with hash {self.monolingual_text.digest[:12]}" if self.has("monolingual") else None
        return super()._identity() | {"monolingual": text}

    def check(self, stage: str) -> None:
        super().check(stage)
        for name in {"fit": ("train", "valid"), "validate": ("valid",), "test": ("test",)}.get(stage, ()):
            self.directions(name)
            self.field_values(name)
        if stage == "fit" and self.has("monolingual"):
            len(self.monolingual_text)

    # Reading

    def has(self, name: str) -> bool:
        return super().has(name) or any(pair.get(name) is not None for pair in self._pairs)

    def open(self, spec: CorpusSpec, fields: Sequence[str] = ()) -> Sequence[PairCorpus]:
        if not self.columns:
            return open_pairs(spec, self.source, self.target, self.encoding, fields)
        names, factors, _ = self.columns
        return open_joined(spec, names, len(names) - factors, self.target, self.encoding, fields)

    def _open_subcorpora(self, name: str, fields: Sequence[str] = ()) -> list[Subcorpus]:
        given = []
        if name == "train" and not fields:  # `valid` and `test` may lack them
            fields = self.fields
        if (spec := self._specs[name]) is None:
            for pair in filter(lambda pair: pair.get(name) is not None, self._pairs):
                columns = pair.get("columns") or (pair["source"], pair["target"])
                corpora = open_pairs(pair[name], columns[0], columns[1], self.encoding, fields)
                given.append(Subcorpus(corpora, pair["source"], pair["target"]))
        else:
            sets = spec if name != "train" and names_sets(spec, self.source, self.target) else {"": spec}
            sides = ("source", "target") if self.source == self.target else (str(self.source), str(self.target))
            for key, corpus in sets.items():
                is_word = re.fullmatch(r"[\w.-]*", str(key))
                require(is_word, f"A set's name, {key!r}, may hold letters, digits, _, - and . only.")
                given.append(Subcorpus(self.open(corpus, fields) if fields else self.open(corpus), *sides, str(key)))
        if not self.both_ways:
            return given
        return [either for subcorpus in given for either in (subcorpus, subcorpus.reversed())]

    def _fit(self, tokenizers: list[Tokenizer]) -> Sequence[Tokenizer]:
        if self.columns:
            tokenizers = [self.columns.around(tokenizers[0]), *tokenizers[1:]]
        return self.with_tags(super()._fit(tokenizers))

    @property
    def tokenizers(self) -> Sequence[Tokenizer]:
        tokenizers = super().tokenizers
        if (self.columns or tokenizers[0].columns) and any(map(self.has, ("train", "valid", "test"))):
            require_same_columns(self.columns, tokenizers[0])
        return tokenizers

    def examples(self, name: str) -> list[Texts]:
        return list(itertools.compress(self.all_examples(name), self._scored(name)))

    def _scored(self, name: str) -> np.ndarray:
        """Return a mask of the scored pairs of `valid` or `test`: all but unapproved and very long held-out ones."""
        if self.has(name):
            scored = self.cached(("scored", name), lambda: ~find_unapproved(self.corpora(name)))
            require(scored.any(), f"All pairs of the {name} data are {UNAPPROVED}. Approve some, or give other data.")
        else:
            scored = np.array([max(map(len, texts)) <= _MAX_HELD_OUT_LENGTH for texts in self.all_examples(name)])
            require(
                scored.any(), f"All held-out pairs have over {_MAX_HELD_OUT_LENGTH:,} characters. Give --data.valid."
            )
        return scored

    def _in_split(self, name: str, values: np.ndarray) -> np.ndarray:
        """Given a value for each pair read for a split, keep the values of the pairs in the split's `dataset`."""
        if name == "train":
            return self.training_text.trained(values)
        return (values if self.has(name) else values[self.training_text.validated])[self._scored(name)]

    def subcorpus_numbers(self, name: str) -> np.ndarray:
        """Return, for each example of a split's `dataset`, the index of its subcorpus in `subcorpora`."""

        def count() -> np.ndarray:
            if name == "train" or not self.has(name):
                return self.training_text.subcorpus_numbers
            sizes = [sum(1 for corpus in subcorpus.corpora for _ in corpus) for subcorpus in self.subcorpora(name)]
            return np.repeat(np.arange(len(sizes)), sizes)

        return self.cached(("subcorpus numbers", name), lambda: self._in_split(name, count()))

    def field_values(self, name: str) -> dict[str, np.ndarray]:
        """Return each field's value for each example of a split's `dataset`. `valid` and `test` may lack some."""

        def read(field: str) -> np.ndarray | None:
            split = name if self.has(name) else "train"
            try:
                corpora = [
                    corpus for subcorpus in self._open_subcorpora(split, [field]) for corpus in subcorpus.corpora
                ]
                next(iter(corpora[0]))
            except UserError:
                if split == "train":
                    raise
                return None
            return self._in_split(name, read_field(corpora, field))

        by_field = {field: self.cached(("field", name, field), functools.partial(read, field)) for field in self.fields}
        return {field: values for field, values in by_field.items() if values is not None}

    @property
    def monolingual_text(self) -> MonolingualText:
        """The lines of `monolingual` that can be back-translated, encoded."""

        def read() -> MonolingualText:
            sets = map(self.all_examples, ["valid", *filter(self.has, ["test"])])
            references = sorted({text for texts in itertools.chain(*sets) for text in texts})
            lengths = self.min_length, min(self.max_length, self.batch_tokens - 1)
            corpora = open_text(self._specs["monolingual"], self.encoding)
            return MonolingualText(corpora, self.tokenizers[-1], lengths, references, self.threads)

        return self.cached(("monolingual", *self.tokenizers), read)

    @property
    def _monolingual_per_epoch(self) -> int:
        return min(len(self.monolingual_text), max(1, round(self.monolingual_ratio * len(self.selection.indices) / 2)))

    @property
    def row_count(self) -> int:
        return super().row_count + (self.monolingual_text.row_count if self.has("monolingual") else 0)

    def back_translated_positions(self, batch: Batch) -> list[int]:
        """Return the positions in a training batch of the monolingual lines, whose sources are back-translated."""
        return [place for place, row in enumerate(batch.rows) if row >= self.training_text.row_count]

    # Translation directions and language tags

    def with_tags(self, tokenizers: Sequence[Tokenizer], known: Vocabulary | None = None) -> Sequence[Tokenizer]:
        old = known.source.named_languages if known else []
        if not old and len(self.subcorpora("train")) == 1:
            return tokenizers
        names = [subcorpus.target for subcorpus in self.subcorpora("train") if subcorpus.names_language or not old]
        languages = list(dict.fromkeys([*old, *match_languages(names, old)]))
        return tokenizers if len(languages) == 1 else [Tagged(tokenizers[0], languages), *tokenizers[1:]]

    def directions(self, name: str) -> list[Direction]:
        """Return each subcorpus's direction, in the model's names for the languages; None for a side with no tag."""
        subcorpora, tokenizer = self.subcorpora(name), self.tokenizers[0]
        prefix = self.given.source_prefix if self.given and self.source_prefix is None else self.source_prefix
        if not tokenizer.named_languages:
            is_one = len({subcorpus.target.casefold() for subcorpus in subcorpora}) == 1
            require(is_one, f"This model translates into one language, and the {name} data has several. {_EXTEND}")
            return [Direction(source_prefix=prefix)] * len(subcorpora)
        targets = self._languages_of(subcorpora, "target")
        sources = self._languages_of(subcorpora, "source") if tokenizer.names_source else [None] * len(subcorpora)
        return [Direction(target, source, prefix) for target, source in zip(targets, sources, strict=True)]

    def _languages_of(self, subcorpora: Sequence[Subcorpus], side: str) -> list[str]:
        """Return the model's language name for one side of each subcorpus. An unnamed side takes the last run's."""
        known = self.tokenizers[0].named_languages
        last_run = (self.given and self.given.sides) or {}
        other, preposition = ("source", "into") if side == "target" else ("target", "from")
        names = []
        for subcorpus in subcorpora:
            name = getattr(subcorpus, side)
            names.append(name if is_named(name) else last_run.get(other if subcorpus.is_reverse else side, name))
        matched = self.tokenizers[0].match_languages(names)
        for name in matched:
            require(
                name in known,
                f"This model translates {preposition} {offer_languages(name, known)}, and not {preposition} {name!r}. "
                f"Name the language with --data.{side}. {_EXTEND}",
            )
        return matched

    def languages(self, name: str) -> list[str | None]:
        """Return the target language of each subcorpus of a split, or None where the model has no language tags."""
        return [direction.to for direction in self.directions(name)]

    def sides_of_run(self) -> dict[str, str] | None:
        """Return the languages of `source` and `target`; None with several language pairs or no language tags."""
        tokenizer = self.tokenizers[0]
        target, *others = self.languages("train")
        if len(self._pairs) > 1 or not tokenizer.named_languages:
            return None
        if not (subcorpus := self.subcorpora("train")[0]).names_language and self.given and self.given.sides:
            return dict(self.given.sides)
        source = others[0] if others else tokenizer.match_languages([subcorpus.source])[0]
        sides = {"source": str(source), "target": str(target)}
        return {side: name for side, name in sides.items() if name in tokenizer.named_languages}

    @property
    def predicted_direction(self) -> Direction:
        """The languages and the source prefix with which `predict` translates."""
        tokenizer = self.tokenizers[0]
        sides = (self.given and self.given.sides) or {}

        def language(side: str) -> str:
            name = side if getattr(self, side) is None else str(getattr(self, side))
            matched = tokenizer.match_languages([name])[0] if is_named(name) else sides.get(side, "")
            offered = offer_languages(name, tokenizer.named_languages)
            require(matched in tokenizer.named_languages, f"Name the language with --data.{side}: {offered}.")
            return matched

        return Direction(
            language("target") if tokenizer.named_languages else None,
            language("source") if tokenizer.names_source else None,
            self.source_prefix,
        )

    def _predicted(self) -> Sequence[Corpus]:
        spec = self._specs["predict"]
        columns = self.tokenizers[0].columns
        if columns and isinstance(spec, str | Path):
            table = open_columns(spec, columns, self.encoding, bare=True)
            lines = [join_cells(table.texts(row)) for row in table.rows]
            return [TextCorpus(str(spec), (Path(spec),), lines.__iter__)]
        if spec is not None or not self.has("test"):
            return super()._predicted()
        wanted = self.predicted_direction
        chosen: list[Corpus] = []
        for subcorpus, direction in zip(self.subcorpora("test"), self.directions("test"), strict=True):
            if (direction.to, direction.source_language) == (wanted.to, wanted.source_language):
                chosen += subcorpus.corpora
        require(chosen, f"No test set is translated into {wanted.to}. Give --data.predict FILE.")
        return chosen

    def templates(self, name: str) -> list[SourceTemplate]:
        """Return the source prefix and suffix tokens of each subcorpus, and last those of back-translated sources."""
        tokenizer = self.tokenizers[0]
        templates = [tokenizer.template(direction) for direction in self.directions(name)]
        return [
            *templates,
            templates[0]._replace(end=(tokenizer.generated,)) if isinstance(tokenizer, Tagged) else templates[0],
        ]

    # The dataset and its transforms

    def dataset(self, name: str) -> Dataset:
        subcorpora, templates, fields = self.subcorpus_numbers(name), self.templates(name), self.field_values(name)
        return dataclasses.replace(super().dataset(name), subcorpora=subcorpora, templates=templates, fields=fields)

    def _repeats(self) -> np.ndarray | None:
        """Apply temperature sampling: a direction's share is size ** (1 / temperature) (Arivazhagan et al. 2019)."""
        repeats = super()._repeats()
        if repeats is None and 0 < self.is_entry.mean() < 1:
            repeats = self._word_list_repeats()
        if len(self._pairs) < 2:
            return repeats
        languages = [(subcorpus.source, subcorpus.target) for subcorpus in self.subcorpora("train")]
        direction = np.array(list(map(languages.index, languages)))[self.subcorpus_numbers("train")]
        direction = direction[self.selection.indices]
        balanced = np.bincount(direction)[direction] ** (1 / self.temperature - 1)
        return balanced / balanced.mean() * (1 if repeats is None else repeats)

    def _word_list_repeats(self) -> np.ndarray:
        """Downsample a long word list in each epoch, since sentences teach a model more in the same time."""
        lengths = self.train_stores[-1].lengths[self.selection.indices]
        repeats = _WORD_LIST_SHARE * lengths[~self.is_entry].sum() / lengths[self.is_entry].sum()
        return np.where(self.is_entry, min(repeats, 1.0), 1.0)

    def transforms(self) -> list[Transform]:
        transforms = super().transforms()
        if self.splice:
            transforms.insert(0, splicing(self.dataset("train"), self.splice))
        if self.has("monolingual"):
            count = self._monolingual_per_epoch
            first_row = self.training_text.row_count
            transforms.insert(0, functools.partial(self.monolingual_text.add_sample, count=count, first_row=first_row))
        languages = self.languages("train")
        make = self.needs.augmenter
        augmenters = {language: make(language) for language in dict.fromkeys(languages)} if make else {}
        if any(augmenters.values()):
            transforms.append(augmentation([*map(augmenters.get, languages), None], self.augment))
        return transforms

    # Limits and the summary

    def refuse_long_pairs(self, name: str, limit: int) -> None:
        """Raise a `UserError` if a pair of the `valid` or `test` set has over `limit` tokens on a side."""
        lengths = np.maximum(*(store.lengths for store in self.split(name).stores))
        if lengths.max() > limit:
            places = [(corpus.name, row.line) for corpus in parts_of(self.corpora(name)) for row in corpus]
            corpus, line = places[np.flatnonzero(self._scored(name))[lengths.argmax()]]
            raise UserError(
                f"{corpus}, line {line}: {lengths.max():,} tokens on one side, and the limit for a {name} pair is "
                f"{limit:,}. Split it into sentences, or remove it."
            )

    def refuse_long_training(self, limit: int) -> None:
        """Raise a `UserError` if a selected training pair, with its prefix and suffix, has over `limit` tokens."""
        longest = max(self._trained_lengths(store)[self.selection.indices].max() for store in self.train_stores)
        max_length = limit - max(template.size for template in self.templates("train"))
        require(
            longest - 1 <= max_length, f"This model reads at most {limit:,} tokens. Set --data.max_length {max_length}."
        )

    def describe_training(self) -> str:
        subcorpora = self.subcorpora("train")
        description = super().describe_training()
        if entries := (self.training_text.entries.sum() // (1 + self.both_ways)):
            description += f"; {entries:,} pairs are from word lists"
        if len(subcorpora) == 1:
            return description
        numbers = self.subcorpus_numbers("train")[self.selection.indices]
        sizes, shares = (np.bincount(numbers, weights, len(subcorpora)) for weights in (None, self._repeats()))
        parts = []
        for subcorpus, size, share in zip(subcorpora, sizes, shares / shares.sum(), strict=True):
            of_epoch = f" ({share:.0%} of an epoch)" if self._pairs else ""
            parts.append(f"{subcorpus.source} → {subcorpus.target} {size:,}{of_epoch}")
        if self.has("monolingual"):
            usable = f"{counted(len(self.monolingual_text), 'usable line')} of {self.monolingual_text.name}"
            parts.append(f"and in each epoch {self._monolingual_per_epoch:,} of the {usable}")
        return f"{', '.join(parts)}\n{'':12}{description}"


def _check_pairs(pairs: Any) -> None:
    """Raise a `UserError` unless `pairs` is a list of language pairs, each with its corpora."""
    example = "{source: en, target: de, train: corpus/train, valid: corpus/valid}"
    is_list = isinstance(pairs, list | tuple) and pairs and all(isinstance(pair, Mapping) for pair in pairs)
    require(is_list, f"pairs must be a list of entries such as {example}.")
    for number, pair in enumerate(pairs, 1):
        place = f"Entry {number} of pairs"
        unknown = [repr(key) for key in pair if key not in _PAIR_KEYS]
        require(not unknown, f"{place} has {', '.join(unknown)}. The keys are {', '.join(_PAIR_KEYS)}.")
        for key in _PAIR_KEYS[:3]:
            require(pair.get(key) is not None, f"{place} has no {key}. An entry looks like {example}.")
        require(
            all(isinstance(name, str) and not name.isdecimal() for name in (pair["source"], pair["target"])),
            f"{place}: source and target must name languages. Put 'no' in quotes, and numbers in columns: [2, 1].",
        )
        columns = pair.get("columns", [1, 2])
        require(isinstance(columns, list | tuple) and len(columns) == 2, f"{place}: columns needs two, as in [2, 1].")
    with_valid = {pair.get("valid") is not None for pair in pairs}
    require(len(with_valid) == 1, "Give valid for every entry of pairs, or for none: then a part of each is held out.")
