"""Reproducible randomness: seeds derived from the step or the input, and forking the RNG state."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator

import torch

MODEL_LOCK = threading.RLock()
"""The lock held while a model runs: threads share its train/eval mode, torch's RNGs and the matmul back end."""


@contextlib.contextmanager
def forked_rng(device: torch.device | None = None) -> Iterator[None]:
    """Fork the RNGs of the CPU and of `device`, so that the caller's random state is left as it was."""
    kind = "cuda" if device is None or device.type == "cpu" else device.type
    devices = range(torch.get_device_module(kind).device_count()) if device and device.type != "cpu" else ()
    with MODEL_LOCK, torch.random.fork_rng(devices, device_type=kind):
        yield


def seed_from(*values: object) -> int:
    """Hash plain values to a seed that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=7).digest())


def seed_device(seed: int, device: torch.device) -> None:
    """Seed the RNGs of the CPU and of `device` only. `torch.manual_seed` takes a millisecond to seed all devices."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda" and device.index not in (None, current := torch.cuda.current_device()):
        torch.cuda.set_device(device)  # `manual_seed` seeds the current GPU alone
        torch.cuda.manual_seed(seed)
        torch.cuda.set_device(torch.device("cuda", current))
    elif device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
