import pytest
import torch
import yaml
from lightning.pytorch.callbacks import ModelCheckpoint

import lit_seq
from lit_seq import RunFolder, UserError
from lit_seq.training.run_folder import MetricsFile
from tests import toys
from tests.runs import harness
from tests.runs.harness import fit, toy_language


def _steps(folder):
    return {file.stem: harness.read(file)["global_step"] for file in folder.glob("*.ckpt")}


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"monitor": "val_loss"}, {"best": 2, "last": 5}),
        ({"monitor": "accuracy"}, {"best": 1, "last": 5}),
        ({"monitor": "val_loss", "keep": 2}, {"best": 2, "step-2": 2, "step-4": 4, "last": 5}),
    ],
)
def test_the_best_are_kept_across_a_stop_and_the_last_is_the_latest(settings, steps, tmp_path, monkeypatch):
    def scores(task):
        return dict.fromkeys(task.scores, [9, 1, torch.nan, 2, 3][task.global_step - 1])

    monkeypatch.setattr(lit_seq.LanguageModel, "finish_evaluation", scores)

    def run(*callbacks):
        folder = RunFolder(tmp_path, **settings)
        trainer = toys.trainer(max_steps=5, callbacks=[folder, *callbacks])
        trainer.fit(*toy_language(), ckpt_path=folder.last)

    with pytest.raises(SystemExit):
        run(harness.signal_at(3))
    run()
    assert _steps(tmp_path) == steps


def test_last_is_written_periodically_and_at_the_end_without_any_validation(tmp_path):
    seen = []
    callbacks = [RunFolder(tmp_path, save_every=0), harness.At(3, lambda *_: seen.append(_steps(tmp_path)))]
    toys.trainer(max_steps=4, limit_val_batches=0, callbacks=callbacks).fit(*toy_language())
    assert [*seen, _steps(tmp_path)] == [{"last": 2}, {"last": 4}]


def test_a_signal_saves_in_the_run_folder_beside_another_saver(tmp_path):
    callbacks = [ModelCheckpoint(tmp_path / "other"), RunFolder(tmp_path), harness.signal_at(2)]
    with pytest.raises(SystemExit):
        toys.trainer(max_steps=99, callbacks=callbacks).fit(*toy_language())
    assert _steps(tmp_path) == {"last": 2}


def test_a_run_or_a_users_config_is_not_overwritten(tmp_path):
    model = fit(tmp_path / "run", toy_language, max_steps=1)
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["model"] == model.describe()
    with pytest.raises(UserError, match="already holds a run"):
        fit(tmp_path / "run", toy_language, resume=False, max_steps=1)
    with pytest.raises(UserError, match="already holds a run"):
        toys.trainer(max_steps=1, callbacks=[model.trainer.checkpoint_callback]).fit(*toy_language())
    (tmp_path / "config.yaml").write_text("# mine\n")
    with pytest.raises(UserError, match=r"would overwrite .*config.yaml"):
        fit(tmp_path, toy_language, max_steps=1)


def test_a_run_that_failed_before_any_checkpoint_can_be_started_again(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path, toy_language, harness.At(2, lambda *_: 1 / 0), max_steps=99)
    fit(tmp_path, toy_language, resume=False, max_steps=2)
    assert [row["step"] for row in harness.rows(tmp_path)] == ["1", "2"]


def test_the_average_is_what_is_validated_saved_left_and_tested(tmp_path, recwarn):
    model, data = toys.language_model(), toys.text_data(test=toys.lines(7, seed=1), test_batch_size=16)
    trainer = toys.trainer(max_epochs=1, callbacks=[RunFolder(tmp_path), lit_seq.MovingAverage()])
    trainer.fit(model, data)
    harness.assert_same_weights(model, lit_seq.load(tmp_path))
    raw = harness.read(tmp_path / "last.ckpt")["current_model_state"]
    assert not any(torch.equal(raw[name], weights) for name, weights in model.named_parameters())
    recwarn.clear()
    for tester in (trainer, toys.trainer()):
        (scores,) = tester.test(model, data, ckpt_path="best" if tester is trainer else tmp_path / "best.ckpt")
        assert scores["test_loss"] == pytest.approx(float(harness.rows(tmp_path)[-1]["val_loss"]))
    assert not [warning for warning in recwarn if "callback" in str(warning.message)]
    with pytest.raises(UserError, match="averages its weights"):
        fit(tmp_path, lambda: (toys.language_model(), data), max_epochs=2)


def test_metrics_lose_a_torn_line_and_gain_columns(tmp_path):
    (file := tmp_path / "metrics.csv").write_text("step,loss\n1,3.0\n2,2.0\n3,1.0\n2")
    metrics = MetricsFile(file, last_step=2)
    metrics.add(3, {"loss": 1.5})
    metrics.add(3, {"bleu": 7})
    metrics.add(4, {"loss": 0.5})
    assert file.read_text() == "step,loss,bleu\n1,3.0,\n2,2.0,\n3,1.5,7\n4,0.5,\n"


@pytest.mark.parametrize("score", ["bleu", "chrf", "retrieval", "pearson", "spearman", "tag_accuracy", "perplexity"])
def test_the_best_checkpoint_has_the_highest_score_or_the_lowest_perplexity(score, tmp_path, monkeypatch):
    monkeypatch.setattr(lit_seq.Translator, "scores", ("loss", score))
    monkeypatch.setattr(lit_seq.Translator, "finish_evaluation", lambda task: {"loss": 1, score: task.global_step})
    monkeypatch.setattr(lit_seq.Translator, "samples", lambda _: [])
    trainer = toys.trainer(max_steps=2, val_check_interval=1, callbacks=[RunFolder(tmp_path, score)])
    trainer.fit(*harness.toy_translation())
    assert _steps(tmp_path)["best"] == (1 if score == "perplexity" else 2)
