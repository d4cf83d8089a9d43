import pytest
import torch
import torch.nn.functional as F

from lit_seq.kernels.packing import Packing
from lit_seq.layers.transformer_layers import SelfAttention, attend, causal_mask, rotate, rotations, sinusoids


@pytest.mark.parametrize("dropout", [torch.tensor(0.0), 0.0], ids=["formula", "kernel"])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_equals_torchs(causal, dropout):
    inputs = [torch.randn(3, 2, 5, 4, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    mask = None if causal else (torch.arange(5) < torch.tensor([[5], [1], [3]]))[:, None, None]
    ours = attend(*inputs, mask, causal, dropout)
    theirs = F.scaled_dot_product_attention(*inputs, mask, is_causal=causal)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (ours, theirs)))


def test_new_positions_see_themselves_and_the_window_before_them():
    assert causal_mask(2, 4, "cpu").int().tolist() == [[1, 1, 1, 0], [1, 1, 1, 1]]
    assert causal_mask(2, 4, "cpu", window=2).int().tolist() == [[0, 1, 1, 0], [0, 0, 1, 1]]


def test_attention_weights_are_dropped_in_training_only():
    layer, x, packing = SelfAttention(8, 2, dropout=0.5, causal=True), torch.randn(10, 8), Packing((2, 5))
    assert not torch.equal(layer(x, packing)[0], layer(x, packing)[0])
    assert torch.equal(layer.eval()(x, packing)[0], layer(x, packing)[0])


def test_sinusoids_match_the_formula():
    expected = torch.tensor([[0.841471, 0.540302, 0.010000, 0.999950]])
    torch.testing.assert_close(sinusoids(1, 1, 4, expected), expected)


def test_rotary_scores_depend_only_on_distance():
    query, key = torch.randn(2, 1, 8, dtype=torch.float64)

    def score(query_at, key_at):
        return (rotate(query, rotations(query_at, 1, 8, query)) * rotate(key, rotations(key_at, 1, 8, key))).sum()

    torch.testing.assert_close(score(5, 2), score(13, 10))
    assert not torch.isclose(score(5, 2), score(5, 3))
