import torch

from lit_seq.seeds import seed_device


def test_the_gpu_of_the_model_is_seeded_and_not_the_current_one(monkeypatch):
    current, seeded = [0], []

    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: current.append(device.index))
    monkeypatch.setattr(torch.cuda, "manual_seed", lambda seed: seeded.append((current[-1], seed)))
    seed_device(7, torch.device("cuda:1"))
    assert seeded == [(1, 7)] and current[-1] == 0
