"""The test that every network must pass, ours and yours."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_seq.errors import UserError, require
from lit_seq.networks.interfaces import Backbone, EncoderDecoder, Output
from lit_seq.networks.state import State, select_rows
from lit_seq.part import build
from lit_seq.seeds import own_randomness

_ROWS, _LENGTH = 3, 9


def check_network(network: Backbone | EncoderDecoder) -> None:
    """Raise a `UserError` that says what is wrong, unless training, decoding and checkpoints can rely on `network`.

    A copy built from its description must take its weights. That copy must be causal, keep no state of its own, give
    in steps what it gives at once, let rows be selected, ignore a source's padding, and use every parameter.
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
    x, source = torch.randn(2, _ROWS, _LENGTH, network.dim, dtype=torch.float64) * network.dim**-0.5
    mask, every = torch.arange(_LENGTH) < torch.tensor([[_LENGTH], [2], [5]]), torch.arange(_ROWS)

    def reader(source: Tensor) -> Callable[[Tensor, State, Tensor], Output]:
        if isinstance(network, Backbone):
            return lambda x, state, _: network(x, network.initial_state(x) if state is None else state)
        return lambda x, state, rows: network.decode(x, select_rows(network.encode(source, mask), rows), state)

    def expect(found: Tensor, expected: Tensor, fault: str) -> None:
        require(found.shape == expected.shape and torch.allclose(found, expected, atol=1e-8), f"{name} {fault}.")

    read, select = reader(source), torch.no_grad()(getattr(network, "select", select_rows))
    full = read(x, None, every).hidden
    require(full.shape == x.shape, f"{name} turns the shape {tuple(x.shape)} into {tuple(full.shape)}.")
    expect(read(x, None, every).hidden, full, "gives another output the second time: it keeps state, or always drops")
    start = read(x[:, :3], None, every)
    expect(start.hidden, full[:, :3], "is not causal: later inputs change earlier outputs")
    expect(reader(source.where(mask[:, :, None], 7))(x, None, every).hidden, full, "reads the padding of the source")
    for rows, fault in (
        (every, "gives other outputs in steps than at once"),
        (every[[2, 0, 0]], "has a state whose axis 0 is not the batch"),
    ):
        try:
            state = start.state if rows is every else select(start.state, rows)
        except (IndexError, RuntimeError):
            raise UserError(f"{name} {fault}.") from None
        for first, last in ((3, 4), (4, 5), (5, _LENGTH)):
            output = read(x[rows, first:last], state, rows)
            expect(output.hidden, full[rows, first:last], fault)
            state = output.state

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
    output = read(x, None, every)
    sum((each.sum() for each in output.penalties.values()), output.hidden.sum()).backward()
    unused = [
        key for key, parameter in network.named_parameters() if parameter.requires_grad and parameter.grad is None
    ]
    require(not unused, f"{name} gives no gradient to {', '.join(unused)}, so DDP would stop.")
