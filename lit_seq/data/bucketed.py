"""DataModules of independent examples, batched with others of their length."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lit_seq.batch import Batch, Example
from lit_seq.data.module import Layout, TextDataModule
from lit_seq.data.plan import BatchPlan
from lit_seq.data.store import TokenStore
from lit_seq.data.training_text import BLANK
from lit_seq.errors import require, require_positive
from lit_seq.messages import counted
from lit_seq.metrics import make_bleu
from lit_seq.spec import default
from lit_seq.text.corpus import CorpusSpec, PairCorpus, TextCorpus, TextSpec, open_pairs, open_text
from lit_seq.text.pieces import SentencePiece
from lit_seq.text.tokenizers import Tokenizer, Words


class Selection(NamedTuple):
    """The training examples that pass the filters, and how many were dropped for each reason."""

    rows: np.ndarray
    dropped: dict[str, int]

    def reasons(self) -> str:
        """Word `dropped` for a message."""
        return ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items() if count)


class BucketedDataModule(TextDataModule):
    """Filters examples by length, and deals batches of similar lengths to the ranks."""

    batch_setting = "batch_tokens"
    max_ratio: float | None = None

    def _limit(self, batch_tokens: int, batch_size: int | None, min_length: int, max_length: int) -> None:
        require_positive(batch_tokens=batch_tokens, batch_size=batch_size, min_length=min_length, max_length=max_length)
        require(min_length <= max_length, f"min_length is {min_length}, which is above max_length, {max_length}.")
        self.batch_tokens, self.batch_size = batch_tokens, batch_size
        self.min_length, self.max_length = min_length, max_length

    def settings(self) -> dict[str, Any]:
        return super().settings() | {name: getattr(self, name) for name in ("min_length", "max_length", "max_ratio")}

    def check(self, stage: str) -> None:
        if stage == "fit":  # before holding out and fitting the tokenizer, which would fail for lesser reasons
            text = self.training_text
            require(
                (text.hashes != BLANK).any(),
                f"All {counted(len(text.hashes), self.unit)} of {text.name} are empty, or have an empty side. "
                "Check the files, and `source` and `target` if they name columns.",
            )
        super().check(stage)

    @property
    def selection(self) -> Selection:
        """Which training examples are used."""
        stores = self.train_stores
        return self.once(("selection", *stores), lambda: self._select(stores))

    def _select(self, stores: list[TokenStore]) -> Selection:
        text, longer = self.training_text, _longer_side(stores) - 1
        shorter = np.minimum(stores[0].lengths, stores[-1].lengths) - 1
        faults = {
            "empty": (text.hashes[~text.held_out] == BLANK) | (shorter == 0),
            f"shorter than min_length {self.min_length}": shorter < self.min_length,
            f"longer than max_length {self.max_length}": longer > self.max_length,
            f"too long for batch_tokens {self.batch_tokens}": longer >= self.batch_tokens,
        }
        if self.max_ratio:
            faults[f"with sides more unequal than max_ratio {self.max_ratio}"] = longer > self.max_ratio * shorter
        kept, dropped = np.ones(len(longer), bool), {}
        for reason, fault in faults.items():
            dropped[reason] = int((kept & fault).sum())
            kept &= ~fault
        selection = Selection(np.flatnonzero(kept), dropped)
        require(
            kept.any(),
            f"All {counted(len(kept), self.unit)} of {text.name} were dropped: {selection.reasons()}. "
            "Change that --data setting, or the files.",
        )
        return selection

    def measure(self, stores: list[TokenStore]) -> dict[str, Any]:
        source, target = (store.lengths[self.selection.rows] for store in (stores[0], stores[-1]))
        return {"longest": int(source.max()) - 1, "stretch": float(target.mean() / source.mean())}

    def describe_training(self) -> str:
        selection = self.selection
        lengths = [store.lengths[selection.rows] - 1 for store in self.train_stores]
        sizes = " → ".join(f"{side.mean():.1f}" for side in lengths)
        return (
            f"{counted(len(selection.rows), self.unit)}"
            f"{selection.reasons() and f' (dropped: {selection.reasons()})'}; "
            f"{sizes} tokens on average, {max(side.max() for side in lengths)} at most"
        )

    def train_batches(self, layout: Layout) -> tuple[int, Callable[[np.random.Generator], Callable[[int], Batch]]]:
        stores, rows = self.train_stores, self.selection.rows
        plan = BatchPlan(
            _longer_side(stores)[rows], self.batch_tokens, layout.ranks * layout.accumulate, self.batch_size
        )

        def lay_out(random: np.random.Generator) -> Callable[[int], Batch]:
            batches = plan.batches(random)[layout.rank :: layout.ranks]
            return lambda number: _collate(stores, rows[batches[number]])

        return len(plan) // layout.ranks, lay_out

    def evaluation_batches(self, name: str, layout: Layout) -> tuple[int, Callable[[int], Batch]]:
        split = self.split(name)
        plan = BatchPlan(_longer_side(split.stores), self.batch_tokens, most_rows=self.batch_size)
        batches = plan.batches()[layout.rank :: layout.ranks] or [np.arange(0)]

        def make(number: int) -> Batch:
            batch = _collate(split.stores, batches[number])
            batch.examples = [Example(row, split.examples[row][0], split.examples[row][1:]) for row in batch.rows]
            return batch

        return len(batches), make


def _longer_side(stores: list[TokenStore]) -> np.ndarray:
    return np.maximum(stores[0].lengths, stores[-1].lengths)


def _collate(stores: list[TokenStore], rows: np.ndarray) -> Batch:
    if not len(rows):
        return Batch.filler(paired=len(stores) > 1)
    batch = Batch.padded(*(store.padded(rows) for store in reversed(stores)))
    batch.rows = rows.tolist()
    return batch


class ParallelDataModule(BucketedDataModule):
    """Sentence pairs.

    Args:
        train: A prefix (`corpus/train` finds `train.de` and `train.en`), `[source_file, target_file]`, a table
            (TSV, CSV, JSON Lines, TMX, Parquet), a list of such corpora, or in Python a list of pairs. Of several
            references, the first is trained on.
        valid: Likewise, with any number of references. Without it, a part of `train` is held out.
        test: Likewise.
        source: The source's extension, column, key or language.
        target: The target's.
        predict: The lines for `predict` to translate; by default the sources of `test`.
        tokenizer: For both sides, or for the source if there is a `target_tokenizer`. Left as it is, a
            `SentenceEmbedder` makes it larger and lower-cased.
        target_tokenizer: For the target alone.
        batch_tokens: The most tokens on either side of one rank's batch, padding included.
        batch_size: The most pairs in it.
        min_length: Training pairs with fewer tokens on a side are dropped.
        max_length: Training pairs with more tokens on a side are dropped.
        max_ratio: Training pairs with one side more than this many times as long as the other are dropped.
        bleu_tokenizer: sacreBLEU's tokenizer, such as `13a`, `none` or `zh`. By default it suits the target's script.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
        seed: Chooses the held-out part.
        threads: The cores that preparation uses; by default all.
    """

    unit = "pair"

    def __init__(
        self,
        train: CorpusSpec | None = None,
        valid: CorpusSpec | None = None,
        test: CorpusSpec | None = None,
        source: str | int | None = None,
        target: str | int | None = None,
        *,
        predict: TextSpec | None = None,
        tokenizer: Tokenizer = default(SentencePiece),
        target_tokenizer: Tokenizer | None = None,
        batch_tokens: int = 2048,
        batch_size: int | None = None,
        min_length: int = 1,
        max_length: int = 256,
        max_ratio: float | None = None,
        bleu_tokenizer: str | None = None,
        encoding: str | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        tokenizers = [tokenizer] if target_tokenizer is None else [tokenizer, target_tokenizer]
        super().__init__({"train": train, "valid": valid, "test": test}, predict, tokenizers, encoding, seed, threads)
        self._limit(batch_tokens, batch_size, min_length, max_length)
        require(max_ratio is None or max_ratio >= 1, f"max_ratio must be 1 or more, but is {max_ratio}.")
        if bleu_tokenizer is not None:
            make_bleu(bleu_tokenizer)
        self.source, self.target, self.max_ratio, self.bleu_tokenizer = source, target, max_ratio, bleu_tokenizer

    def open(self, spec: CorpusSpec) -> Sequence[PairCorpus]:
        return open_pairs(spec, self.source, self.target, self.encoding)


class LinesDataModule(BucketedDataModule):
    """Independent lines, each read from a fresh state.

    Args:
        train: A file, a list of files, or in Python a list of lines.
        valid: Likewise. Without it, a part of `train` is held out.
        test: Likewise.
        predict: The lines for `predict` to score; by default those of `test`.
        tokenizer: Turns lines into ids.
        batch_tokens: The most tokens in one rank's batch, padding included.
        batch_size: The most lines in it.
        min_length: Training lines with fewer tokens are dropped.
        max_length: Training lines with more tokens are dropped.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
        seed: Chooses the held-out part.
        threads: The cores that preparation uses; by default all.
    """

    def __init__(
        self,
        train: TextSpec | None = None,
        valid: TextSpec | None = None,
        test: TextSpec | None = None,
        *,
        predict: TextSpec | None = None,
        tokenizer: Tokenizer = default(Words),
        batch_tokens: int = 2048,
        batch_size: int | None = None,
        min_length: int = 1,
        max_length: int = 1024,
        encoding: str | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        super().__init__({"train": train, "valid": valid, "test": test}, predict, [tokenizer], encoding, seed, threads)
        self._limit(batch_tokens, batch_size, min_length, max_length)

    def open(self, spec: TextSpec) -> Sequence[TextCorpus]:
        return open_text(spec, self.encoding)
