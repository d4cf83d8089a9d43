"""Stopping and going on, under each kind of budget and with Lightning's own callbacks."""

import contextlib
import shutil
import signal

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import Logger

import lit_seq
from lit_seq import UserError
from tests import toys
from tests.runs import harness
from tests.runs.harness import fit, stop_at, toy_language, toy_translation


@pytest.mark.parametrize(
    "settings",
    [{"max_steps": 8}, {"max_epochs": 2, "limit_train_batches": 3}, {"max_epochs": 3, "accumulate_grad_batches": 2}],
    ids=["steps", "cut epochs", "epochs"],
)
def test_a_stop_at_every_step_changes_nothing(settings, tmp_path):
    settings = settings | {"log_every_n_steps": 2}
    whole = fit(tmp_path / "whole", toy_language, lit_seq.MovingAverage(), **settings)
    for step in range(1, whole.trainer.global_step):
        stop_at(step, tmp_path / "broken", toy_language, lit_seq.MovingAverage(), **settings)
        assert harness.read(tmp_path / "broken/last.ckpt")["global_step"] == step
    harness.assert_same_weights(fit(tmp_path / "broken", toy_language, lit_seq.MovingAverage(), **settings), whole)
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_killed_run_drops_the_rows_after_its_checkpoint_and_ends_the_same(ranks, tmp_path):
    settings = {"max_steps": 9, "val_check_interval": 3, "log_every_n_steps": 1}
    harness.on_ranks(ranks, lambda: fit(tmp_path / "whole", toy_language, **settings) and None)
    kill = harness.signal_at(6, signal.SIGKILL, rank=ranks - 1)

    def until_killed():
        with pytest.raises(RuntimeError):  # the rank that is left must not hang
            fit(tmp_path / "broken", toy_language, kill, **settings)

    assert harness.on_ranks(ranks, until_killed)[-1].code == -signal.SIGKILL
    assert harness.read(tmp_path / "broken/last.ckpt")["global_step"] == 3
    assert harness.rows(tmp_path / "broken")[-1]["step"] == "5"
    harness.on_ranks(ranks, lambda: fit(tmp_path / "broken", toy_language, **settings) and None)
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")


class _SaveEachBatch(Callback):
    def __init__(self, folder):
        self.folder = folder

    def on_train_batch_end(self, trainer, task, outputs, batch, index):
        trainer.save_checkpoint(self.folder / f"batch-{trainer.current_epoch}-{index}.ckpt")


@pytest.mark.parametrize("make", [toy_language, lambda: (toys.translator(), toys.pair_data(20))], ids=["lm", "pairs"])
def test_a_stock_trainer_resumes_exactly_from_anywhere_even_inside_a_step(make, tmp_path):
    def run(*callbacks, start=None):
        torch.manual_seed(0 if start is None else 1)  # the checkpoint has the run's seed
        model, data = make()
        saver = ModelCheckpoint(tmp_path, save_top_k=0 if start else -1)
        trainer = toys.trainer(
            max_epochs=2, accumulate_grad_batches=2, limit_val_batches=0, callbacks=[saver, *callbacks]
        )
        trainer.fit(model, data, ckpt_path=start)
        return model

    whole = run(_SaveEachBatch(tmp_path))
    assert len(list(tmp_path.glob("epoch=*"))) == 2
    for file in [*tmp_path.glob("batch-0-*"), *tmp_path.glob("epoch=0*")]:
        harness.assert_same_weights(run(start=file), whole)


@pytest.mark.filterwarnings("error:.*not resumable")
def test_a_stock_trainer_saves_on_a_signal_and_its_logger_counts_on(tmp_path):
    steps = []

    class Recorder(Logger):
        name = version = "recorder"

        def log_hyperparams(self, settings):
            assert settings["class_path"] == "lit_seq.LanguageModel"

        def log_metrics(self, metrics, step=None):
            if "train_loss" in metrics:
                steps.append(step)

    def run(*callbacks, start=None):
        settings = {"max_steps": 8, "val_check_interval": 2, "logger": Recorder(), "log_every_n_steps": 1}
        toys.trainer(callbacks=[ModelCheckpoint(tmp_path), *callbacks], **settings).fit(
            *toy_language(), ckpt_path=start
        )

    with pytest.raises(SystemExit):
        run(harness.signal_at(2))
    run(start=tmp_path / "last.ckpt")
    assert steps == list(range(8))


