import torch

from lit_seq.kernels.pooled_dropout import pooled_dropout
from lit_seq.layers.dropout import drop


def test_given_the_same_mask_it_equals_the_formula_in_values_and_gradients(monkeypatch):
    x = torch.randn(50, 40, requires_grad=True)
    ours = pooled_dropout(x, 0.25)
    monkeypatch.setattr(torch, "rand_like", lambda _: (ours != 0).float())
    formula = drop(x, torch.tensor(0.25))
    torch.testing.assert_close(ours, formula)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (ours, formula)))


def test_dropout_masks_are_uncorrelated_between_calls_and_between_blocks():
    masks = torch.cat([pooled_dropout(torch.ones(4, 2**19), 0.5) for _ in range(3)])
    assert (torch.corrcoef(masks) - torch.eye(12)).abs().max() < 0.01
