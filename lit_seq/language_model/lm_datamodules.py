"""The DataModules of language models: independent lines, and contiguous text for truncated BPTT."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from lit_seq.batch import Batch
from lit_seq.data.bucketed import BucketedDataModule
from lit_seq.data.datamodule import MakeBatch, Shard, TextDataModule
from lit_seq.data.dataset import TokenStore
from lit_seq.data.samplers import Batching, Competence, LastBatch
from lit_seq.errors import counted, require
from lit_seq.part import Fraction, NonNegative, Positive, default
from lit_seq.readers.corpus import TextCorpus, TextSpec, open_text
from lit_seq.tokenization.tokenizers import EOS, Tokenizer, Words

_EVALUATED_AT_ONCE = 2048


class LinesDataModule(BucketedDataModule):
    """Independent lines, each read from a fresh state. `BucketedDataModule` has the settings of filters and batches.

    Args:
        train: The training text: a file, a list of files, or in Python a list of lines.
        valid: The validation text, in the same forms as `train`. By default, a part of `train` is held out.
        test: The test text, in the same forms as `train`.
        predict: The lines for `predict` to score; by default those of `test`.
        outliers: Out-of-domain text. `test` then logs how well anomaly scores separate it from the test text.
        lexicon: A word list, one per line. `test` then logs the word perplexity renormalised over this list.
        tokenizer: The tokenizer, which turns lines into token ids.
    """

    def __init__(
        self,
        train: TextSpec | None = None,
        valid: TextSpec | None = None,
        test: TextSpec | None = None,
        *,
        predict: TextSpec | None = None,
        outliers: TextSpec | None = None,
        lexicon: TextSpec | None = None,
        tokenizer: Tokenizer = default(Words),
        batch_tokens: Positive[int] = 2048,
        batch_size: Positive[int] | None = None,
        min_length: Positive[int] = 1,
        max_length: Positive[int] = 1024,
        truncate: bool = False,
        batching: Batching | None = None,
        shuffle: bool = True,
        last_batch: LastBatch = "keep",
        weights: list[NonNegative[float]] | None = None,
        curriculum: Competence | None = None,
        subword_dropout: Fraction = 0.0,
        encoding: str | None = None,
        seed: NonNegative[int] = 0,
        threads: Positive[int] | None = None,
    ) -> None:
        arguments = dict(locals())
        splits = {"train": train, "valid": valid, "test": test, "outliers": outliers, "lexicon": lexicon}
        super().__init__(splits, predict, [tokenizer], encoding, seed, threads)
        self._take_settings(LinesDataModule.__init__, arguments)

    def open(self, spec: TextSpec) -> Sequence[TextCorpus]:
        return open_text(spec, self.encoding)


class BPTTDataModule(TextDataModule):
    """Contiguous text for truncated backpropagation through time (BPTT). Every line, blank or not, ends in EOS.

    The text is cut into contiguous columns that are read side by side, a chunk at a time, with the model's state
    carried from one chunk to the next. Each rank, and each batch of an accumulated step, has columns of its own.

    Args:
        train: The training text: a file, a list of files, or in Python a list of lines.
        valid: The validation text, in the same forms as `train`. By default, a block of `train` is held out.
        test: The test text, in the same forms as `train`.
        predict: The lines for `predict` to score; by default those of `test`.
        outliers: Out-of-domain text. `test` then logs how well anomaly scores separate it from the test text.
        lexicon: A word list, one per line. `test` then logs the word perplexity renormalised over this list.
        tokenizer: The tokenizer, which turns lines into token ids.
        batch_size: The number of parallel columns of text per rank; fewer if the text is too short.
        bptt: The number of tokens in a chunk, after which backpropagation is truncated.
        random_offset: Start each epoch at a small random offset, so that the chunk boundaries vary.
        variable_bptt: Sample each chunk's length around `bptt`, or occasionally around half of it, and scale the
            learning rate in proportion (Merity et al. 2018).
        random_windows: Train on chunks from random positions in the text, each from a fresh state.
        stride: Evaluate with a sliding window of `bptt` tokens and this stride, instead of carrying the state.
        valid_batch_size: The number of columns, over all ranks, that `valid` is cut into. Each has a fresh state.
        test_batch_size: The number of columns, over all ranks, that `test` is cut into. Published figures use 1.
    """

    contiguous = True
    batch_size: int
    bptt: int
    random_offset: bool
    variable_bptt: bool
    random_windows: bool
    stride: int | None
    valid_batch_size: int
    test_batch_size: int

    def __init__(
        self,
        train: TextSpec | None = None,
        valid: TextSpec | None = None,
        test: TextSpec | None = None,
        *,
        predict: TextSpec | None = None,
        outliers: TextSpec | None = None,
        lexicon: TextSpec | None = None,
        tokenizer: Tokenizer = default(Words),
        batch_size: Positive[int] = 64,
        bptt: Positive[int] = 32,
        random_offset: bool = False,
        variable_bptt: bool = False,
        random_windows: bool = False,
        stride: Positive[int] | None = None,
        valid_batch_size: Positive[int] = 16,
        test_batch_size: Positive[int] = 1,
        encoding: str | None = None,
        seed: NonNegative[int] = 0,
        threads: Positive[int] | None = None,
    ) -> None:
        arguments = dict(locals())
        splits = {"train": train, "valid": valid, "test": test, "outliers": outliers, "lexicon": lexicon}
        super().__init__(splits, predict, [tokenizer], encoding, seed, threads)
        self._take_settings(BPTTDataModule.__init__, arguments)
        require((stride or 0) <= bptt, f"stride is {stride}, which would skip tokens. It must be at most bptt, {bptt}.")

    def open(self, spec: TextSpec) -> Sequence[TextCorpus]:
        return open_text(spec, self.encoding)

    def settings(self) -> dict[str, Any]:
        names = ("random_offset", "variable_bptt", "random_windows")
        return super().settings() | {name: getattr(self, name) for name in names}

    def measure(self, stores: list[TokenStore]) -> dict[str, Any]:
        return {"longest": int(stores[0].lengths.max()) - 1}

    def describe_training(self) -> str:
        (store,) = self.train_stores
        return f"{counted(len(store.ids), 'token')} in {counted(len(store), 'line')}"

    def train_batches(self, shard: Shard) -> tuple[int, Callable[[int], MakeBatch]]:
        ids = self.train_stores[0].ids
        streams = shard.ranks * shard.accumulate
        width = min(self.batch_size, len(ids) // (2 * streams))
        require(width, f"{counted(len(ids), 'token')} are too few to train on, in {counted(streams, 'stream')}.")
        height, spare = divmod(len(ids), streams * width)
        chunks = -(-(height - 1) // self.bptt)

        def epoch_batches(epoch: int) -> MakeBatch:
            random = self.random(epoch)
            offset = random.integers(spare + 1) if self.random_offset else 0
            columns = ids[offset : offset + len(ids) - spare].reshape(shard.accumulate, shard.ranks, width, height)
            bounds = self._bounds(chunks, height - 1, random)
            seed = int(random.integers(2**62))

            def make(number: int) -> Batch:
                chunk, stream = divmod(number, shard.accumulate)
                start, end = bounds[chunk : chunk + 2]
                if self.random_windows:
                    draw = np.random.default_rng([seed, chunk, stream * shard.ranks + shard.rank])
                    starts = draw.integers(len(ids) - end + start, size=(width, 1))
                    batch = _batch_of(ids[starts + np.arange(end - start + 1)])
                else:
                    batch = _batch_of(columns[stream, shard.rank, :, start : end + 1])
                    batch.stream = stream
                    batch.continues = chunk > 0
                    batch.has_next = chunk + 1 < chunks
                batch.rate = (end - start) / self.bptt if self.variable_bptt else 1.0
                return batch

            return make

        return chunks * shard.accumulate, epoch_batches

    def _bounds(self, chunks: int, targets: int, random: np.random.Generator) -> list[int]:
        """Return where each of a fixed number of chunks starts in its column, and where the last ends."""
        if not self.variable_bptt:
            return [*range(0, targets, self.bptt), targets]
        means = np.where(random.random(chunks) < 0.95, self.bptt, self.bptt / 2)
        ends = np.r_[0, random.normal(means, 5).clip(min=5).cumsum()]
        return (np.arange(chunks + 1) + np.rint(ends / ends[-1] * (targets - chunks)).astype(int)).tolist()

    def evaluation_batches(self, name: str, shard: Shard) -> tuple[int, MakeBatch]:
        """Return batches that score every token once. The first token follows EOS, and the last column is padded."""
        ids = self.split(name).stores[0].ids
        if self.stride:
            return self._sliding_windows(ids, self.stride, shard)
        height = -(-len(ids) // (self.test_batch_size if name == "test" else self.valid_batch_size))
        starts = np.arange(0, len(ids), height)
        chunk = max(self.bptt, _EVALUATED_AT_ONCE // len(starts))
        starts = starts[shard.rank :: shard.ranks, None]
        if not len(starts):
            return 1, lambda _: Batch.filler(paired=False)
        text = torch.from_numpy(np.concatenate([[EOS], ids, np.full(height, EOS)]).astype(np.int64))

        def make(number: int) -> Batch:
            positions = torch.from_numpy(starts + np.arange(number * chunk, min((number + 1) * chunk, height)))
            mask = positions < len(ids)
            return Batch(text[positions], text[positions + 1], mask, int(mask.sum()), continues=number > 0)

        return -(-height // chunk), make

    def _sliding_windows(self, ids: np.ndarray, stride: int, shard: Shard) -> tuple[int, MakeBatch]:
        """Return sliding-window batches that score the whole first window, and only the new tokens of later ones."""
        text = np.r_[EOS, ids]
        length = min(self.bptt, len(ids))
        ends = np.r_[length : len(ids) : stride, len(ids)]
        windows = np.stack([ends - length, length - np.diff(ends, prepend=0)], 1)[shard.rank :: shard.ranks]
        if not len(windows):
            return 1, lambda _: Batch.filler(paired=False)
        rows = max(1, _EVALUATED_AT_ONCE // length)

        def make(number: int) -> Batch:
            starts, scored_from = windows[number * rows : (number + 1) * rows, :, None].swapaxes(0, 1)
            batch = _batch_of(text[starts + np.arange(length + 1)])
            batch.mask = torch.from_numpy(np.arange(length) >= scored_from)
            batch.tokens = int(batch.mask.sum())
            return batch

        return -(-len(windows) // rows), make


def _batch_of(window: np.ndarray) -> Batch:
    """Make a batch that predicts all but the first column of `window` (B, T + 1)."""
    tokens = torch.from_numpy(window.astype(np.int64))
    mask = torch.ones_like(tokens[:, 1:], dtype=torch.bool)
    return Batch(tokens[:, :-1], tokens[:, 1:], mask, mask.numel())