def _stopper(patience):
    return EarlyStopping("val_loss", min_delta=100, patience=patience)  # only the first score counts as better


def test_early_stopping_counts_validations_across_a_stop(tmp_path):
    stop_at(5, tmp_path, toy_language, _stopper(3), max_steps=20)
    fit(tmp_path, toy_language, _stopper(3), max_steps=20)
    assert harness.validated_steps(tmp_path) == [2, 4, 6, 8]
    fit(tmp_path, toy_language, _stopper(3), max_steps=20)
    assert harness.validated_steps(tmp_path) == [2, 4, 6, 8]
    fit(tmp_path, toy_language, _stopper(4), max_steps=20)
    assert harness.validated_steps(tmp_path) == [2, 4, 6, 8, 10]


def test_a_finished_run_says_so_and_goes_on_under_a_larger_budget(tmp_path, capsys):
    fit(tmp_path, toy_language, max_steps=4)
    before = (tmp_path / "last.ckpt").read_bytes()
    fit(tmp_path, toy_language, max_steps=2)
    assert "Nothing ran: the run is at step 4" in capsys.readouterr().err
    assert (tmp_path / "last.ckpt").read_bytes() == before
    assert fit(tmp_path, toy_language, max_steps=6).trainer.global_step == 6


@pytest.fixture(scope="module")
def _stopped(tmp_path_factory):
    stop_at(3, folder := tmp_path_factory.mktemp("stopped"), toy_language, max_steps=6)
    return folder


@pytest.fixture
def stopped(_stopped, tmp_path):
    return shutil.copytree(_stopped, tmp_path / "moved")


def _lines():
    return lit_seq.LinesDataModule(toys.lines(28), toys.lines(7, seed=1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: (toys.language_model(8), toys.text_data(28)), "model.network.dim was 16 and is now 8"),
        (lambda: (toys.language_model(), toys.text_data(29)), "data.train was text with hash"),
        (lambda: (toys.language_model(), toys.text_data(28, seed=5)), "data.seed was 0 and is now 5"),
        (lambda: (toys.language_model(), _lines()), "BPTTDataModule is now LinesDataModule"),
    ],
)
def test_what_a_run_cannot_take_up_is_refused_by_name(stopped, make, message):
    with pytest.raises(UserError, match=message):
        fit(stopped, make, max_steps=6)


def test_a_new_rate_is_applied_and_reported(stopped, capsys):
    def make():
        model, data = toy_language()
        arguments = model.describe()["init_args"]
        arguments["optimizer"]["init_args"]["lr"] = 1e-9
        return lit_seq.LanguageModel(**arguments), data

    before = lit_seq.load(stopped / "last.ckpt")
    torch.testing.assert_close(fit(stopped, make, max_steps=6).state_dict(), before.state_dict())
    assert "model.optimizer.lr was" in capsys.readouterr().err


def test_a_run_goes_on_over_other_ranks_and_says_what_is_not_exact(stopped):
    def on_two():
        with (
            pytest.warns(match="number of ranks was 1 and is now 2")
            if harness.rank() == 0
            else contextlib.nullcontext()
        ):
            stop_at(5, stopped, toy_language, max_steps=8)

    harness.on_ranks(2, on_two)
    with pytest.warns(match="number of ranks was 2 and is now 1"):
        fit(stopped, toy_language, max_steps=8)
    assert harness.validated_steps(stopped) == list(range(1, 9))


def test_a_translator_may_trade_accumulation_for_ranks_halfway(tmp_path):
    settings = {"max_steps": 5, "precision": "64-true", "limit_val_batches": 0}
    whole = fit(tmp_path / "whole", toy_translation, accumulate_grad_batches=2, **settings)
    stop_at(1, tmp_path / "moved", toy_translation, accumulate_grad_batches=2, **settings)
    weights, _ = harness.on_ranks(2, lambda: fit(tmp_path / "moved", toy_translation, **settings).state_dict())
    torch.testing.assert_close(weights, whole.state_dict(), rtol=1e-6, atol=1e-7)


def test_ranks_that_see_different_run_folders_stop(stopped, tmp_path):
    def run():
        with pytest.raises(UserError, match=r"different steps \(0 and 3\)"):
            fit([stopped, tmp_path / "local"][harness.rank()], toy_language, max_steps=6)

    assert harness.on_ranks(2, run) == [None, None]
