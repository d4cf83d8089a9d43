"""The interfaces that a network implements, and their conformance test. Its inputs are embeddings, not token ids."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lit_seq.errors import UserError, require
from lit_seq.kernels.dispatch import fast_matmul
from lit_seq.part import Part, build
from lit_seq.seeds import MODEL_LOCK, forked_rng

State = Any
"""A recurrent state or KV cache: None, a tensor with the batch on axis 0, or a list, tuple or dict of these."""
Init = Literal["torch", "normal", "xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "orthogonal"]


@dataclass
class Output:
    """The result of a network's forward pass.

    Attributes:
        hidden: (B, T, D) The hidden states from which the next tokens are predicted.
        state: The recurrent state or KV cache with which the next call continues.
        penalties: Auxiliary losses (B, T). They are added to the loss at real tokens, and logged under their names.
        depths: With adaptive computation time, the depth of each `source` (B, S) and `target` (B, T) token.
    """

    hidden: Tensor
    state: State = None
    penalties: Mapping[str, Tensor] = field(default_factory=dict)
    depths: Mapping[str, Tensor] = field(default_factory=dict)


class Network(Part, nn.Module, ABC):
    """The base of `Backbone` and `EncoderDecoder`.

    Attributes:
        dim: The width of the network's inputs and outputs.
        dropout_warmup: The number of epochs over which dropout rises linearly from 0 to its full rates.
        runs_in_bfloat16: Whether the network works under autocast, so that `lit-seq fit` may choose `bf16-mixed`.
    """

    may_change_on_resume: tuple[str, ...] = (
        "dropout_warmup",
        "embedding_dropout",
        "attention_dropout",
        "feed_forward_dropout",
    )
    only_for_new_weights: tuple[str, ...] = ("init",)
    _fixed: tuple[str, ...] = ("dim",)
    dim: int
    dropout_warmup: float = 0
    runs_in_bfloat16 = False

    def vocabulary_layers(self, task: Any) -> tuple[Any, Any] | None:
        """Return the `Embeddings` and the `Head` for `task.vocabulary`, if the network brings its own."""
        return None


class Backbone(Network, Part):
    """A causal network, for a `LanguageModel`. The same `forward` serves training and step-by-step decoding."""

    def initial_state(self, x: Tensor) -> State:
        """Return the state at the start of a text, for inputs like `x` (B, T, D)."""
        return None

    @abstractmethod
    def forward(self, x: Tensor, state: State) -> Output:
        """Return the hidden states and the new state for the embeddings `x` (B, T, D), continuing from `state`."""


class EncoderDecoder(Network, Part):
    """An encoder and a causal decoder, for a `Translator`.

    Attributes:
        max_length: The maximum length of a source or a target, if there is one.
    """

    max_length: int | None = None

    @abstractmethod
    def encode(self, x: Tensor, mask: Tensor) -> State:
        """Encode the source embeddings `x` (B, S, D) to the memory: all that stays fixed while decoding."""

    @abstractmethod
    def decode(self, y: Tensor, memory: State, state: State = None, mask: Tensor | None = None) -> Output:
        """Run the decoder on target embeddings, continuing from `state`.

        Args:
            y: (B * K, T, D) Target embeddings, K consecutive rows per row of `memory`. K is 1 outside beam search.
            memory: The encoded source, from `encode`.
            state: The decoder state from the previous call, or None at the start.
            mask: (B, T) The target mask. It is given in training, so that the network may skip the right padding.
        """

    def select(self, state: State, rows: Tensor) -> State:
        """Select `rows` of a decoder state, as beam search does. The result is passed to `decode` only once."""
        return select_rows(state, rows)


def map_state(function: Callable[[Tensor], Tensor], state: State) -> State:
    """Apply `function` to every tensor in a state."""
    if isinstance(state, Tensor):
        return function(state)
    if isinstance(state, dict):
        return {key: map_state(function, item) for key, item in state.items()}
    if isinstance(state, list | tuple):
        items = [map_state(function, item) for item in state]
        return type(state)(*items) if hasattr(state, "_fields") else type(state)(items)
    return state


def select_rows(state: State, rows: Tensor) -> State:
    """Index every tensor of a state by `rows` on the batch axis, to keep, repeat or reorder rows."""
    return map_state(lambda tensor: tensor.index_select(0, rows), state)


def tensors_of(state: State) -> list[Tensor]:
    """Return a state's tensors, in the order in which `map_state` meets them."""
    tensors: list[Tensor] = []
    map_state(tensors.append, state)  # type: ignore[arg-type]
    return tensors


