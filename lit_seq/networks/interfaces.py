"""What a network must do to be trained and decoded. Networks see what the task's embeddings make of ids."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from lit_seq.networks.state import State, select_rows
from lit_seq.part import Part


@dataclass
class Output:
    """What a network returns.

    Attributes:
        hidden: (B, T, D) The vectors from which the next tokens are predicted.
        state: What the next call needs in order to go on from here.
        penalties: (B, T) each. They are added to the loss at real tokens, and logged under their names.
        depths: For a network that chooses its depth, that of each `source` (B, S) and `target` (B, T) token.
    """

    hidden: Tensor
    state: State = None
    penalties: Mapping[str, Tensor] = field(default_factory=dict)
    depths: Mapping[str, Tensor] = field(default_factory=dict)


class Network(Part, nn.Module, ABC):
    """What both kinds of network have.

    Attributes:
        dim: The width of its inputs and outputs.
        dropout_warmup: The epochs during which training raises its dropout from none to the full rates.
        runs_in_bfloat16: Whether it works under autocast, so that `lit-seq fit` may choose `bf16-mixed`.
    """

    _fixed: tuple[str, ...] = ("dim",)
    dim: int
    dropout_warmup: float = 0
    runs_in_bfloat16 = False

    def vocabulary_layers(self, task: Any) -> tuple[Any, Any] | None:
        """Return the `Embeddings` and the `Head` for `task.vocabulary`, if the network brings its own."""
        return None


class Backbone(Network, Part):
    """A causal network, for a `LanguageModel`. One path serves training and single steps."""

    def initial_state(self, x: Tensor) -> State:
        """Return the state at the start of a text, for inputs like `x` (B, T, D)."""
        return None

    @abstractmethod
    def forward(self, x: Tensor, state: State) -> Output:
        """Read `x` (B, T, D), going on from `state`."""


class EncoderDecoder(Network, Part):
    """A network that reads a source and is causal in the target, for a `Translator`.

    Attributes:
        most_tokens: The most that it can read on either side, if there is a limit.
    """

    most_tokens: int | None = None

    @abstractmethod
    def encode(self, x: Tensor, mask: Tensor) -> State:
        """Return the memory of the source `x` (B, S, D): all that stays fixed while decoding."""

    @abstractmethod
    def decode(self, y: Tensor, memory: State, state: State = None, mask: Tensor | None = None) -> Output:
        """Read target vectors, going on from `state`, which is None at the start.

        Args:
            y: (B * K, T, D) K consecutive rows belong to each row of `memory`. K is 1 outside beam search.
            memory: What `encode` returned.
            state: What the last call returned.
            mask: (B, T) Given in training, so that the network may skip the padding on the right.
        """

    def select(self, state: State, rows: Tensor) -> State:
        """Keep, repeat or reorder the rows of a state, which search then passes to `decode` once."""
        return select_rows(state, rows)
