import pytest
import torch

import lit_seq
from lit_seq import SelfPacing
from tests import toys
from tests.runs import harness

# Three passes over a sentence of two tokens and one of a single token.
LOG_PROBS = torch.tensor([[[0.9, 0.2], [0.5, 1]], [[0.8, 0.6], [0.1, 1]], [[0.7, 0.4], [0.3, 1]]]).double().log()
MASK = torch.tensor([[True, True], [True, False]])
LOSSES = torch.tensor([[0.2, 1.0], [1.5, 0.0]]).double()


def loss_of(pacing):
    return (pacing.confidence_weights(LOG_PROBS, MASK) * pacing.shares(MASK) * LOSSES).sum().item() / 3


@pytest.mark.parametrize(
    ("variant", "weights", "loss"),
    [
        ("prob", [1.002786, 0.961733, 1.035482], 1.067184),
        ("logratio", [1.082527, 0.898057, 1.019416], 1.043203),
        ("paper", [4 * 0.508069 * 0.514621, 4 * 0.508069 * 0.485379, 2 * 0.491931], 1.036795),
    ],
)
def test_the_worked_example(variant, weights, loss):
    pacing = SelfPacing(variant, samples=3, exponent=2)
    assert pacing.confidence_weights(LOG_PROBS, MASK)[MASK].tolist() == pytest.approx(weights, abs=1e-5)
    assert loss_of(pacing) == pytest.approx(loss, abs=1e-6)


@pytest.mark.parametrize(
    ("level", "terms"), [("sentence", [0.714538, 0.714538, 0.794709]), ("token", [0.9801, 0.9216, 0.9216])]
)
def test_each_level_alone(level, terms):
    weights = SelfPacing(level=level, normalize=False).confidence_weights(LOG_PROBS, MASK)
    assert weights[MASK].tolist() == pytest.approx(terms, abs=1e-6)


def test_exponent_zero_is_the_plain_mean_over_sentences_or_tokens():
    assert loss_of(SelfPacing(exponent=0)) == pytest.approx(1.05)
    assert loss_of(SelfPacing(exponent=0, average="token")) == pytest.approx(0.9)


@pytest.mark.parametrize("variant", ["prob", "logratio", "paper"])
def test_identical_or_certain_passes_weigh_all_alike_and_padding_changes_nothing(variant):
    pacing = SelfPacing(variant)
    for same in (LOG_PROBS[:1].expand(3, -1, -1), torch.zeros_like(LOG_PROBS)):
        torch.testing.assert_close(pacing.confidence_weights(same, MASK), MASK.double())
    pad = torch.nn.functional.pad
    wider = pacing.confidence_weights(pad(LOG_PROBS, (0, 3), value=-9), pad(MASK, (0, 3)))
    torch.testing.assert_close(wider, pad(pacing.confidence_weights(LOG_PROBS, MASK), (0, 3)))


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_training_logs_the_weights_range_and_spread(precision):
    trainer = toys.trainer(max_steps=3, precision=precision, limit_val_batches=0)
    trainer.fit(lit_seq.SelfPacedTranslator(toys.transformer(dropout=0.3), pacing=SelfPacing()), toys.pair_data())
    logged = trainer.callback_metrics
    assert 0 < logged["weight_min"] < 1 < logged["weight_max"] < 3
    assert logged["weight_sd"] > 0


def test_it_serves_a_language_model():
    trainer = toys.trainer(max_steps=2, limit_val_batches=0)
    trainer.fit(lit_seq.LanguageModel(lit_seq.LSTM(8, dropout=0.5), add_ons=[SelfPacing()]), toys.text_data())
    assert trainer.callback_metrics["weight_sd"] > 0


def test_what_would_make_it_a_no_op_is_refused():
    with pytest.raises(lit_seq.UserError, match="dropout"):
        lit_seq.SelfPacedTranslator(toys.transformer(dropout=0.0), pacing=SelfPacing())
    with pytest.raises(lit_seq.UserError, match="samples"):
        SelfPacing(samples=1)


def passes_by_epoch(pacing, epochs, warmup=0):
    model, counts = lit_seq.Translator(toys.transformer(dropout_warmup=warmup), add_ons=[pacing]), [0] * epochs

    def count(*_):
        counts[model.current_epoch] += 1

    model.network.decoder.register_forward_hook(count)
    trainer = toys.trainer(max_epochs=epochs, limit_val_batches=0)
    trainer.fit(model, toys.pair_data(10, batch_tokens=100))
    return counts, trainer.callback_metrics["weight_sd"]


def test_the_training_pass_is_a_sample_once_it_has_the_full_dropout():
    assert passes_by_epoch(SelfPacing(samples=3), 2, warmup=1)[0] == [4, 3]
    assert passes_by_epoch(SelfPacing(samples=3, reuse=False), 1)[0] == [4]


def test_between_refreshes_the_weights_are_remembered():
    counts, spread = passes_by_epoch(SelfPacing(samples=3, refresh=2), 4)
    assert counts == [3, 1, 3, 1]
    assert spread > 0
    with pytest.raises(lit_seq.UserError, match="running text"):
        model = lit_seq.LanguageModel(lit_seq.LSTM(8), add_ons=[SelfPacing(refresh=2)])
        toys.trainer(max_steps=1).fit(model, toys.text_data())


def test_remembered_weights_resume_exactly_on_two_ranks(tmp_path):
    def make():
        return lit_seq.Translator(toys.transformer(), add_ons=[SelfPacing(refresh=2)]), toys.pair_data(40)

    def runs():
        settings = {"max_epochs": 3, "check_val_every_n_epoch": 3}
        harness.fit(tmp_path / "whole", make, **settings)
        for step in (1, 3):
            harness.stop_at(step, tmp_path / "broken", make, **settings)
        harness.fit(tmp_path / "broken", make, **settings)

    assert harness.on_ranks(2, runs) == [None, None]
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")
