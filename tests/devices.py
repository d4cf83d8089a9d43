"""The basis of a simulated accelerator: tensors stay on the CPU, and a mark on their storage says that they are on it.

A marked tensor names the simulated device as its own, so that our code, Lightning and torch's Python code take the
branches that they take there. The arithmetic and the speed are the CPU's.
"""

import contextlib
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_CROSSING = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "lstm", "gru", "grad"}  # they take both kinds


class Refused(Exception):
    """What would fail, or silently go wrong, on the real device."""


def tensors_in(*nested):
    """Return the tensors in lists, tuples and dicts. Each operator calls this, and `tree_leaves` is far slower."""
    found = []
    for item in nested:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, (list, tuple, dict)) and item:
            found += tensors_in(*(item.values() if isinstance(item, dict) else item))
    return found


def is_on_device(tensor):
    with torch._C.DisableTorchFunction():
        return not tensor.is_sparse and getattr(tensor.untyped_storage(), "on_device", False)


def _group_by_device(lists, with_indices, group=torch._C._group_tensors_by_device_and_dtype):
    """torch's grouping of tensors for `foreach`, which reads their devices in C++, with the simulated device."""
    return {(found[0][0][0].device, dtype): found for (_, dtype), found in group(lists, with_indices).items()}


class Simulation(TorchFunctionMode):
    """Moves tensors to and from `device`, and refuses to mix them with those on the host. Subclasses add checks."""

    device: torch.device

    def check_tensor(self, tensor):
        """See a tensor that comes to be on the device."""

    def check_copy(self, to_device, source, non_blocking):
        """See a copy between the host and the device. `source` is None for Python's own values."""

    def check_function(self, name, args, kwargs):
        """See a call of one of torch's Python functions with a tensor on the device."""

    def check_operator(self, name, args):
        """See an operator that runs on the device, in the backward pass too."""

    def __enter__(self):
        super().__enter__()
        self._stack = contextlib.ExitStack()
        self._stack.enter_context(_Operators(self))
        self._stack.enter_context(mock.patch.object(torch._C, "_group_tensors_by_device_and_dtype", _group_by_device))
        return self

    def __exit__(self, *error):
        self._stack.close()
        super().__exit__(*error)

    def place(self, nested, on_device):
        for tensor in tensors_in(nested):
            if on_device:
                self.check_tensor(tensor)
            if on_device or not tensor.is_sparse:  # a sparse one has no storage to mark, and must stay on the host
                tensor.untyped_storage().on_device = on_device
        return nested

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if func == Tensor.device.__get__:
            return self.device if is_on_device(args[0]) else func(*args)
        if name in ("to", "cpu"):
            return self._move(args[0], *(args[1:] if name == "to" else ["cpu"]), **kwargs)
        if name != "_parse_to" and kwargs.get("device") is not None:
            on_device = torch.device(kwargs["device"]).type == self.device.type
            if on_device and name in ("tensor", "as_tensor"):
                self.check_copy(True, None, False)
            return self.place(func(*args, **kwargs | {"device": "cpu"}), on_device)
        tensors = tensors_in(args, kwargs)
        if not any(map(is_on_device, tensors)):
            return func(*args, **kwargs)
        indexed = name in ("__getitem__", "__setitem__") and is_on_device(args[0])
        assigned = name == "__setitem__" and not any(map(is_on_device, tensors_in(args[1])))
        if not (name in _CROSSING or indexed or assigned) and any(x.ndim and not is_on_device(x) for x in tensors):
            raise Refused(f"{name} is given tensors on two devices")
        if name in ("numpy", "__array__", "pin_memory"):
            raise Refused(f"{name} needs a tensor on the host")
        self.check_function(name, args, kwargs)
        result = func(*args, **kwargs)
        return self.place(result, True) if name in ("new_tensor", "__deepcopy__") else result

    def _move(self, tensor, *args, **kwargs):
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and is_on_device(args[0]):
            device = self.device
        on_device = is_on_device(tensor) if device is None else device.type == self.device.type
        crosses = on_device != is_on_device(tensor)
        if crosses:
            self.check_copy(on_device, tensor, non_blocking)
        return self.place(tensor.to(dtype or tensor.dtype, copy=crosses), on_device)


class _Operators(TorchDispatchMode):
    """Marks what an operator computes from tensors on the device."""

    def __init__(self, simulation):
        super().__init__()
        self.simulation = simulation

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.name().removeprefix("aten::")
        if not any(map(is_on_device, tensors_in(args, kwargs))):
            return func(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            self.simulation.check_operator(name, args)
        result = func(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            stays = name in ("copy_", "_to_copy") and not is_on_device(args[0])
            return result if stays else self.simulation.place(result, True)
