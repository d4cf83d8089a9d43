import pytest
import torch
import torch.nn.functional as F

from lit_seq.kernels import cross_entropy as chunked


def inputs(rows, dtype=torch.float64):
    hidden, weight, bias = (
        torch.randn(*shape, dtype=dtype, requires_grad=True) for shape in [(rows, 6), (11, 6), (11,)]
    )
    return hidden, weight, bias, torch.randint(11, (rows,)), torch.rand(rows, dtype=dtype)


def plain(hidden, weight, bias, targets, weights, smoothing):
    logits = F.linear(hidden, weight, bias)
    losses = F.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
    return (losses * weights).sum(), F.cross_entropy(logits, targets, reduction="none")


@pytest.mark.parametrize("rows", [0, 1, 600])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_equals_plain_cross_entropy_in_values_and_gradients(rows, smoothing, monkeypatch):
    monkeypatch.setattr(chunked, "_LARGEST_CPU_CHUNK", 1)  # 600 rows then take three chunks
    arguments = inputs(rows)
    ours, our_nll, _ = chunked.cross_entropy(*arguments, smoothing)
    theirs, their_nll = plain(*arguments, smoothing)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(our_nll, their_nll)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, arguments[:3]) for loss in (ours, theirs)))


def test_bfloat16_products_give_a_float32_loss_close_to_the_exact_one():
    arguments = inputs(50, torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        ours, *_ = chunked.cross_entropy(*arguments, 0.1)
    theirs, _ = plain(*arguments, 0.1)
    assert ours.dtype == torch.float32
    torch.testing.assert_close(ours, theirs, rtol=0.01, atol=0)
    gradients = (torch.autograd.grad(loss, arguments[:3]) for loss in (ours, theirs))
    torch.testing.assert_close(*gradients, rtol=0.05, atol=0.1)


def test_a_very_unlikely_target_has_a_finite_loss():
    bias = torch.tensor([0.0, -500.0])
    loss, *_ = chunked.cross_entropy(torch.zeros(1, 3), torch.zeros(2, 3), bias, torch.tensor([1]), torch.ones(1))
    assert loss == 500


def test_the_paired_loss_equals_plain_torch_and_its_two_orders_give_the_gradient_of_r_drop(monkeypatch):
    monkeypatch.setattr(chunked, "_LARGEST_CPU_CHUNK", 1)
    first, weight, bias, targets, weights = inputs(300)
    second = inputs(300)[0]
    log_p, log_q = (F.linear(hidden, weight, bias).log_softmax(1) for hidden in (first, second))
    divergence = sum(
        F.kl_div(*pair, reduction="none", log_target=True).sum(1) for pair in ((log_p, log_q), (log_q, log_p))
    )
    losses = [plain(hidden, weight, bias, targets, weights, 0.1)[0] for hidden in (first, second)]
    ours = [
        chunked.cross_entropy(hidden, weight, bias, targets, weights, 0.1, other, 1.5)[::2]
        for hidden, other in ((first, second), (second, first))
    ]
    torch.testing.assert_close(ours[0], (losses[0] + 1.5 * weights @ divergence, divergence))
    totals = (ours[0][0] + ours[1][0], sum(losses) + 1.5 * weights @ divergence)
    torch.testing.assert_close(*(torch.autograd.grad(total, (first, second, weight, bias)) for total in totals))
