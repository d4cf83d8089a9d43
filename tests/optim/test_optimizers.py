import pytest
import torch
from lightning.pytorch.callbacks import BaseFinetuning

import lit_seq
from lit_seq.optim.muon import MuonWithAdamW, gram_newton_schulz, newton_schulz, orthogonalize
from tests import toys


def test_orthogonalizing_keeps_the_directions_and_evens_out_their_sizes():
    matrices = torch.randn(3, 8, 20, dtype=torch.float64)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalize(matrices) @ right.mT
    sizes = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, torch.diag_embed(sizes))
    assert 0.6 < sizes.min() <= sizes.max() < 1.25


@pytest.mark.parametrize("rank", [1, 64])
def test_the_iteration_on_the_gram_matrix_equals_the_plain_one_in_float32(rank):
    x = torch.randn(2, 64, rank) @ torch.randn(2, rank, 256)
    x /= x.norm(dim=(1, 2), keepdim=True)
    exact = newton_schulz(x.double())
    assert (gram_newton_schulz(x) - exact).norm() < 2e-3 * exact.norm()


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
    model.set_vocabulary(data.vocabulary)
    before = [parameter.clone() for parameter in model.parameters()]
    toys.trainer(max_steps=2, limit_val_batches=0).fit(model, data)
    assert not any(map(torch.equal, before, model.parameters()))


def test_the_linear_schedule_rises_holds_and_falls():
    schedule = lit_seq.Linear(warmup=0.1, decay=0.6)
    factors = [schedule.factor(progress, step=1) for progress in (0, 0.05, 0.1, 0.4, 0.7, 1)]
    assert factors == pytest.approx([0, 0.5, 1, 1, 0.5, 0])
    assert lit_seq.Linear(warmup=0, decay=0).factor(0, step=1) == 1


def _after_a_step(optimizer, make_gradient):
    """Each parameter of a translator by name, with its value before the step."""
    model = toys.translator()
    model.set_vocabulary(toys.pair_data().vocabulary)
    parameters = {name: (parameter, parameter.detach().clone()) for name, parameter in model.named_parameters()}
    for parameter in model.parameters():
        parameter.grad = make_gradient(parameter)
    optimizer.build(model, model.network, fused=True).step()
    return parameters


@pytest.mark.parametrize("kind", [lit_seq.Muon, lit_seq.AdamW, lit_seq.SGD])
def test_weight_decay_shrinks_matrices_and_embeddings_and_spares_biases_and_norms(kind):
    for parameter, before in _after_a_step(kind(lr=0.5, weight_decay=0.2), torch.zeros_like).values():
        torch.testing.assert_close(parameter, before * (0.9 if parameter.ndim > 1 else 1))


def test_muon_takes_the_networks_matrices_and_leaves_the_rest_to_adamw():
    for name, (parameter, before) in _after_a_step(lit_seq.Muon(lr=0.5, weight_decay=0), torch.randn_like).items():
        by_adamw = torch.allclose(before - parameter, 0.5 * parameter.grad.sign(), atol=0.01)  # as its first step is
        assert by_adamw != (name.startswith("network") and parameter.ndim == 2), name


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (lit_seq.Muon, {"momentum": 0.5, "betas": (0.6, 0.7)}),
        (lit_seq.AdamW, {"betas": (0.6, 0.7), "amsgrad": True}),
        (lit_seq.Adam, {"betas": (0.6, 0.7), "amsgrad": True}),
        (lit_seq.SGD, {"momentum": 0.5}),
    ],
)
def test_an_optimizers_own_settings_reach_every_group(kind, settings):
    network = lit_seq.LSTM(4)
    groups = kind(**settings).build(network, network, fused=False).param_groups
    assert [{name: group[name] for name in settings} for group in groups] == [settings] * 3


class _UnfreezeInSecondEpoch(BaseFinetuning):
    def freeze_before_training(self, task):
        self.freeze(task.network)

    def finetune_function(self, task, epoch, optimizer):
        if epoch == 1:
            self.frozen = [parameter.clone() for parameter in task.network.parameters()]
            self.unfreeze_and_add_param_group(task.network, optimizer, lr=1e-4)


@pytest.mark.parametrize("kind", [lit_seq.Muon, lit_seq.AdamW])
def test_a_group_that_is_added_later_trains_at_the_rate_that_it_is_given(kind):
    model = lit_seq.LanguageModel(lit_seq.LSTM(8), optimizer=kind())
    unfreeze = _UnfreezeInSecondEpoch()
    settings = {"limit_train_batches": 1, "limit_val_batches": 0, "enable_checkpointing": False}
    toys.trainer(max_epochs=2, callbacks=[unfreeze], **settings).fit(model, toys.text_data())
    for before, after in zip(unfreeze.frozen, model.network.parameters(), strict=True):
        assert (after - before).abs().max().item() == pytest.approx(1e-4, rel=0.01)  # as Adam's first step is
