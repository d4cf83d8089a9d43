"""A simulation of a CUDA device on the CPU, which notes each moment at which the host would wait for a real one."""

import inspect
import re

import numpy as np
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor

from tests.devices import Simulation, is_on_device

GPU = torch.device("cuda", 0)
_READS = ("_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique", "unique_", "bincount")


class Gpu(Simulation):
    """`waits` has the cause and the place of each wait so far."""

    device = GPU

    def __init__(self):
        super().__init__()
        self.waits = []

    def wait(self, cause):
        frame = inspect.currentframe()
        while re.search(r"/torch/|tests/(cuda|devices).py", frame.f_code.co_filename):
            frame = frame.f_back
        self.waits.append(f"{cause} in {frame.f_code.co_name}, {frame.f_code.co_filename}:{frame.f_lineno}")

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is Tensor.pin_memory and not is_on_device(args[0]):
            pinned = args[0].clone()
            pinned.untyped_storage().pinned = True
            return pinned
        return super().__torch_function__(func, types, args, kwargs)

    def check_copy(self, to_device, source, non_blocking):
        is_pinned = source is not None and source.is_contiguous() and hasattr(source.untyped_storage(), "pinned")
        if not (to_device and non_blocking and is_pinned):
            self.wait("a blocking copy")

    def check_function(self, name, args, kwargs):
        if name in ("tolist", "new_tensor") or (name == "copy_" and is_on_device(args[0]) != is_on_device(args[1])):
            self.wait(name)
        if name in ("__getitem__", "__setitem__"):
            for index in args[1] if isinstance(args[1], tuple) else [args[1]]:
                if isinstance(index, list | np.ndarray) or (isinstance(index, Tensor) and not is_on_device(index)):
                    self.wait("an index from the host")
                elif isinstance(index, Tensor) and index.dtype == torch.bool:
                    self.wait("a boolean index")

    def check_operator(self, name, args):
        if name.startswith(_READS):
            self.wait(name)


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer_settings():
    """Return the settings with which a Trainer uses the simulated device."""
    return {"accelerator": _Accelerator(), "strategy": SingleDeviceStrategy(GPU)}


def install(monkeypatch):
    """Answer what lit_seq asks `torch.cuda`, and return the simulation."""
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)  # so that no generator is saved and restored
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.version, "cuda", None)  # no graphs
    return Gpu()
