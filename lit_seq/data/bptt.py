"""Running text, cut into columns and chunks for truncated backpropagation through time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from lit_seq.batch import EOS, Batch
from lit_seq.data.module import Layout, TextDataModule
from lit_seq.data.store import TokenStore
from lit_seq.errors import require, require_positive
from lit_seq.messages import counted
from lit_seq.spec import default
from lit_seq.text.corpus import TextCorpus, TextSpec, open_text
from lit_seq.text.tokenizers import Tokenizer, Words

_EVALUATED_AT_ONCE = 2048


class BPTTDataModule(TextDataModule):
    """Running text, in which every line, blank or not, ends in an end-of-line token.

    The text is cut into contiguous columns that are read side by side, a chunk at a time, with the model's state
    carried from one chunk to the next. Each rank, and each batch of an accumulated step, has columns of its own.

    Args:
        train: A file, a list of files, or in Python a list of lines.
        valid: Likewise. Without it, one run of lines of `train` is held out.
        test: Likewise.
        predict: The lines for `predict` to score; by default those of `test`.
        tokenizer: Turns lines into ids.
        batch_size: The columns in one rank's batch; fewer if the text is too short for that many.
        bptt: The length of a chunk.
        random_offset: Start each epoch a random few tokens in, so that chunks break at other places.
        valid_batch_size: The columns, over all ranks, into which `valid` is cut. Each starts from a fresh state.
        test_batch_size: The same for `test`. Published figures use 1.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
        seed: Chooses the held-out part.
        threads: The cores that preparation uses; by default all.
    """

    running = True

    def __init__(
        self,
        train: TextSpec | None = None,
        valid: TextSpec | None = None,
        test: TextSpec | None = None,
        *,
        predict: TextSpec | None = None,
        tokenizer: Tokenizer = default(Words),
        batch_size: int = 64,
        bptt: int = 32,
        random_offset: bool = False,
        valid_batch_size: int = 16,
        test_batch_size: int = 1,
        encoding: str | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        super().__init__({"train": train, "valid": valid, "test": test}, predict, [tokenizer], encoding, seed, threads)
        require_positive(batch_size=batch_size, bptt=bptt)
        require_positive(valid_batch_size=valid_batch_size, test_batch_size=test_batch_size)
        self.batch_size, self.bptt, self.random_offset = batch_size, bptt, random_offset
        self._evaluation_columns = {"valid": valid_batch_size, "test": test_batch_size}

    def open(self, spec: TextSpec) -> Sequence[TextCorpus]:
        return open_text(spec, self.encoding)

    def measure(self, stores: list[TokenStore]) -> dict[str, Any]:
        return {"longest": int(stores[0].lengths.max()) - 1}

    def describe_training(self) -> str:
        (store,) = self.train_stores
        return f"{counted(len(store.ids), 'token')} in {counted(len(store), 'line')}"

    def train_batches(self, layout: Layout) -> tuple[int, Callable[[int], Callable[[int], Batch]]]:
        ids = self.train_stores[0].ids
        lanes = layout.ranks * layout.accumulate
        width = min(self.batch_size, len(ids) // (2 * lanes))
        require(width, f"{counted(len(ids), 'token')} are too few to train on, in {counted(lanes, 'stream')}.")
        height, spare = divmod(len(ids), lanes * width)

        def lay_out(epoch: int) -> Callable[[int], Batch]:
            offset = self.random(epoch).integers(spare + 1) if self.random_offset else 0
            columns = ids[offset : offset + len(ids) - spare].reshape(layout.accumulate, layout.ranks, width, height)

            def make(number: int) -> Batch:
                chunk, lane = divmod(number, layout.accumulate)
                window = columns[lane, layout.rank, :, chunk * self.bptt : (chunk + 1) * self.bptt + 1]
                tokens = torch.from_numpy(window.astype(np.int64))
                mask = torch.ones_like(tokens[:, 1:], dtype=torch.bool)
                return Batch(tokens[:, :-1], tokens[:, 1:], mask, mask.numel(), lane=lane, continues=chunk > 0)

            return make

        return -(-(height - 1) // self.bptt) * layout.accumulate, lay_out

    def evaluation_batches(self, name: str, layout: Layout) -> tuple[int, Callable[[int], Batch]]:
        """Score every token once: the first follows an end of line, and the last column is padded."""
        ids = self.split(name).stores[0].ids
        height = -(-len(ids) // self._evaluation_columns[name])
        starts = np.arange(0, len(ids), height)
        chunk = max(self.bptt, _EVALUATED_AT_ONCE // len(starts))
        starts = starts[layout.rank :: layout.ranks, None]
        if not len(starts):
            return 1, lambda _: Batch.filler(paired=False)
        stream = torch.from_numpy(np.concatenate([[EOS], ids, np.full(height, EOS)]).astype(np.int64))

        def make(number: int) -> Batch:
            places = torch.from_numpy(starts + np.arange(number * chunk, min((number + 1) * chunk, height)))
            mask = places < len(ids)
            return Batch(stream[places], stream[places + 1], mask, int(mask.sum()), continues=number > 0)

        return -(-height // chunk), make
