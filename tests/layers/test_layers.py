import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lit_seq.kernels.matmul import fast_matmul
from lit_seq.kernels.packing import Packing
from lit_seq.layers.attention import attend
from lit_seq.layers.dropout import Dropout, greatest_dropout
from lit_seq.layers.positions import rotate, rotations, sinusoids
from lit_seq.networks.modes import inference


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_keeps_the_mean_and_masks_the_gradient(p):
    x = torch.ones(401, 499, requires_grad=True)
    y = Dropout(p)(x)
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
    assert greatest_dropout(nn.Sequential(Dropout(0.05), nn.LSTM(2, 2, 2, dropout=0.1))) == 0.1
    assert not greatest_dropout(nn.Sequential(Dropout(0.0), nn.LSTM(2, 2)))


def test_packing_drops_padding_and_changes_no_value_or_gradient():
    mask = torch.arange(30) < torch.randint(1, 30, (20, 1))
    x = torch.randn(20, 30, 4, dtype=torch.float64, requires_grad=True)
    layer, packing = nn.Linear(4, 3).double(), Packing(mask.shape, mask)
    assert mask.sum() <= len(packing.pack(x)) < mask.sum() + 64
    assert packing.pack_weights(torch.ones(20, 30)).sum() == mask.sum()
    ours, theirs = packing.unpack(layer(packing.pack(x)))[mask], layer(x)[mask]
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), [x, layer.weight]) for y in (ours, theirs)))


@pytest.mark.parametrize("causal", [False, True])
def test_attention_equals_torchs(causal):
    inputs = [torch.randn(3, 2, 5, 4, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    mask = None if causal else (torch.arange(5) < torch.tensor([[5], [1], [3]]))[:, None, None]
    ours, theirs = attend(*inputs, mask, causal), F.scaled_dot_product_attention(*inputs, mask, is_causal=causal)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (ours, theirs)))


def test_fast_matmul_keeps_full_precision_and_restores_the_setting():
    a, b = torch.randn(200, 256), torch.randn(256, 300)
    before = torch.backends.mkldnn.matmul.fp32_precision
    with fast_matmul():
        error = (a @ b - a.double() @ b.double()).abs().max()
    assert error < 1e-3  # bfloat16 would give about 0.2
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_sinusoids_match_the_formula():
    expected = torch.tensor([[0.841471, 0.540302, 0.010000, 0.999950]])
    torch.testing.assert_close(sinusoids(1, 1, 4, expected), expected)


def test_rotary_scores_depend_only_on_distance():
    query, key = torch.randn(2, 1, 8, dtype=torch.float64)

    def score(query_at, key_at):
        return (rotate(query, rotations(query_at, 1, 8, query)) * rotate(key, rotations(key_at, 1, 8, key))).sum()

    torch.testing.assert_close(score(5, 2), score(13, 10))
    assert not torch.isclose(score(5, 2), score(5, 3))


def test_inference_restores_each_submodules_mode():
    model = nn.Sequential(Dropout(0.5), Dropout(0.5).eval())
    with inference(model):
        assert not any(module.training for module in model.modules())
    assert [module.training for module in model.modules()] == [True, True, False]


def test_dropout_masks_are_uncorrelated_between_calls_and_between_blocks():
    masks = torch.cat([Dropout(0.5)(torch.ones(4, 2**19)) for _ in range(3)])
    assert (torch.corrcoef(masks) - torch.eye(12)).abs().max() < 0.01
