import numpy as np
import pytest
import torch

import lit_seq
from lit_seq.kernels.sampled_softmax import sample_tokens
from lit_seq.layers.heads import Head

SIZE = 600
COUNTS = 6000 // np.arange(1, SIZE + 1) * (np.arange(SIZE) % 7 > 0)  # Zipf's law, and some tokens that never occur


def make_head(samples):
    embeddings = lit_seq.Embeddings()
    embeddings.target = torch.nn.Embedding(SIZE, 8)
    embeddings.target.weight.data *= 0.3
    head = lit_seq.Softmax(samples=samples)
    head.build(embeddings, COUNTS.tolist())
    return head


def loss_and_gradients(loss, head, hidden, *others):
    value, _ = loss(head, hidden, *others)
    return value, *torch.autograd.grad(value, (hidden, head.weight, head.bias))


def batch():
    return torch.randn(20, 8, requires_grad=True), torch.randint(SIZE, (20,)), torch.rand(20)


def test_every_target_is_chosen_once_with_a_weight_of_one():
    targets = torch.tensor([599, 0, 3, 599, 7])
    ids, log_weights, places = sample_tokens(COUNTS, targets, 100)
    assert ids[places].equal(targets) and not log_weights[places].any()
    assert len(ids.unique()) == len(ids) == 128


def test_the_weighted_sum_is_unbiased():
    values = torch.from_numpy(COUNTS + 5.0)
    draws = (sample_tokens(COUNTS, torch.tensor([1, 500]), 50) for _ in range(1000))
    sums = torch.stack([values[ids] @ log_weights.exp().double() for ids, log_weights, _ in draws])
    assert sums.std() > 0 and sums.mean().item() == pytest.approx(values.sum().item(), rel=0.01)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_mean_of_sampled_losses_and_gradients_is_near_the_formula(smoothing):
    head = make_head(100)
    inputs = (*batch(), smoothing)
    draws = [loss_and_gradients(lit_seq.Softmax.loss, head, *inputs) for _ in range(300)]
    assert draws[0][0] != draws[1][0]
    for drawn, exact in zip(zip(*draws, strict=True), loss_and_gradients(Head.loss, head, *inputs), strict=True):
        assert (torch.stack(drawn).mean(0) - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize(("samples", "training"), [(SIZE, True), (10, False)], ids=["few tokens", "evaluation"])
def test_the_loss_is_exact(samples, training):
    head = make_head(samples).train(training)
    inputs = (*batch(), 0.1)
    ours, formula = (loss_and_gradients(loss, head, *inputs) for loss in (lit_seq.Softmax.loss, Head.loss))
    torch.testing.assert_close(ours, formula)
