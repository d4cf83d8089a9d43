"""Networks that turn the vectors of a sentence's tokens into one vector."""

from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor, nn

from lit_seq.errors import require
from lit_seq.kernels.paths import to_device
from lit_seq.layers.dropout import Dropout
from lit_seq.part import Part, Positive

Pooling = Literal["mean", "max"]


class SentenceEncoder(Part, nn.Module, ABC):
    """The network of a `SentenceEmbedder`.

    Attributes:
        dim: The width of its inputs and outputs.
    """

    _fixed: tuple[str, ...] = ("dim",)
    dim: int

    @abstractmethod
    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Turn the token vectors `x` (N, D) of B sentences, one after another, into (B, D). No length (B,) is 0."""

    def encode(self, table: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        """Do so for the tokens `ids` (N,) of `table` (V, D), with `lengths` on the host. Override it as a shortcut."""
        return self(nn.functional.embedding(ids, table), to_device(lengths, table.device))


class Averaging(SentenceEncoder):
    """Pools the token embeddings, whatever their order (Wieting et al. 2019).

    Args:
        dim: The width of the vectors.
        pooling: How they are made into one.
        dropout: The fraction of their values that is dropped.
    """

    def __init__(self, dim: Positive[int] = 512, pooling: Pooling = "mean", dropout: float = 0.0) -> None:
        super().__init__()
        self.dim = dim
        self.pooling = pooling
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return _pool(self.dropout(x), torch.arange(len(x), device=x.device), lengths, self.pooling)

    def encode(self, table: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        if self.training and self.dropout.p:
            return super().encode(table, ids, lengths)
        return _pool(table, ids, lengths, self.pooling)  # without a copy of each token's vector


class BiLSTM(SentenceEncoder):
    """Pools the states of an LSTM that reads in both directions (Wieting and Gimpel 2018).

    Args:
        dim: The width of the vectors. Each direction has half.
        pooling: How the states are made into one.
        dropout: The fraction of the input's values that is dropped.
    """

    def __init__(self, dim: Positive[int] = 300, pooling: Pooling = "mean", dropout: float = 0.3) -> None:
        super().__init__()
        require(dim % 2 == 0, f"dim must be even, but is {dim}.")
        self.dim = dim
        self.pooling = pooling
        self.dropout = Dropout(dropout)
        self.lstm = nn.LSTM(dim, dim // 2, bidirectional=True)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        # Packing the tokens' indices, not their vectors, gives the LSTM's order without ever padding the vectors.
        indices = torch.arange(len(x)).split(lengths.tolist())
        packed = nn.utils.rnn.pack_sequence(list(indices), enforce_sorted=False)
        order = to_device(packed.data, x.device)
        with torch.autocast(x.device.type, enabled=False):  # see `Recurrent`
            states, _ = self.lstm(nn.utils.rnn.PackedSequence(self.dropout(x).index_select(0, order), packed[1]))
        return _pool(states.data, order.argsort(), lengths, self.pooling)

    def encode(self, table: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        return self(nn.functional.embedding(ids, table), lengths)  # packing needs the lengths on the host


def _pool(vectors: Tensor, rows: Tensor, lengths: Tensor, pooling: Pooling) -> Tensor:
    starts = to_device(lengths.cumsum(0) - lengths, vectors.device)
    return nn.functional.embedding_bag(rows, vectors, starts, mode=pooling)
