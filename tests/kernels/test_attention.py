import pytest
import torch

from lit_seq.kernels.attention import append, batched_attention, fused_is_better, select_into_buffer
from lit_seq.layers.transformer_layers import attention, rotate, rotations


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_equal_in_values_and_gradients(ours, formula, inputs):
    torch.testing.assert_close(ours, formula)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in (ours, formula)))


@pytest.mark.parametrize("keys", [1, 15, 16, 20])
@pytest.mark.parametrize("masked", [False, True])
def test_batched_attention_equals_the_formula(keys, masked):
    inputs = random(3, 2, 5, 4), random(3, 2, keys, 4), random(3, 2, keys, 6)
    mask = (torch.arange(keys) < torch.tensor([[keys], [1], [3]]))[:, None, None] if masked else None
    assert_equal_in_values_and_gradients(batched_attention(*inputs, mask, 0.0), attention(*inputs, mask, 0.0), inputs)


def test_batched_attention_drops_weights():
    zeros = torch.zeros(50, 2, 5, 5)
    weights = batched_attention(zeros, zeros, torch.eye(5), None, 0.5)
    assert weights.unique().tolist() == pytest.approx([0, 2 / 5])


def test_the_scores_of_a_long_text_are_never_held_at_once():
    sentence, book = (torch.zeros(1, 4, length, 1) for length in (100, 10_000))
    assert fused_is_better(book, book, 0.1) and not fused_is_better(sentence, sentence, 0.1)


def test_the_complex_rotation_equals_the_formula(monkeypatch):
    x = random(3, 2, 5, 8)
    ours = rotate(x, rotations(7, 5, 8, x))
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    assert_equal_in_values_and_gradients(ours, rotate(x, rotations(7, 5, 8, x)), x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("positions", [1, 2])
def test_a_selected_cache_takes_one_position_without_a_copy(mode, heads, positions):
    cached, new, rows = random(3, heads, 5, 4), random(4, heads, positions, 4), torch.tensor([2, 0, 0, 1])
    with mode():
        selected = select_into_buffer(cached, rows)
        extended = append(selected, new)
    assert torch.equal(extended, torch.cat([cached[rows], new], 2))
    assert (extended.data_ptr() == selected.data_ptr()) == (positions == 1)


def test_a_cache_whose_oldest_position_was_cut_off_has_no_spare_position():
    cached, new = torch.randn(3, 2, 5, 4)[:, :, 1:], torch.randn(3, 2, 1, 4)
    expected = torch.cat([cached, new], 2)
    with torch.no_grad():
        assert torch.equal(append(cached, new), expected)


def test_appending_with_gradients_equals_concatenation():
    whole, new = random(3, 2, 5, 4), random(3, 2, 1, 4)
    ours, formula = append(whole[:, :, :4], new), torch.cat([whole[:, :, :4], new], 2)
    assert_equal_in_values_and_gradients(ours, formula, (whole, new))
