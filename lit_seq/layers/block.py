"""One layer of a Transformer."""

from dataclasses import dataclass

from torch import Tensor, nn

from lit_seq.errors import require, require_fraction, require_kind, require_positive
from lit_seq.kernels.packing import Packing
from lit_seq.layers.attention import Cache, CrossAttention, KeysValues, SelfAttention
from lit_seq.layers.dropout import Dropout
from lit_seq.layers.feed_forward import Activation, FeedForward
from lit_seq.layers.norms import Norms, make_norm


@dataclass(frozen=True)
class Shape:
    """What all the blocks of a network have in common. `Transformer` explains each setting."""

    dim: int
    heads: int
    feed_forward: int
    activation: Activation
    norms: Norms
    dropout: float
    embedding_dropout: float | None
    attention_dropout: float
    feed_forward_dropout: float

    def __post_init__(self) -> None:
        require_positive(dim=self.dim, heads=self.heads, feed_forward=self.feed_forward)
        require_fraction(embedding_dropout=self.embedding_dropout, attention_dropout=self.attention_dropout)
        require_kind("norms", self.norms, Norms)
        self.require_multiple(2 * self.heads if self.heads % 2 else self.heads)

    def require_multiple(self, multiple: int) -> None:
        """Refuse a width that cannot be divided as needed."""
        message = f"dim is {self.dim}, but with {self.heads} heads it must be a multiple of {multiple}."
        require(self.dim % multiple == 0, message)

    def input_dropout(self) -> Dropout:
        """Return the dropout of the input vectors."""
        return Dropout(self.dropout if self.embedding_dropout is None else self.embedding_dropout)


class Block(nn.Module):
    """Self-attention, attention to the source if there is one, and a feed-forward layer.

    Each sublayer computes `after(x + dropout(sublayer(before(x))))`, where either norm may be absent.
    """

    def __init__(self, shape: Shape, attention: SelfAttention, cross: CrossAttention | None = None) -> None:
        super().__init__()
        dim = shape.dim
        sublayers = range(2 if cross is None else 3)
        self.attention = attention
        self.cross = cross
        self.feed_forward = FeedForward(dim, shape.feed_forward, shape.activation, shape.feed_forward_dropout)
        self.before = nn.ModuleList(make_norm(shape.norms.before, dim) for _ in sublayers)
        self.after = nn.ModuleList(make_norm(shape.norms.after, dim) for _ in sublayers)
        self.dropout = Dropout(shape.dropout)

    def forward(
        self,
        x: Tensor,
        packing: Packing,
        rotation: Tensor | None = None,
        cache: Cache | None = None,
        source: tuple[KeysValues, Tensor] | None = None,
    ) -> tuple[Tensor, KeysValues]:
        """Return the output (N, D) for the packed `x` (N, D), and the self-attention `cache` with `x` added.

        `rotation` gives rotary positions. `source` holds the source's keys and values, and its mask (B, S).
        """
        before, after = list(self.before), list(self.after)
        attended, extended = self.attention(before[0](x), packing, rotation, cache)
        x = after[0](x + self.dropout(attended))
        if self.cross is not None and source is not None:
            x = after[1](x + self.dropout(self.cross(before[1](x), packing, *source)))
        x = after[-1](x + self.dropout(self.feed_forward(before[-1](x))))
        return x, extended
