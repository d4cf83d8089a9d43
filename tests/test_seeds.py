import contextlib

import torch

from lit_seq.seeds import seed_device


def test_the_gpu_of_the_model_is_seeded_and_not_the_current_one(monkeypatch):
    current, seeded = [0], []

    @contextlib.contextmanager
    def switched_to(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", switched_to)
    monkeypatch.setattr(torch.cuda, "manual_seed", lambda seed: seeded.append((current[-1], seed)))
    seed_device(7, torch.device("cuda:1"))
    assert seeded == [(1, 7)] and current == [0]
