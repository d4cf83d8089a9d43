"""The conformance test for a network, built-in or a user's own."""

import torch
from torch import Tensor

from lit_seq.errors import UserError, require
from lit_seq.layers.interfaces import Backbone, EncoderDecoder, Output, State, select_rows
from lit_seq.part import build
from lit_seq.seeds import own_randomness


def check_network(network: Backbone | EncoderDecoder) -> None:
    """Raise a `UserError` that says what is wrong, unless training, decoding and checkpoints can rely on `network`.

    A copy built from its description must load its weights, be causal, keep no internal state, decode step by step
    as in one full pass, allow reordering its state's rows, ignore source padding, and use every parameter.
    """
    name = type(network).__name__
    require(isinstance(network, Backbone | EncoderDecoder), f"{name} is neither a Backbone nor an EncoderDecoder.")
    with own_randomness():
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
