import copy
import math
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from sacrebleu.metrics import CHRF

import lit_seq
from lit_seq import UserError
from lit_seq.decoding.mbr import pairwise_chrf, rank_by_risk
from tests import toys

LINES = toys.lines(6, seed=3, longest=4)


@pytest.fixture(scope="module")
def unsure():
    """A translator with dropout that has learned little."""
    torch.manual_seed(0)
    model = toys.translator()
    toys.trainer(max_steps=15, limit_val_batches=0).fit(model, toys.pair_data(1500, batch_tokens=400))
    return model


def lengths(lines):
    return [len(line.split()) for line in lines]


@pytest.mark.parametrize("how", [{}, {"sample": True}, {"mbr": 4}])
def test_lengths_are_bounded_absolutely_or_by_the_source(copy_model, how):
    assert lengths(copy_model.translate(LINES, min_length=7, max_length=7, **how)) == [7] * 6
    assert lengths(copy_model.translate(LINES, min_ratio=2, max_ratio=2, **how)) == [2 * n for n in lengths(LINES)]


@pytest.mark.parametrize("size", [1, 2])
def test_no_run_of_tokens_repeats(copy_model, size):
    words = copy_model.translate(["ant ant ant ant ant"], no_repeat=size, min_length=5)[0].split()
    runs = [tuple(words[at : at + size]) for at in range(len(words) - size + 1)]
    assert len(words) >= 5 and len(set(runs)) == len(runs)


@pytest.mark.parametrize("how", [{}, {"sample": True}, {"no_repeat": 1}])
def test_a_prefix_is_forced_and_counts_in_the_score(copy_model, how):
    sources, prefixes = ["ant bee cat", "dog eel"], ["HEN HEN", ""]
    found = copy_model.search(sources, prefix=prefixes, **how)
    assert found[0]["text"].startswith("HEN HEN")
    forced = copy_model.score(sources, [each["text"] for each in found])
    assert [each["log_prob"] for each in found] == pytest.approx([each["log_prob"] for each in forced], abs=1e-4)


def test_samples_follow_the_models_probabilities_and_a_seed_fixes_a_line_in_any_batch(unsure):
    (found,) = unsure.search(["ant"], sample=True, nbest=2000, max_length=1, seed=0)
    texts = Counter(each["text"] for each in found["nbest"])
    first = np.exp([score["token_log_probs"][0] for score in unsure.score(["ant"] * len(texts), list(texts))])
    assert [count / 2000 for count in texts.values()] == pytest.approx(first / first.sum(), abs=0.04)
    drawn = unsure.translate(LINES, sample=True, seed=1)
    assert (
        drawn
        == unsure.translate(LINES, sample=True, seed=1, batch_size=1)
        != unsure.translate(LINES, sample=True, seed=2)
    )
    assert unsure.translate(LINES, sample=True, top_k=1) == unsure.translate(LINES, beam=1)


def test_pairwise_chrf_is_sacrebleus_and_the_consensus_wins():
    lines = ["the cat sat", "the cat sat on the cat", "a dog", "ab", "", "猫"]
    expected = [[CHRF().sentence_score(line, [other]).score for other in lines] for line in lines]
    np.testing.assert_allclose(pairwise_chrf(lines), expected, atol=1e-4)
    assert rank_by_risk(["a dog", "the cat sat", "a dog"], ["the cat sits", "the cat sat on it", "a dog"]) == [1, 0]


def test_an_ensemble_scores_by_its_members_mean_probability(copy_model, unsure):
    assert lit_seq.Ensemble([copy_model] * 2).translate(LINES) == copy_model.translate(LINES)
    (found,) = lit_seq.Ensemble([copy_model, unsure]).search(["ant bee"])
    members = [model.score(["ant bee"], [found["text"]])[0]["token_log_probs"] for model in (copy_model, unsure)]
    assert found["log_prob"] == pytest.approx(np.log(np.exp(members).mean(0)).sum(), abs=1e-4)
    other = toys.translator()
    other.set_vocabulary(toys.pair_data(train=[("x", "y")]).vocabulary)
    with pytest.raises(UserError, match="different tokenizers"):
        lit_seq.Ensemble([copy_model, other])


def test_confidence_is_seeded_and_leaves_the_model_and_the_random_state_alone(unsure):
    model, state = copy.deepcopy(unsure).train(), torch.get_rng_state()
    found = model.search([*LINES, ""], confidence=True)
    assert all(layer.training for layer in model.modules()) and torch.equal(state, torch.get_rng_state())
    assert found[2]["confidence"] == model.search(LINES[2:3], confidence=True)[0]["confidence"]
    assert found[2]["confidence"] != model.search(LINES[2:3], confidence=True, seed=1)[0]["confidence"]
    scores = model.score(LINES, [each["text"] for each in found[:-1]], confidence=True)
    for each, score in zip(found, scores, strict=False):
        assert 0 < each["confidence"] < 1 and each["variance"] > 0
        assert [word["text"] for word in each["words"]] == each["text"].split()
        assert (score["confidence"], score["words"]) == (each["confidence"], each["words"])


def test_without_dropout_it_says_so_and_a_wrong_word_is_doubted(copy_model):
    with pytest.warns(UserWarning, match="without dropout"):
        (score,) = copy_model.score(["ant bee cat"], ["ANT BEE HEN"], confidence=True)
    assert score["variance"] == 0
    assert [word["confidence"] > 0.5 for word in score["words"]] == [True, True, False]
    assert score["words"][2]["confidence"] == pytest.approx(math.exp(score["token_log_probs"][2]), abs=1e-5)


def test_translations_with_confidence_are_strings_that_a_notebook_shades(unsure):
    shaded = unsure.translate(LINES, confidence=True)
    assert shaded == unsure.translate(LINES) == pickle.loads(pickle.dumps(shaded))
    assert "<mark" in shaded._repr_html_() and 0 < shaded[0].confidence < 1


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"top_k": 3}, "Add sample"),
        ({"min_length": 3, "max_length": 2}, "min_length"),
        ({"prefix": ["a"]}, "1 prefixes"),
    ],
)
def test_options_that_cannot_be_followed_are_refused(copy_model, options, named):
    with pytest.raises(UserError, match=named):
        copy_model.translate(LINES, **options)
