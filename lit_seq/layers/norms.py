"""Where a Transformer has layer norms."""

from typing import Literal

from torch import nn

from lit_seq.errors import require_choice
from lit_seq.part import Part

Norm = Literal["absent", "fixed", "learned"]


class Norms(Part):
    """The four places of a layer norm. Each is `absent`, `fixed`, or `learned`, with a gain and a bias.

    The original Transformer has only `after`.

    Args:
        before: On the input of each sublayer.
        after: On the sum of each sublayer's input and output.
        start: On the input of a stack.
        end: On its output.
    """

    def __init__(
        self, before: Norm = "learned", after: Norm = "absent", start: Norm = "absent", end: Norm = "learned"
    ) -> None:
        for name, kind in {"before": before, "after": after, "start": start, "end": end}.items():
            require_choice(f"The norm {name}", kind, "absent", "fixed", "learned")
        self.before, self.after, self.start, self.end = before, after, start, end


def make_norm(kind: Norm, dim: int) -> nn.Module:
    """Return the layer for one place."""
    return nn.Identity() if kind == "absent" else nn.LayerNorm(dim, elementwise_affine=kind == "learned")
