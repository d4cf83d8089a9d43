import functools
import statistics

import numpy as np
import pytest
import sacrebleu
import torch

import lit_seq
from lit_seq.scoring.confidence import expected_chrf, fit_calibration
from tests import toys
from tests.runs import harness

VALID = toys.pairs(40, seed=1)
SOURCES = [source for source, _ in VALID]


def make(valid=40):
    return toys.translator(), toys.pair_data(200, valid=VALID[:valid], batch_tokens=200)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run whose best checkpoint is its first, and not its last."""
    folder = tmp_path_factory.mktemp("run")

    def spoil(trainer, task):
        for weight in task.network.parameters():
            weight.data.normal_()

    harness.fit(folder, make, harness.At(21, spoil), max_steps=21, val_check_interval=20)
    assert harness.read(folder / "best.ckpt")["global_step"] == 20
    return folder


def test_the_regression_finds_a_trend_and_does_not_extrapolate():
    features = np.random.default_rng(0).random((1000, 3))
    calibration = fit_calibration([(line, 20 + 60 * line[0] - 10 * line[2]) for line in features], beam=1)
    assert expected_chrf(calibration, [0.5, 0.3, 1]) == pytest.approx(40, abs=0.5)
    assert expected_chrf(calibration, [9, 0, 0]) == pytest.approx(80, abs=0.5)


@pytest.mark.filterwarnings("ignore:An exported model has no dropout")
def test_each_checkpoint_and_its_export_expect_the_chrf_of_their_own_weights(folder, tmp_path):
    means = []
    for path in (folder / "last.ckpt", folder):
        found = lit_seq.load(path).search(SOURCES, beam=1, expected_chrf=True)
        real = [sacrebleu.sentence_chrf(line["text"], pair[1:]).score for line, pair in zip(found, VALID, strict=True)]
        means.append(statistics.fmean(line["expected_chrf"] for line in found))
        assert means[-1] == pytest.approx(statistics.fmean(real), abs=1)
    assert means[0] + 5 < means[1]
    export = lit_seq.load(lit_seq.export(folder, tmp_path / "export"))
    assert export.translate(["dog"], memory=[("dog", "Hund")]) == ["Hund"]
    exported = export.search(SOURCES, confidence=True)
    assert statistics.fmean(line["expected_chrf"] for line in exported) == pytest.approx(means[1], abs=15)


def test_confidence_brings_it_and_the_memory_has_100(folder):
    model = lit_seq.load(folder)
    assert "expected_chrf" not in model.search(["cat"])[0]
    own, kept = model.search(["cat", "dog"], confidence=True, nbest=2, memory=[("dog", "Hund")])
    assert all(0 <= line["expected_chrf"] < 100 for line in (own, *own["nbest"]))
    assert (kept["expected_chrf"], kept["confidence"], kept["text"]) == (100, 1, "Hund")
    assert lit_seq.Ensemble([model, model]).translate(["dog"], memory=[("dog", "Hund")]) == ["Hund"]


def test_it_does_not_outlast_a_step_of_training(folder):
    model = lit_seq.load(folder)
    toys.trainer(max_steps=1, limit_val_batches=0).fit(model, make()[1])
    assert model.vocabulary.calibration is None
    with pytest.raises(lit_seq.UserError, match="not calibrated"):
        model.search([], expected_chrf=True)


def test_ranks_calibrate_each_direction_on_all_its_lines():
    def fit():
        torch.manual_seed(0)
        model = toys.translator()
        harness.trainer(max_steps=1).fit(model, toys.pair_data(valid=VALID[:12], both_ways=True))
        return model.vocabulary.calibration

    first, second = harness.on_ranks(2, fit)  # neither has enough lines by itself
    assert first == second and len(first) == 2


def test_a_resumed_run_has_the_calibration_of_an_unbroken_one(tmp_path):
    settings = {"max_steps": 4, "val_check_interval": 2}
    small = functools.partial(make, 10)
    harness.fit(tmp_path / "whole", small, **settings)
    harness.stop_at(2, tmp_path / "broken", small, **settings)
    assert harness.fit(tmp_path / "broken", small, **settings).vocabulary.calibration
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")


def test_averaged_weights_keep_it_and_a_mean_of_models_has_none(folder, tmp_path):
    model = harness.fit(tmp_path, make, lit_seq.MovingAverage(), max_steps=2, val_check_interval=2)
    assert lit_seq.load(tmp_path).vocabulary.calibration == model.vocabulary.calibration is not None
    mean = lit_seq.average([folder / "best.ckpt", folder / "last.ckpt"], tmp_path / "mean.ckpt")
    assert lit_seq.load(mean).vocabulary.calibration is lit_seq.Ensemble([model, model]).vocabulary.calibration is None
