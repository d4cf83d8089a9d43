import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lit_seq
from lit_seq.kernels import cross_entropy as chunked
from lit_seq.kernels.cross_entropy import sample_tokens
from lit_seq.layers.heads import Head

SIZE = 600
COUNTS = 6000 // np.arange(1, SIZE + 1) * (np.arange(SIZE) % 7 > 0)  # Zipf's law, and some tokens that never occur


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
    monkeypatch.setattr(chunked, "_MAX_CPU_CHUNK", 1)  # 600 rows then take three chunks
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
    monkeypatch.setattr(chunked, "_MAX_CPU_CHUNK", 1)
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


def make_head(samples, kind=lit_seq.Softmax):
    embeddings = lit_seq.Embeddings()
    embeddings.target = torch.nn.Embedding(SIZE, 8)
    embeddings.one_vocabulary = True
    embeddings.target.weight.data *= 0.3
    head = kind(samples=samples)
    head.build(embeddings, COUNTS.tolist())
    return head


def loss_and_gradients(loss, head, hidden, *others):
    value, _ = loss(head, hidden, *others)
    return value, *torch.autograd.grad(value, (hidden, head.weight, head.bias))


def training_loss(head, *arguments, source=None):
    return head.training_loss(*arguments, source, False)


def batch():
    return torch.randn(20, 8, requires_grad=True), torch.randint(SIZE, (20,)), torch.rand(20)


def test_every_target_is_chosen_once_with_a_weight_of_one():
    targets = torch.tensor([599, 0, 3, 599, 7])
    ids, log_weights = sample_tokens(COUNTS, targets, 100)
    assert torch.isin(targets, ids).all() and not log_weights[torch.isin(ids, targets)].any()
    assert len(ids.unique()) == len(ids) == 128


def test_the_weighted_sum_is_unbiased():
    values = torch.from_numpy(COUNTS + 5.0)
    draws = (sample_tokens(COUNTS, torch.tensor([1, 500]), 50) for _ in range(1000))
    sums = torch.stack([values[ids] @ log_weights.exp().double() for ids, log_weights in draws])
    assert sums.std() > 0 and sums.mean().item() == pytest.approx(values.sum().item(), rel=0.01)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_mean_of_sampled_losses_and_gradients_is_near_the_formula(smoothing):
    head = make_head(100)
    inputs = (*batch(), smoothing)
    draws = [loss_and_gradients(training_loss, head, *inputs) for _ in range(300)]
    assert draws[0][0] != draws[1][0]
    for drawn, exact in zip(zip(*draws, strict=True), loss_and_gradients(Head.loss, head, *inputs), strict=True):
        assert (torch.stack(drawn).mean(0) - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize(("samples", "loss"), [(SIZE // 2, training_loss), (10, lit_seq.Softmax.loss)])
def test_the_loss_is_exact_for_a_small_vocabulary_and_outside_a_training_step(samples, loss):
    head = make_head(samples)
    inputs = (*batch(), 0.1)
    torch.testing.assert_close(*(loss_and_gradients(each, head, *inputs) for each in (loss, Head.loss)))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_tokens_of_the_source_are_always_scored_and_an_unscored_token_gets_no_gradient(smoothing):
    head, unseen = make_head(10), torch.arange(0, SIZE, 7)[None]
    training_loss(head, *batch(), smoothing, source=unseen)[0].backward()
    assert head.bias.grad[unseen].all() and not head.bias.grad.all()
    assert not head.weight.grad[head.bias.grad == 0].any()


def test_under_adam_tokens_that_never_occur_keep_only_their_share_of_the_smoothing():
    head, frequencies = make_head(10), torch.from_numpy(COUNTS).float()
    optimizer = torch.optim.Adam(head.parameters(), lr=0.03, betas=(0.9, 0.98))
    for _ in range(500):
        optimizer.zero_grad()
        training_loss(head, torch.ones(8, 8), frequencies.multinomial(8, True), torch.ones(8), 0.1)[0].backward()
        optimizer.step()
    assert head.log_probs(torch.ones(1, 8))[0, COUNTS == 0].exp().sum() < 0.1


def test_a_subclass_keeps_its_own_loss():
    class Doubled(lit_seq.Softmax):
        def loss(self, *arguments):
            loss, nll = super().loss(*arguments)
            return 2 * loss, nll

    head, inputs = make_head(10, Doubled), (*batch(), 0.0)
    torch.testing.assert_close(training_loss(head, *inputs)[0], 2 * Head.loss(head, *inputs)[0])


def test_a_subclass_that_builds_its_own_weights_gets_the_exact_loss():
    class Own(lit_seq.Softmax):
        def build(self, embeddings, counts):
            self.weight = embeddings.target.weight
            self.bias = torch.nn.Parameter(torch.zeros(len(counts)))

    head, inputs = make_head(10, Own), (*batch(), 0.0)
    torch.testing.assert_close(training_loss(head, *inputs, source=inputs[1]), Head.loss(head, *inputs))
