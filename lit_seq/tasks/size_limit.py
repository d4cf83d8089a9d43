"""Refusing a checkpoint whose settings ask for a far larger network than its weights fill, before that is built."""

import contextlib
import inspect
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lit_seq.errors import require
from lit_seq.networks.interfaces import Network
from lit_seq.part import find_class, is_public

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)
_TIMES_SAVED = 4  # a weight is registered again when it is tied, replaced or given an adapter
_SPARE_TENSORS = 500  # for the add-ons that a user joins to a trained model
_SPARE_NUMBERS = 2**24
_LARGEST_BUFFER = 2**26  # masks and tables of positions are not saved


@contextlib.contextmanager
def no_larger_than(weights: Mapping[str, Tensor], description: Any) -> Iterator[None]:
    """Stop building the described model once it outgrows the saved `weights`. Loading them compares the exact shapes.

    A user's own task, add-on or new kind of network lifts the limit: it may hold a teacher that it does not save.
    """
    if not _saves_all_it_builds(description):
        yield
        return
    limit = _Limit(weights)
    with limit, nn.modules.module.register_module_parameter_registration_hook(limit.count):
        yield


class _Limit(TorchFunctionMode):
    """Sees each tensor before it is allocated, and each parameter before it is initialised."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._saved = sum(tensor.untyped_storage().nbytes() // tensor.element_size() for tensor in weights.values())
        self._tensors_left = _TIMES_SAVED * len(weights) + _SPARE_TENSORS
        self._numbers_left = _TIMES_SAVED * self._saved + _SPARE_NUMBERS
        self._thread = threading.get_ident()

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _FACTORIES and args:
            shape = args if isinstance(args[0], int) else args[0]
            self._require(math.prod(shape) <= max(self._saved, _LARGEST_BUFFER))
        return function(*args, **(kwargs or {}))

    def count(self, module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        """Count a new parameter. torch calls this for those of all threads."""
        if threading.get_ident() == self._thread:
            self._tensors_left -= 1
            self._numbers_left -= parameter.numel()
            self._require(self._tensors_left >= 0 and self._numbers_left >= 0)

    def _require(self, fits: bool) -> None:
        require(
            fits,
            f"The checkpoint is damaged, or does not fit these settings: they describe a far larger network than its "
            f"{self._saved:,} weights. Copy it again, or leave the settings as they were trained.",
        )


def _saves_all_it_builds(value: Any) -> bool:
    """Whether a description names only our own classes, and subclasses of our networks."""
    if isinstance(value, list):
        return all(map(_saves_all_it_builds, value))
    if not isinstance(value, Mapping):
        return True
    name = str(value.get("class_path", "lit_seq."))
    is_known = name.startswith("lit_seq.") or any(map(_is_our_network, find_class(name).__mro__))
    return is_known and _saves_all_it_builds([*value.values()])


def _is_our_network(kind: type) -> bool:
    return issubclass(kind, Network) and not inspect.isabstract(kind) and is_public(kind)
