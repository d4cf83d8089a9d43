"""Sentence encoders, which pool a sentence's token embeddings into one vector."""

from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor, nn

from lit_seq.errors import require
from lit_seq.kernels.dispatch import to_device
from lit_seq.layers.dropout import Dropout
from lit_seq.part import Part, Positive

Pooling = Literal["mean", "max"]


class SentenceEncoder(Part, nn.Module, ABC):
    """The network of a `SentenceEmbedder`.

    Attributes:
        dim: The size of the token embeddings and of the sentence embedding.
    """

    _fixed: tuple[str, ...] = ("dim",)
    dim: int

    @abstractmethod
    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Encode the concatenated token embeddings `x` (N, D) of B sentences as (B, D). `lengths` (B,) are all > 0."""

    def encode(self, table: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        """Look up `ids` (N,) in `table` (V, D) and call `forward`. `lengths` is on the CPU. Override it for speed."""
        return self(nn.functional.embedding(ids, table), to_device(lengths, table.device))


class Averaging(SentenceEncoder):
    """Pools the token embeddings, whatever their order (Wieting et al. 2019).

    Args:
        dim: The size of the token and sentence embeddings.
        pooling: `mean` or `max` pooling over the token embeddings.
        dropout: The dropout rate on the token embeddings.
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
    """Pools the hidden states of a bidirectional LSTM (Wieting and Gimpel 2018).

    Args:
        dim: The size of the token and sentence embeddings. Each direction of the LSTM has half of it.
        pooling: `mean` or `max` pooling over the hidden states.
        dropout: The dropout rate on the token embeddings.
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
