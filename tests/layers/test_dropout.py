import pytest
import torch
from torch import nn

from lit_seq.layers.dropout import Dropout, drop, max_dropout


@pytest.mark.parametrize("p", [0.1, 0.5])
@pytest.mark.parametrize("kind", [torch.tensor, float], ids=["formula", "kernel"])
def test_dropout_drops_at_its_rate_keeps_the_mean_and_masks_the_gradient(p, kind):
    x = torch.ones(401, 499, requires_grad=True)
    y = drop(x, kind(p))
    y.sum().backward()
    assert (y == 0).float().mean().item() == pytest.approx(p, abs=0.005)
    torch.testing.assert_close(y[y != 0].unique(), torch.tensor([1 / (1 - p)]), rtol=1e-4, atol=0)
    assert torch.equal(x.grad, y)


def test_dropout_follows_the_seed_and_the_mode():
    x, dropout = torch.ones(100), Dropout(0.5)
    torch.manual_seed(3)
    first, second = dropout(x), dropout(x)
    torch.manual_seed(3)
    assert torch.equal(dropout(x), first)
    assert not torch.equal(first, second)
    assert dropout.eval()(x) is x


def test_dropout_is_found_in_torchs_own_layers():
    assert max_dropout(nn.Sequential(Dropout(0.05), nn.LSTM(2, 2, 2, dropout=0.1))) == 0.1
    assert not max_dropout(nn.Sequential(Dropout(0.0), nn.LSTM(2, 2)))
