"""A simulation of Apple's MPS on the CPU. It knows what MPS refuses, and nothing of its arithmetic or its speed.

A tensor is on the simulated device if its storage carries a mark. It then names `mps` as its device, so that our code,
Lightning and torch's Python code take the branches that they take on a Mac.
"""

import functools
from pathlib import Path

import torch
import torchgen
import yaml
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

MPS = torch.device("mps", 0)
_CROSSING = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "lstm", "grad"}  # they take tensors of both
_CHOSEN_FOR_THE_CPU = ("mkldnn_rnn_layer", "_scaled_dot_product_flash_attention_for_cpu")  # MPS has its own


class Refused(Exception):
    """What would fail, or silently go wrong, on a Mac."""


def _tensors(*nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def _is_on_mps(tensor):
    with torch._C.DisableTorchFunction():
        return not tensor.is_sparse and getattr(tensor.untyped_storage(), "on_mps", False)


def _place(nested, on_mps):
    for tensor in _tensors(nested):
        if on_mps and (tensor.dtype == torch.float64 or tensor.is_complex()):
            raise Refused(f"MPS has no float64, and only some operations on complex numbers: {tensor.dtype}")
        if on_mps or not tensor.is_sparse:  # a sparse one has no storage to mark, and must stay on the host
            tensor.untyped_storage().on_mps = on_mps
    return nested


@functools.cache
def _operators():
    file = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(file.read_text(), yaml.CSafeLoader)}


@functools.cache
def _has_kernel(name):
    """Whether torch's own table of operators has a kernel for MPS, or one for all devices."""
    entry = _operators().get(name, {})
    if any("MPS" in keys.split(", ") or "Composite" in keys for keys in entry.get("dispatch", ())):
        return True
    return _has_kernel(entry["structured_delegate"]) if "structured_delegate" in entry else "dispatch" not in entry


class Kernels(TorchDispatchMode):
    """Refuses operators that MPS lacks, in the backward pass too."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.name().removeprefix("aten::")
        if not any(map(_is_on_mps, _tensors(args, kwargs))):
            return func(*args, **kwargs)
        if not (_has_kernel(name) or name.startswith(_CHOSEN_FOR_THE_CPU)):
            raise Refused(f"MPS has no kernel for {name}")
        result = func(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            return result if name in ("copy_", "_to_copy") and not _is_on_mps(args[0]) else _place(result, True)


class Device(TorchFunctionMode):
    """Moves tensors to and from the device, and refuses to mix them with those on the host."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if func == Tensor.device.__get__:
            return MPS if _is_on_mps(args[0]) else func(*args)
        if name in ("to", "cpu"):
            return self._move(args[0], *(args[1:] if name == "to" else ["cpu"]), **kwargs)
        if name != "_parse_to" and kwargs.get("device") is not None:
            return _place(func(*args, **kwargs | {"device": "cpu"}), torch.device(kwargs["device"]).type == "mps")
        tensors = _tensors(args, kwargs)
        if not any(map(_is_on_mps, tensors)):
            return func(*args, **kwargs)
        self._check(name, tensors, args, kwargs)
        result = func(*args, **kwargs)
        return _place(result, True) if name in ("new_tensor", "__deepcopy__") else result

    def _move(self, tensor, *args, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and _is_on_mps(args[0]):
            device = MPS
        on_mps = _is_on_mps(tensor) if device is None else device.type == "mps"
        return _place(tensor.to(dtype or tensor.dtype, copy=on_mps != _is_on_mps(tensor)), on_mps)

    def _check(self, name, tensors, args, kwargs):
        indexed = name in ("__getitem__", "__setitem__") and _is_on_mps(args[0])
        assigned = name == "__setitem__" and not any(map(_is_on_mps, _tensors(args[1])))
        if not (name in _CROSSING or indexed or assigned) and any(x.ndim and not _is_on_mps(x) for x in tensors):
            raise Refused(f"{name} is given tensors on two devices")
        if name in ("numpy", "__array__", "pin_memory"):
            raise Refused(f"{name} needs a tensor on the host")
        if (out := kwargs.get("out")) is not None and (not out.is_contiguous() or out is args[0]):
            raise Refused(f"{name} writes over its input or with strides, which not every MPS kernel heeds")
        if name == "scaled_dot_product_attention" and (args[4] if len(args) > 4 else kwargs.get("dropout_p")):
            raise Refused("The fused attention of MPS ignores or refuses dropout")


def grouped_by_simulated_device(group):
    """Wrap torch's grouping of tensors by device, which it does in C++, before it asks whether they allow `foreach`."""

    def wrapped(lists, with_indices):
        groups = group(lists, with_indices)
        return {(found[0][0][0].device, dtype): found for (_, dtype), found in groups.items()}

    return wrapped
