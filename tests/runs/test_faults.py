"""Signals, full disks and diverging losses."""

import resource
import signal
import time

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision

import lit_seq
from lit_seq import RunError, UserError
from tests import toys
from tests.runs import harness
from tests.runs.harness import At, fit, toy_language


@pytest.mark.parametrize(("number", "rank"), [(signal.SIGTERM, 0), (signal.SIGINT, 0), (signal.SIGINT, 1)])
def test_a_signal_to_one_rank_saves_after_the_step_and_ends_all(number, rank, tmp_path):
    def run():
        fit(tmp_path, toy_language, harness.signal_at(2, number, rank), max_steps=99, accumulate_grad_batches=2)

    assert [stop.code for stop in harness.on_ranks(2, run)] == [128 + number] * 2
    assert harness.read(tmp_path / "last.ckpt")["global_step"] == 2


class _SignalInValidation(Callback):
    def on_validation_start(self, trainer, task):
        if trainer.global_rank == 1:
            signal.raise_signal(signal.SIGTERM)


def test_a_signal_before_the_first_step_ends_all_ranks_as_a_failure(tmp_path):
    def run():
        fit(tmp_path, toy_language, _SignalInValidation(), max_steps=99, num_sanity_val_steps=1)

    assert [stop.code for stop in harness.on_ranks(2, run)] == [143, 143]


def test_a_signal_in_the_last_step_is_not_lost(tmp_path):
    harness.stop_at(2, tmp_path, toy_language, max_steps=2)
    assert harness.validated_steps(tmp_path) == [1, 2]


def test_a_signal_ends_an_evaluation_and_the_handlers_are_given_back():
    before = signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
    model, data = toy_language()
    toys.trainer(max_steps=1).fit(model, data)

    class Signal(Callback):
        def on_validation_start(self, trainer, task):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"):
        toys.trainer(callbacks=[Signal()], enable_checkpointing=False).validate(model, data)
    assert (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)) == before


def test_a_second_ctrl_c_stops_at_once_but_its_echo_does_not(tmp_path, monkeypatch):
    def run(pause):
        def twice(*_):
            now = time.monotonic()
            monkeypatch.setattr(time, "monotonic", lambda: now)
            signal.raise_signal(signal.SIGINT)
            now += pause
            signal.raise_signal(signal.SIGINT)

        stop = harness.in_new_process(lambda: fit(tmp_path / str(pause), toy_language, At(2, twice), max_steps=99))
        return stop.code, (tmp_path / str(pause) / "last.ckpt").exists()

    assert run(0) == (130, True)
    assert run(5) == (1, False)


@pytest.mark.parametrize("stock", [False, True])
def test_a_full_disk_leaves_the_previous_checkpoint_whole(stock, tmp_path):
    def fill(*_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, resource.RLIM_INFINITY))

    def run():
        saver = (
            ModelCheckpoint(tmp_path, "last", enable_version_counter=False) if stock else lit_seq.RunFolder(tmp_path)
        )
        with pytest.raises(RunError, match=r"Cannot write .*ckpt: File too large"):
            toys.trainer(max_steps=9, callbacks=[saver, At(3, fill)]).fit(*toy_language())

    assert harness.in_new_process(run) is None
    assert harness.read(tmp_path / "last.ckpt")["global_step"] == 2
    assert not list(tmp_path.glob("*partial*"))


def _poison(trainer, task):
    next(task.parameters()).register_hook(lambda gradient: gradient * torch.nan)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_loss_that_is_not_finite_on_one_rank_stops_all_before_it_reaches_the_weights(ranks, tmp_path):
    def run():
        with pytest.raises(RunError, match=r"not finite at step 4.*Lower --model.optimizer.lr"):
            fit(tmp_path, toy_language, At(4, _poison, rank=ranks - 1), max_steps=9)

    assert harness.on_ranks(ranks, run) == [None] * ranks
    assert harness.read(tmp_path / "last.ckpt")["global_step"] == 3
    assert all(parameter.isfinite().all() for parameter in lit_seq.load(tmp_path / "last.ckpt").parameters())


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    class Spoil(Callback):
        def on_train_batch_end(self, trainer, task, *_):
            if trainer.global_step == 3:
                next(task.parameters()).data.fill_(torch.inf)

    with pytest.raises(RunError, match="not finite at step 3"):
        fit(tmp_path, toy_language, Spoil(), max_steps=3)
    assert harness.read(tmp_path / "last.ckpt")["global_step"] == 2


def test_float16_skips_an_overflow_but_stops_when_every_step_overflows(tmp_path):
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=2.0**-10))
    with pytest.raises(RunError, match=r"not finite at step 6.*bf16-mixed"):
        fit(tmp_path, harness.toy_translation, At(2, _poison), max_steps=99, plugins=[plugin])


def test_two_runs_cannot_write_to_one_folder(tmp_path):
    def second_run(*_):
        with pytest.raises(UserError, match="Another run is writing"):
            fit(tmp_path, toy_language, max_steps=2)

    fit(tmp_path, toy_language, intruder := At(2, second_run), max_steps=3)
    assert intruder.step is None
    assert harness.validated_steps(tmp_path) == [1, 2, 3]
