"""The private names of Lightning's that we use. Assigning to one that Lightning has renamed would fail in silence."""

import inspect
import operator
import re
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, Timer, WeightAveraging
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

import lit_seq
from lit_seq.training import loop
from lit_seq.training.interruptions import ForkLauncher
from lit_seq.training.trainer_settings import ScriptLauncher
from tests import toys
from tests.runs import harness


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        ("_signal_connector.register_signal_handlers", "_sigterm_notifier_fn"),
        ("fit_loop.epoch_loop.advance", "_broadcast_sigterm_tensor"),
        ("fit_loop.epoch_loop._should_check_val_fx", "_last_val_time"),
        ("fit_loop.epoch_loop._should_check_val_fx", "val_check_batch"),
        ("_logger_connector.log_metrics", "_batches_that_stepped"),
    ],
)
def test_lightning_reads_what_we_assign_in_its_loop(owner, name):
    assert f".{name}" in inspect.getsource(operator.attrgetter(owner)(toys.trainer()))


def test_lightning_reads_what_we_assign_in_its_callbacks():
    assert "self._interval" in inspect.getsource(Timer.on_train_batch_end)
    assert {"_average_model", "_latest_update_step"} <= vars(WeightAveraging()).keys()


def test_the_times_of_a_trainer():
    timed = toys.trainer(max_time="00:00:01:30", val_check_interval="00:00:00:07")
    assert (loop.max_time_seconds(timed), loop.seconds_between_validations(timed)) == (90, 7)
    assert (loop.max_time_seconds(toys.trainer()), loop.seconds_between_validations(toys.trainer())) == (None, None)


def test_the_attached_trainer_and_the_batches_begun():
    model, data = harness.toy_language()
    assert loop.attached_trainer(model) is None
    seen = []
    watch = LambdaCallback(on_before_backward=lambda trainer, *_: seen.append(loop.batches_started(trainer)))
    trainer = toys.trainer(max_steps=4, limit_train_batches=3, callbacks=[watch], enable_checkpointing=False)
    trainer.fit(model, data)
    assert seen == [1, 2, 3, 1] and loop.attached_trainer(model) is trainer


def test_loggers_count_optimizer_steps_in_a_resumed_run(tmp_path):
    settings = {"max_steps": 5, "log_every_n_steps": 1, "limit_val_batches": 0, "accumulate_grad_batches": 2}
    harness.stop_at(2, tmp_path, harness.toy_language, **settings)
    checkpoint = harness.read(tmp_path / "last.ckpt")
    checkpoint["loops"]["fit_loop"]["epoch_loop.state_dict"]["_batches_that_stepped"] = 99
    torch.save(checkpoint, tmp_path / "last.ckpt")
    harness.fit(tmp_path, harness.toy_language, logger=CSVLogger(tmp_path, "log", ""), **settings)
    assert [row["step"] for row in harness.rows(tmp_path / "log")] == ["2", "3", "4"]


def test_the_rate_finder_is_noticed(tmp_path):
    model, data = harness.toy_language()
    seen = []
    model.on_before_backward = lambda loss: seen.append(loop.is_tuning(model.trainer))
    trainer = toys.trainer(max_steps=1, default_root_dir=tmp_path, limit_val_batches=0)
    Tuner(trainer).lr_find(model, datamodule=data, num_training=2, update_attr=False)
    trainer.fit(model, data)
    assert seen == [True, True, False]


def test_the_launchers():
    def launcher(name):
        (strategy := toys.trainer(strategy=name, devices=2).strategy)._configure_launcher()
        return strategy.launcher

    forking, script = launcher("ddp_notebook"), launcher("ddp")
    assert isinstance(forking, ForkLauncher) and isinstance(script, ScriptLauncher)
    assert forking.is_interactive_compatible and forking.procs == script.procs == [] and callable(forking.kill)


def test_no_other_folder_reaches_into_lightning():
    private = re.compile(r"from lightning\S* import .*\b_\w|\b(trainer|strategy|launcher)\._|\._trainer\b|\bfit_loop\b")
    files = Path(lit_seq.__file__).parent.rglob("*.py")
    assert {file.parent.name for file in files if private.search(file.read_text())} == {"training"}
