import pytest
import torch

import lit_seq
from lit_seq.optim.muon import MuonWithAdamW, orthogonalize
from tests import toys


def test_orthogonalizing_keeps_the_directions_and_evens_out_their_sizes():
    matrices = torch.randn(3, 8, 20, dtype=torch.float64)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalize(matrices) @ right.mT
    sizes = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, torch.diag_embed(sizes))
    assert 0.6 < sizes.min() <= sizes.max() < 1.25


def test_updates_equal_those_of_torchs_muon_and_adamw():
    start = [torch.randn(shape) for shape in [(8, 20), (20, 8), (8, 8), (7, 3)]]
    ours, theirs = ([tensor.clone().requires_grad_() for tensor in start] for _ in range(2))
    groups = [{"params": ours[:3], "orthogonal": True, "weight_decay": 0.1}, {"params": ours[3:], "weight_decay": 0.1}]
    optimizers = [
        MuonWithAdamW(groups, lr=0.1, momentum=0.95, betas=(0.9, 0.98)),
        torch.optim.Muon(theirs[:3], lr=0.1, weight_decay=0.1, momentum=0.95, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[3:], lr=0.1, weight_decay=0.1, betas=(0.9, 0.98), fused=False),
    ]
    for _ in range(4):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[3], theirs[3])
    for mine, other, first in zip(ours[:3], theirs, start, strict=False):
        assert (mine - other).norm() < 0.05 * (other - first).norm()  # torch's works in bfloat16


@pytest.mark.parametrize("optimizer", [lit_seq.Muon(0.01), lit_seq.AdamW(0.01), lit_seq.SGD(1.0)])
def test_each_optimizer_trains_every_parameter(optimizer):
    model, data = lit_seq.LanguageModel(lit_seq.LSTM(8), optimizer=optimizer), toys.text_data()
    model.bind(data.vocabulary)
    before = [parameter.clone() for parameter in model.parameters()]
    toys.trainer(max_steps=2, limit_val_batches=0).fit(model, data)
    assert not any(map(torch.equal, before, model.parameters()))


def test_the_linear_schedule_rises_holds_and_falls():
    schedule = lit_seq.Linear(warmup=0.1, decay=0.6)
    factors = [schedule.factor(progress, step=1) for progress in (0, 0.05, 0.1, 0.4, 0.7, 1)]
    assert factors == pytest.approx([0, 0.5, 1, 1, 0.5, 0])
    assert lit_seq.Linear(warmup=0, decay=0).factor(0, step=1) == 1
