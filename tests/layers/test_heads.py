import pytest
import torch

import lit_seq
from tests import toys


@pytest.mark.parametrize("kind", [lit_seq.Softmax, lit_seq.AdaptiveSoftmax])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("method", ["loss", "paired_loss"])
def test_a_heads_fast_losses_equal_the_formulas_in_values_and_gradients(kind, smoothing, method):
    embeddings, head, vocabulary = lit_seq.Embeddings(), kind(), toys.pair_data().vocabulary
    embeddings.build(vocabulary, 8, paired=False)
    head.build(embeddings, vocabulary.counts)
    head.double()
    hidden, other = (torch.randn(40, 8, dtype=torch.float64, requires_grad=True) for _ in range(2))
    arguments = (hidden, torch.randint(len(vocabulary.target), (40,)), torch.rand(40).double(), smoothing)
    arguments += (other, 1.5) if method == "paired_loss" else ()
    ours, formula = getattr(head, method)(*arguments), getattr(lit_seq.Head, method)(head, *arguments)
    torch.testing.assert_close(ours, formula)
    inputs = (hidden, other, *head.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, inputs, materialize_grads=True) for loss, _ in (ours, formula))
    )


def test_every_loss_of_a_softmax_follows_a_subclass_that_overrides_only_log_probs():
    class Sharp(lit_seq.Softmax):
        def log_probs(self, hidden):
            return super().log_probs(3 * hidden)

    vocabulary, embeddings = toys.text_data().vocabulary, lit_seq.Embeddings()
    embeddings.build(vocabulary, 8, paired=False)
    (head := Sharp(samples=1)).build(embeddings, vocabulary.counts)
    hidden, targets, weights = torch.randn(5, 8), torch.arange(5), torch.ones(5)
    expected = torch.nn.functional.nll_loss(head.log_probs(hidden), targets, reduction="sum")
    arguments = hidden, targets, weights, 0.0
    losses = head.loss(*arguments), head.training_loss(*arguments, None, False), head.paired_loss(*arguments, hidden, 1)
    for loss, _ in losses:
        torch.testing.assert_close(loss, expected)
        loss.backward()
