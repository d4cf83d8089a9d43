"""Each private name of Lightning's that we use, on a plain module: these fail when Lightning changes one."""

import inspect
import re
import signal
from pathlib import Path

import pytest
import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

import lit_seq
from lit_seq.training import lightning_internals as internals
from tests import toys


class Plain(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.trained, self.validated = torch.nn.Parameter(torch.zeros(())), [], []

    def training_step(self, batch, index):
        self.trained.append((self.current_epoch, index))
        self.log("weight", self.weight.detach())
        return -self.weight

    def validation_step(self, batch, index):
        self.validated.append(self.global_step)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1.0)


def fit(*callbacks, change=lambda trainer: None, ckpt_path=None, **settings):
    trainer = toys.trainer(callbacks=list(callbacks), enable_checkpointing=False, **settings)
    change(trainer)
    trainer.fit(module := Plain(), iter_of(4), iter_of(1), ckpt_path=ckpt_path)
    return module


def iter_of(count):
    return torch.utils.data.DataLoader(range(count))


def after_batch(action):
    return LambdaCallback(on_train_batch_end=lambda trainer, *_: action(trainer))


def test_the_attached_trainer():
    assert internals.attached_trainer(Plain()) is None
    assert internals.attached_trainer(module := fit(max_steps=1)) is module.trainer


def test_our_handler_takes_the_place_of_lightnings():
    received = []
    module = fit(
        after_batch(lambda _: signal.raise_signal(signal.SIGTERM)),
        change=lambda trainer: internals.on_signal(trainer, lambda number, frame: received.append(number)),
        max_steps=2,
    )
    assert received == [signal.SIGTERM] * 2 and len(module.trained) == 2


def test_the_times_of_a_trainer():
    timed, plain = toys.trainer(max_time="00:00:01:30", val_check_interval="00:00:00:07"), toys.trainer()
    assert (internals.allowed_seconds(timed), internals.seconds_between_validations(timed)) == (90, 7)
    assert (internals.allowed_seconds(plain), internals.seconds_between_validations(plain)) == (None, None)


def test_the_broadcasts_of_each_step_are_skipped():
    loop = toys.trainer().fit_loop.epoch_loop
    assert "self._broadcast_sigterm_tensor()" in inspect.getsource(loop.advance)
    late = after_batch(lambda trainer: setattr(trainer.callbacks[-1], "_offset", 100))
    settings = {"max_time": "00:00:01:00", "max_steps": 6}
    assert len(fit(late, **settings).trained) == 1
    assert len(fit(late, change=internals.skip_broadcasts, **settings).trained) == 6


def test_a_changed_budget_is_obeyed():
    def change(trainer):
        internals.lift_max_epochs(trainer)
        internals.set_max_steps(trainer, 9)

    assert len(fit(change=change, max_epochs=1).trained) == 9


@pytest.mark.parametrize("interval", [1, "00:01:00:00"])
def test_validation_follows_the_batches_that_we_choose(interval):
    choose = after_batch(lambda trainer: internals.validate_after_this_batch(trainer, trainer.global_step in (2, 5)))
    module = fit(choose, max_steps=7, val_check_interval=interval, check_val_every_n_epoch=None)
    assert module.validated == [2, 5]


def test_the_batches_begun():
    seen = []
    fit(
        LambdaCallback(on_before_backward=lambda trainer, *_: seen.append(internals.batches_begun(trainer))),
        max_steps=6,
    )
    assert seen == [1, 2, 3, 4, 1, 2]


def test_loggers_count_global_steps(tmp_path):
    def jump(trainer, *_):
        trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed += 9
        internals.log_at_global_step(trainer)

    logger = CSVLogger(tmp_path, "", "")
    fit(LambdaCallback(on_train_batch_start=jump), max_epochs=1, logger=logger, log_every_n_steps=1)
    assert [int(row.split(",")[1]) for row in (tmp_path / "metrics.csv").read_text().split()[1:]] == [9, 19, 29, 39]


def test_a_saved_position_is_read_and_moved(tmp_path):
    fit(max_steps=6).trainer.save_checkpoint(file := tmp_path / "x.ckpt")
    checkpoint = torch.load(file, weights_only=True)
    assert internals.saved_position(checkpoint) == (1, 2)
    internals.move_saved_position(checkpoint, epoch=3, batches=3, undone=2)
    torch.save(checkpoint, file)
    assert fit(max_steps=8, ckpt_path=file).trained == [(3, 1), (3, 2)]


def test_the_state_of_averaging():
    averaging = internals.OpenWeightAveraging()
    assert averaging.averaged is None and not averaging.has_updated
    fit(averaging, max_steps=3)
    assert averaging.has_updated and averaging.averaged.module.weight == 2
    averaging.forget(0)
    assert averaging.averaged is None and not averaging.has_updated


def test_the_rate_finder_is_noticed(tmp_path):
    module, seen = Plain(), []
    module.on_before_backward = lambda loss: seen.append(internals.is_tuning(module.trainer))
    trainer = toys.trainer(max_steps=1, default_root_dir=tmp_path, limit_val_batches=0)
    Tuner(trainer).lr_find(module, iter_of(4), iter_of(1), num_training=2, update_attr=False)
    trainer.fit(module, iter_of(4), iter_of(1))
    assert seen == [True, True, False]


def test_the_launchers():
    def launcher(name):
        (strategy := toys.trainer(strategy=name, devices=2).strategy)._configure_launcher()
        return strategy.launcher

    forking, script = launcher("ddp_notebook"), launcher("ddp")
    assert isinstance(forking, internals.ForkLauncher) and isinstance(script, internals.ScriptLauncher)
    assert forking.is_interactive_compatible and forking.procs == script.procs == [] and callable(forking.kill)
    assert list(inspect.signature(forking.launch).parameters) == ["function", "args", "trainer", "kwargs"]


def test_no_other_file_reaches_into_lightning():
    private = re.compile(r"from lightning\S* import .*\b_\w|\b(trainer|strategy|launcher)\._|\._trainer\b|\bfit_loop\b")
    files = Path(lit_seq.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["lightning_internals.py"]
