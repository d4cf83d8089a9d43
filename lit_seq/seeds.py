"""Seeds that are a function of where a run or a line stands, so that randomness repeats exactly."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator

import torch

ONE_AT_A_TIME = threading.RLock()
"""Held while a model is used. Its modes, torch's generators and the choice of matmul are shared by all threads."""


@contextlib.contextmanager
def own_randomness(device: torch.device | None = None) -> Iterator[None]:
    """Fork the generators of the host and of `device`, so that the caller's random state is left as it was."""
    kind = "cuda" if device is None or device.type == "cpu" else device.type
    devices = range(torch.get_device_module(kind).device_count()) if device and device.type != "cpu" else ()
    with ONE_AT_A_TIME, torch.random.fork_rng(devices, device_type=kind):
        yield


def seed_from(*values: object) -> int:
    """Return a seed that depends on these plain values alone, in any process."""
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=7).digest())


def seed_device(seed: int, device: torch.device) -> None:
    """Seed the host and `device`. `torch.manual_seed` takes a millisecond to look for every other kind."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda" and device.index not in (None, current := torch.cuda.current_device()):
        torch.cuda.set_device(device)  # `manual_seed` seeds the current GPU alone
        torch.cuda.manual_seed(seed)
        torch.cuda.set_device(torch.device("cuda", current))
    elif device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
