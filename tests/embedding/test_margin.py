import numpy as np
import pytest
import torch

from lit_seq.embedding import embedder
from lit_seq.embedding.embedder import NO_NEGATIVE, cosine_gaps, hardest_negatives, margin_losses, text_ids


def at_angles(*degrees):
    radians = torch.tensor(degrees).deg2rad()
    return torch.stack([radians.cos(), radians.sin()], dim=1)


def test_worked_example():
    sources, targets = at_angles(0.0, 40, 90), at_angles(10.0, 60, 100)
    wrong_sources, wrong_targets = hardest_negatives(sources, targets, text_ids("abc", "xyz")).T
    assert (wrong_targets.tolist(), wrong_sources.tolist()) == ([1, 0, 1], [1, 2, 1])
    gaps = cosine_gaps(sources, targets, sources[wrong_sources], targets[wrong_targets])
    assert margin_losses(gaps, 0.4).mean() == pytest.approx(0.405034, abs=1e-6)


@pytest.mark.parametrize(("sources", "targets"), [("aac", "xyz"), ("abc", "xxz"), ("abc", "byz"), ("abc", "xaz")])
def test_pairs_with_a_text_in_common_are_not_negatives(sources, targets):
    vectors = at_angles(0.0, 1, 90)
    assert hardest_negatives(vectors, vectors, text_ids(sources, targets))[:2].tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize(("sources", "targets"), [("a", "x"), ("aa", "xy")])
def test_a_pair_alone_has_no_negative(sources, targets):
    vectors = torch.eye(len(sources))
    assert (hardest_negatives(vectors, vectors, text_ids(sources, targets)) == NO_NEGATIVE).all()


def test_blocks_give_what_a_plain_search_does(monkeypatch):
    monkeypatch.setattr(embedder, "_COSINES_AT_ONCE", 300)
    sources, targets = torch.randn(2, 40, 5)
    texts = np.random.default_rng(0).integers(50, size=(40, 2))
    related = torch.tensor([[bool({*one} & {*other}) for other in texts] for one in texts])
    cosines = (sources @ targets.T).masked_fill(related, -torch.inf)
    assert torch.equal(
        hardest_negatives(sources, targets, texts), torch.stack([cosines.argmax(0), cosines.argmax(1)], 1)
    )
