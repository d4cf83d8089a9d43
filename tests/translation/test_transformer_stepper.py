"""The stepper that copies no cache gives what the plain one does."""

import pytest
import torch

import lit_seq
from lit_seq.translation import transformer_stepper
from lit_seq.translation.transformer_stepper import TransformerStepper
from tests import toys

LINES = toys.lines(60, seed=3)


@pytest.fixture(scope="module", params=["rotary", "sinusoidal"])
def unsure(request, _private_cache):
    torch.manual_seed(0)
    model = toys.translator(positions=request.param, decoder_layers=2)
    toys.trainer(max_steps=25, limit_val_batches=0).fit(model, toys.pair_data(200))
    return model.double()


@pytest.mark.parametrize(
    "options",
    [{"beam": 1}, {"beam": 4, "nbest": 4}, {"beam": 3, "no_repeat": 2}, {"sample": True, "nbest": 3, "seed": 0}],
    ids=str,
)
def test_it_finds_what_the_plain_stepper_does(unsure, options, monkeypatch):
    joins, join = [], TransformerStepper.join
    monkeypatch.setattr(TransformerStepper, "join", lambda *steppers: joins.append(1) or join(*steppers))
    monkeypatch.setattr("lit_seq.decoding.beam._STRAGGLERS", 0.8)
    monkeypatch.setattr("lit_seq.translation.ensemble.SEARCH_TOKENS", 40 * (lit_seq.Search(**options).width + 3))

    def found():
        lines = [each for best in unsure.search(LINES, **options) for each in best.get("nbest", [best])]
        return [each["text"] for each in lines], [each["log_prob"] for each in lines]

    texts, log_probs = found()
    assert joins or "sample" in options
    monkeypatch.setattr(transformer_stepper, "_WIDEST", 0)
    assert found() == (texts, pytest.approx(log_probs, abs=1e-5))


def test_a_subclass_that_decodes_in_its_own_way_gets_the_plain_stepper():
    class Own(lit_seq.Transformer):
        def decode(self, y, *others):
            return super().decode(-y, *others)

    assert TransformerStepper.suits(toys.transformer(), 5) and not TransformerStepper.suits(Own(), 5)