@contextlib.contextmanager
def inference(module: nn.Module) -> Iterator[None]:
    """Run without gradients or dropout, one thread at a time, and then restore the mode that each submodule had."""
    with MODEL_LOCK:
        modes = [(child, child.training) for child in module.modules()]
        module.eval()
        try:
            with torch.no_grad(), fast_matmul(next(module.parameters(), torch.zeros(())).device):
                yield
        finally:
            for child, training in modes:
                child.training = training


def initialize(network: nn.Module, init: Init) -> None:
    """Initialise the matrix of each linear layer and of each RNN gate by `init`. `torch` keeps torch's defaults."""
    if init == "torch":
        return
    fill = functools.partial(nn.init.normal_, std=0.02) if init == "normal" else getattr(nn.init, f"{init}_")
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            fill(layer.weight)
        elif isinstance(layer, nn.RNNBase):
            matrices = [weight.data for weight in layer.parameters() if weight.ndim == 2]
            for matrix in matrices:
                for gate in matrix.split(layer.hidden_size):
                    fill(gate)


def check_network(network: Backbone | EncoderDecoder) -> None:
    """Raise a `UserError` that says what is wrong, unless training, decoding and checkpoints can rely on `network`.

    A copy built from its description must load its weights, be causal, keep no internal state, decode step by step
    as in one full pass, allow reordering its state's rows, ignore source padding, and use every parameter.
    """
    name = type(network).__name__
    require(isinstance(network, Backbone | EncoderDecoder), f"{name} is neither a Backbone nor an EncoderDecoder.")
    with forked_rng():
        torch.default_generator.manual_seed(0)
        copy = build(network.describe())
        try:
            copy.load_state_dict(network.state_dict())
        except RuntimeError as error:
            raise UserError(f"{name} is not rebuilt by its constructor's arguments: {error}") from None
        _check(copy.double().eval(), name)


def _check(network: Backbone | EncoderDecoder, name: str) -> None:
    x, source = torch.randn(2, 3, 9, network.dim, dtype=torch.float64) * network.dim**-0.5  # each (B, T, D)
    mask = torch.arange(9) < torch.tensor([[9], [2], [5]])
    all_rows = torch.arange(3)

    def read(x: Tensor, state: State = None, rows: Tensor = all_rows, source: Tensor = source) -> Output:
        if isinstance(network, Backbone):
            return network(x, network.initial_state(x) if state is None else state)
        return network.decode(x, select_rows(network.encode(source, mask), rows), state)

    def expect(actual: Tensor, expected: Tensor, fault: str) -> None:
        require(actual.shape == expected.shape and torch.allclose(actual, expected, atol=1e-8), f"{name} {fault}.")

    def expect_in_steps(state: State, rows: Tensor, fault: str) -> None:
        for positions in (slice(3, 4), slice(4, 5), slice(5, None)):
            output = read(x[rows, positions], state, rows)
            expect(output.hidden, full[rows, positions], fault)
            state = output.state

    full = read(x).hidden
    require(full.shape == x.shape, f"{name} turns the shape {tuple(x.shape)} into {tuple(full.shape)}.")
    expect(read(x).hidden, full, "gives another output the second time: it keeps state, or always drops")
    start = read(x[:, :3])
    expect(start.hidden, full[:, :3], "is not causal: later inputs change earlier outputs")
    expect(read(x, source=source.where(mask[:, :, None], 7)).hidden, full, "reads the padding of the source")
    expect_in_steps(start.state, all_rows, "gives other outputs in steps than at once")

    fault = "has a state whose axis 0 is not the batch"
    rows = torch.tensor([2, 0, 0])
    try:
        with torch.no_grad():
            selected = getattr(network, "select", select_rows)(start.state, rows)
    except (IndexError, RuntimeError):
        raise UserError(f"{name} {fault}.") from None
    expect_in_steps(selected, rows, fault)

    if isinstance(network, EncoderDecoder):
        fault = "cannot decode several consecutive rows for each row of its memory, as beam search asks"
        try:
            beams = network.decode(x.repeat_interleave(2, 0), network.encode(source, mask)).hidden
        except RuntimeError:
            raise UserError(f"{name} {fault}.") from None
        expect(beams, full.repeat_interleave(2, 0), fault)
        padded = network.decode(x, network.encode(source, mask), None, mask).hidden
        expect(padded[mask], full[mask], "gives other outputs when it is told of the target's padding")

    network.train()
    output = read(x)
    sum((penalty.sum() for penalty in output.penalties.values()), output.hidden.sum()).backward()
    unused = [key for key, weight in network.named_parameters() if weight.requires_grad and weight.grad is None]
    require(not unused, f"{name} gives no gradient to {', '.join(unused)}, so DDP would stop.")
