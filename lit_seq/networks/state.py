"""The state that a network carries between calls. It lives with the caller, never on the network."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

State = Any
"""None, a tensor with the batch on axis 0, or a list, tuple or dict of states."""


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
    """Keep, repeat or reorder the batch's rows."""
    return map_state(lambda tensor: tensor.index_select(0, rows), state)


def tensors_of(state: State) -> list[Tensor]:
    """Return a state's tensors, in the order in which `map_state` meets them."""
    found: list[Tensor] = []
    map_state(found.append, state)  # type: ignore[arg-type]
    return found
