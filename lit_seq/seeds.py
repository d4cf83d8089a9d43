"""Seeds that are a function of where a run or a line stands, so that randomness repeats exactly."""

import hashlib

import torch


def seed_from(*values: object) -> int:
    """Return a seed that depends on these plain values alone, in any process."""
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=7).digest())


def seed_device(seed: int, device: torch.device) -> None:
    """Seed the host and `device`. `torch.manual_seed` takes a millisecond to look for every other kind."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
