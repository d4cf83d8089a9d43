import time

import pytest
from lightning import Callback

import lit_seq
from lit_seq import UserError
from lit_seq.training import budget
from tests import toys
from tests.runs import harness
from tests.runs.harness import fit, toy_language


class _Clock(Callback):
    """Makes each batch take `seconds`, and nothing else take any time."""

    def __init__(self, monkeypatch, seconds=1.0):
        self.now, self.seconds = 0.0, seconds
        monkeypatch.setattr(time, "monotonic", lambda: self.now)

    def on_before_backward(self, *_):
        self.now += self.seconds


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"max_steps": 20}, [2, 4, 6, 8, 10, 12, 14, 16, 18, 20]),
        ({"max_epochs": 2}, [4, 8]),
        ({"max_epochs": 5, "max_steps": 6}, [4, 6]),
        ({"max_epochs": 3, "check_val_every_n_epoch": 2}, [8, 12]),
        ({"max_epochs": 1, "val_check_interval": 0.5}, [2, 4]),
        ({"max_steps": 13, "val_check_interval": 6}, [6, 12, 13]),
        ({"max_steps": 7, "val_check_interval": "00:00:00:03"}, [3, 6, 7]),
        ({"max_time": "00:00:00:05", "accumulate_grad_batches": 2}, [3]),
    ],
)
def test_when_a_run_validates(settings, steps, tmp_path, monkeypatch):
    fit(tmp_path, toy_language, _Clock(monkeypatch), limit_train_batches=4, **settings)
    assert harness.validated_steps(tmp_path) == steps
    assert harness.read(tmp_path / "last.ckpt")["global_step"] == steps[-1]


def test_the_rate_follows_steps_and_epochs_alike_and_falls_with_time(tmp_path, monkeypatch):
    def rates(name, **settings):
        fit(tmp_path / name, toy_language, _Clock(monkeypatch), limit_train_batches=4, log_every_n_steps=1, **settings)
        return [float(row["lr"]) for row in harness.rows(tmp_path / name)]

    optimizer, schedule = (model := toys.language_model()).optimizer, model.schedule
    expected = [optimizer.lr * schedule.factor((step + 0.5) / 8, step + 1) for step in range(8)]
    assert rates("steps", max_steps=8) == rates("epochs", max_epochs=2) == pytest.approx(expected)
    first, *later = rates("time", max_time="00:00:00:08")
    assert first > 0 and later == pytest.approx(expected[1:])


def test_a_time_budget_counts_the_time_of_earlier_starts(tmp_path, monkeypatch):
    harness.stop_at(4, tmp_path, toy_language, _Clock(monkeypatch), max_steps=99)
    for _ in range(2):
        model = fit(tmp_path, toy_language, _Clock(monkeypatch), max_time="00:00:00:07")
        assert model.trainer.global_step == 7


def test_ranks_whose_clocks_differ_validate_and_stop_together(tmp_path, monkeypatch):
    def run():
        clock = _Clock(monkeypatch, seconds=1 + harness.rank())
        fit(tmp_path, toy_language, clock, max_time="00:00:00:10", val_check_interval="00:00:00:04")

    assert harness.on_ranks(2, run) == [None, None]
    assert harness.validated_steps(tmp_path) == [2, 4, 5]


def test_a_run_without_a_budget_makes_the_schedules_passes(monkeypatch):
    monkeypatch.setattr(budget, "_MIN_DEFAULT_STEPS", 1)
    trainer = toys.trainer(limit_val_batches=0)
    trainer.fit(lit_seq.LanguageModel(lit_seq.LSTM(8), schedule=lit_seq.Linear(passes=2)), toys.text_data(28))
    assert trainer.global_step == 2 * trainer.num_training_batches


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_steps": 0}, "budget is zero"),
        ({"max_time": "00:00:00:00"}, "budget is zero"),
        ({"accumulate_grad_batches": 0}, "accumulate_grad_batches must be above 0"),
        ({"val_check_interval": 0}, "val_check_interval must be above 0"),
        ({"check_val_every_n_epoch": 0}, "check_val_every_n_epoch must be above 0"),
        ({"limit_train_batches": 0}, "limit_train_batches must be above 0"),
        ({"gradient_clip_val": -1}, "gradient_clip_val must be at least 0"),
        ({"val_check_interval": 99, "check_val_every_n_epoch": 2}, "either val_check_interval"),
        ({"callbacks": [lit_seq.RunFolder("unused", "val_bleu")]}, "monitor must be one of val_loss"),
    ],
)
def test_a_trainer_that_cannot_work_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        toys.trainer(**settings).fit(*toy_language())


def test_slow_validations_do_not_eat_a_time_budget(tmp_path, monkeypatch):
    clock = _Clock(monkeypatch)
    clock.on_validation_batch_end = lambda *_, **__: setattr(clock, "now", clock.now + 2)
    fit(tmp_path, toy_language, clock, max_time={"seconds": 100})
    assert harness.validated_steps(tmp_path) == [20, 68, 96]


def test_a_first_validation_that_is_slower_than_expected_leaves_time_for_the_last_steps(tmp_path, monkeypatch):
    clock = _Clock(monkeypatch)
    clock.on_validation_batch_end = lambda *_, **__: setattr(clock, "now", clock.now + 5)
    model = fit(tmp_path, toy_language, clock, max_time={"seconds": 23})
    assert harness.validated_steps(tmp_path) == [23] == [model.trainer.global_step]


def test_a_translator_waits_longer_for_its_first_validation_since_it_decodes(tmp_path, monkeypatch):
    model = fit(tmp_path, harness.toy_translation, _Clock(monkeypatch), max_time={"seconds": 100})
    assert sum(model.trainer.num_val_batches) == 1 and harness.validated_steps(tmp_path)[0] == 60
