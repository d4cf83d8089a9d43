import pytest
import torch

from lit_seq import UserError
from lit_seq.decoding.sampling import Sampler, sample_lines
from tests.decoding.test_beam import RandomStepper, constraints, forced

LOG_PROBS = torch.tensor([[0.1, 0.4, 0.0, 0.3, 0.2]]).log()


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [1, 4, 0, 3, 2]),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-40}, [0, 1, 0, 0, 0]),
        ({"temperature": 0.5}, [1, 16, 0, 9, 4]),
        ({"temperature": 1e300}, [1, 1, 0, 1, 1]),
        ({"top_k": 2}, [0, 4, 0, 3, 0]),
        ({"top_k": 99}, [1, 4, 0, 3, 2]),
        ({"top_p": 0.01}, [0, 1, 0, 0, 0]),
        ({"top_p": 1e-300}, [0, 1, 0, 0, 0]),
        ({"top_p": 0.75}, [0, 4, 0, 3, 2]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3, 0]),
    ],
)
def test_the_distribution_follows_the_settings(settings, weights):
    expected = [weight / sum(weights) for weight in weights]
    assert Sampler(**settings).probabilities(LOG_PROBS)[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_draws_follow_the_distribution():
    shares = Sampler(seed=0)(LOG_PROBS.expand(10_000, -1)).bincount() / 10_000
    assert shares.tolist() == pytest.approx([0.1, 0.4, 0.0, 0.3, 0.2], abs=0.02)


def test_a_seed_repeats_the_draws_and_leaves_the_global_generator_alone():
    before, rows = torch.get_rng_state(), LOG_PROBS.expand(50, -1)
    assert Sampler(seed=-1)(rows).equal(Sampler(seed=-1)(rows))
    assert not Sampler(seed=1)(rows).equal(Sampler(seed=2)(rows))
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize("setting", [{"temperature": -1}, {"top_k": 0}, {"top_p": 0}, {"top_p": float("nan")}])
def test_an_impossible_setting_is_refused_by_name(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        Sampler(**setting)


def test_top_p_takes_no_token_beyond_those_that_just_reach_it():
    assert sorted(Sampler(top_p=0.5).probabilities(torch.full((1, 4), 0.25).log())[0].tolist()) == [0, 0, 0.5, 0.5]


def test_drawn_lines_have_their_forced_scores():
    (lines,) = sample_lines(RandomStepper([0], 4), constraints([6], 4), Sampler(), [0], 20)
    assert len(lines) == 20 and len({len(line.ids) for line in lines}) > 1
    assert [line.log_prob for line in lines] == pytest.approx([forced(0, line.ids, 4) for line in lines])
