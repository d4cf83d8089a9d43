"""One layer of a Transformer."""

from torch import Tensor, nn

from lit_seq.layers.attention import CrossAttention, KeysValues, SelfAttention
from lit_seq.layers.dropout import Dropout
from lit_seq.layers.feed_forward import FeedForward
from lit_seq.layers.packing import Packing


class Block(nn.Module):
    """Self-attention, attention to the source if there is one, and a feed-forward layer, each added to its input."""

    def __init__(
        self,
        attention: SelfAttention,
        cross: CrossAttention | None,
        feed_forward: FeedForward,
        dim: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.LayerNorm(dim), attention
        self.cross_norm, self.cross = nn.Identity() if cross is None else nn.LayerNorm(dim), cross
        self.feed_forward_norm, self.feed_forward = nn.LayerNorm(dim), feed_forward
        self.dropout = Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        packing: Packing,
        turns: Tensor | None = None,
        cache: KeysValues | None = None,
        source: tuple[KeysValues, Tensor] | None = None,
    ) -> tuple[Tensor, KeysValues]:
        """Return the output (N, D) for `x` (N, D), and the self-attention cache.

        Args:
            x: The packed rows.
            packing: How they were packed.
            turns: Rotary positions, if used.
            cache: The keys and values of earlier positions.
            source: What `cross.remember` returned, and the source's mask (B, S).
        """
        attended, cache = self.attention(self.attention_norm(x), packing, turns, cache)
        x = x + self.dropout(attended)
        if self.cross is not None and source is not None:
            x = x + self.dropout(self.cross(self.cross_norm(x), packing, *source))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x))), cache
