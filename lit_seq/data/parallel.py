"""The DataModule of sentence pairs."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_seq.data.augmented import Augmenter, augment
from lit_seq.data.batching import Batching
from lit_seq.data.curriculum import Competence
from lit_seq.data.directed import DirectedDataModule
from lit_seq.data.epochs import LastBatch, Resample
from lit_seq.data.several_columns import Names, SourceColumns, require_same_columns
from lit_seq.data.training_text import UNAPPROVED, Texts, find_unapproved, parts_of
from lit_seq.errors import UserError, require, require_fraction
from lit_seq.part import default
from lit_seq.readers.corpus import CorpusSpec, PairCorpus, TextCorpus, TextSpec
from lit_seq.readers.joined import join_cells, open_joined
from lit_seq.readers.named_columns import open_columns
from lit_seq.scoring.bleu import make_bleu
from lit_seq.tokenization.sentence_piece import SentencePiece
from lit_seq.tokenization.tokenizers import Tokenizer

_LONGEST_HELD_OUT = 20_000  # characters


class ParallelDataModule(DirectedDataModule):
    """Sentence pairs. `BucketedDataModule` has the settings of filters and batches.

    Args:
        train: A prefix (`corpus/train` finds `train.de` and `train.en`), `[source_file, target_file]`, a table
            (TSV, CSV, JSON Lines, Parquet, a spreadsheet, TMX, XLIFF, gettext, a zip from OPUS), a folder or a
            glob pattern, a list of such corpora, or in Python a list of pairs. Of several references, the first is
            trained on.
        valid: Likewise, with any number of references; or several sets by name, each with its own scores, as in
            `{news: news/valid, chat: chat.tsv}`. Without it, a part of `train` is held out.
        test: Likewise.
        source: The source's extension, column, key or language; or several, as in `[lemma, tags]`.
        target: The target's.
        tags: Those of several source columns that hold tags, such as `V;PST;3`. By default their content tells.
        factors: Columns or extensions that give each word of the source a label, such as its part of speech.
        pairs: Several language pairs, in the place of `train`: entries of `source`, `target`, `train` and optionally
            `valid`, `test` and, where a table does not name the languages, `columns`.
        both_ways: Also learn to translate from the target to the source.
        temperature: With `pairs`, 1 gives each direction its own share of an epoch, and more evens the shares out.
        monolingual: Text in the target language, which is back-translated as the run goes. It implies `both_ways`.
        monolingual_ratio: Its lines in an epoch, for each pair of `train`.
        source_prefix: Text to put before each source, as T5 needs. The model remembers it.
        predict: The lines for `predict` to translate; by default the sources of `test`.
        tokenizer: For both sides, or for the source if there is a `target_tokenizer`. Left as it is, a
            `SentenceEmbedder` makes it larger and lower-cased.
        target_tokenizer: For the target alone.
        max_ratio: Training pairs with one side more than this many times as long as the other are dropped.
        augment: The share of pairs that a `Translator` rewrites in each epoch, to learn careless case and punctuation,
            marks to copy and terms given inline. 0 trains on the text as it is.
        bleu_tokenizer: sacreBLEU's tokenizer, such as `13a`, `none` or `zh`. By default it suits the target's script.
    """

    unit = "pair"
    default_tokenizer = SentencePiece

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
        pairs: list[dict[str, Any]] | None = None,
        both_ways: bool = False,
        temperature: float = 3.0,
        monolingual: TextSpec | None = None,
        monolingual_ratio: float = 3.0,
        source_prefix: str | None = None,
        predict: TextSpec | None = None,
        tokenizer: Tokenizer = default(SentencePiece),
        target_tokenizer: Tokenizer | None = None,
        batch_tokens: int = 2048,
        batch_size: int | None = None,
        min_length: int = 1,
        max_length: int = 256,
        max_ratio: float | None = None,
        truncate: bool = False,
        batching: Batching | None = None,
        shuffle: bool = True,
        last_batch: LastBatch = "keep",
        weights: list[float] | None = None,
        curriculum: Competence | None = None,
        subword_dropout: float = 0.0,
        augment: float = 0.15,
        bleu_tokenizer: str | None = None,
        encoding: str | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        arguments = dict(locals())
        tokenizers = [tokenizer] if target_tokenizer is None else [tokenizer, target_tokenizer]
        super().__init__({"train": train, "valid": valid, "test": test}, predict, tokenizers, encoding, seed, threads)
        self._set_hyperparameters(arguments)
        self._limit(batch_tokens, batch_size, min_length, max_length, truncate)
        self._order(batching, shuffle, last_batch)
        self._sample(weights, curriculum, subword_dropout)
        self._direct(pairs, both_ways, temperature, monolingual, monolingual_ratio)
        require(max_ratio is None or max_ratio >= 1, f"max_ratio must be 1 or more, but is {max_ratio}.")
        require_fraction(augment=augment)
        if bleu_tokenizer is not None:
            make_bleu(bleu_tokenizer)
        self.columns = SourceColumns.of(source, factors, tags, target)
        require(
            not self.columns or not (pairs or self.both_ways),
            "A source of several columns has one direction. Leave out pairs, both_ways and monolingual.",
        )
        self.source = next(iter(source), None) if isinstance(source, list | tuple) else source
        self.target, self.max_ratio, self.bleu_tokenizer = target, max_ratio, bleu_tokenizer
        self.augment, self.source_prefix = 0.0 if self.columns else augment, source_prefix

    def open(self, spec: CorpusSpec) -> Sequence[PairCorpus]:
        if not self.columns:
            return super().open(spec)
        names, factors, _ = self.columns
        return open_joined(spec, names, len(names) - factors, self.target, self.encoding)

    def _for_fitting(self, tokenizers: list[Tokenizer]) -> list[Tokenizer]:
        return [self.columns.around(tokenizers[0]), *tokenizers[1:]] if self.columns else tokenizers

    @property
    def tokenizers(self) -> Sequence[Tokenizer]:
        tokenizers = super().tokenizers
        if any(map(self.has, ("train", "valid", "test"))):
            require_same_columns(self.columns, tokenizers[0])
        return tokenizers

    def _predicted(self) -> Sequence[PairCorpus | TextCorpus]:
        tokenizer = self.tokenizers[0]
        if not (tokenizer.columns and isinstance(self._predict, str | Path)):
            return super()._predicted()
        table = open_columns(self._predict, tokenizer.columns, self.encoding, bare=True)
        lines = [join_cells(table.texts(row)) for row in table.rows]
        return [TextCorpus(str(self._predict), (Path(self._predict),), lines.__iter__)]

    def examples(self, name: str) -> list[Texts]:
        return list(itertools.compress(super().examples(name), self._scored(name)))

    def _scored(self, name: str) -> np.ndarray:
        """Return which pairs of `valid` or `test` are scored: no unapproved one, and no held-out one of huge length."""
        if self.has(name):
            scored = self.once(("scored", name), lambda: ~find_unapproved(self.corpora(name)))
            require(scored.any(), f"All pairs of the {name} data are {UNAPPROVED}. Approve some, or give other data.")
        else:
            scored = np.array([max(map(len, texts)) <= _LONGEST_HELD_OUT for texts in super().examples(name)])
            require(scored.any(), f"All held-out pairs have over {_LONGEST_HELD_OUT:,} characters. Give --data.valid.")
        return scored

    def _number(self, name: str) -> np.ndarray:
        numbers = super()._number(name)
        return numbers if name == "train" else numbers[self._scored(name)]

    def refuse_long_pairs(self, name: str, limit: int) -> None:
        """Refuse the given `valid` or `test` set if a side of some pair has over `limit` tokens."""
        lengths = np.maximum(*(store.lengths for store in self.split(name).stores))
        if lengths.max() > limit:
            places = [(corpus.name, row.line) for corpus in parts_of(self.corpora(name)) for row in corpus]
            corpus, line = places[np.flatnonzero(self._scored(name))[lengths.argmax()]]
            raise UserError(
                f"{corpus}, line {line}: {lengths.max():,} tokens on one side, and the limit for a {name} pair is "
                f"{limit:,}. Split it into sentences, or remove it."
            )

    def refuse_long_training(self, limit: int) -> None:
        """Refuse filters that let a training pair through with over `limit` tokens on a side."""
        longest = max(self._trained_lengths(store)[self.selection.rows].max() for store in self.train_stores)
        room = limit - max(frame.size for frame in self.frames("train"))
        require(longest - 1 <= room, f"This model reads at most {limit:,} tokens. Set --data.max_length {room}.")

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"augment": self.augment}

    def _resampler(self) -> Resample | None:
        subwords, make = super()._resampler(), getattr(self._task, "augmenter", None)
        made = {language: make(language) for language in dict.fromkeys(self.languages("train"))} if make else {}
        if not any(made.values()):
            return subwords
        augmenters, numbers = [made[language] for language in self.languages("train")], self.section_numbers("train")

        def augmenter_of(row: int) -> Augmenter | None:
            return augmenters[numbers[row]] if row < len(numbers) else None

        stores = subwords or self._epoch_stores
        return lambda random: augment(stores(random), augmenter_of, self.augment, self._longest, random)
