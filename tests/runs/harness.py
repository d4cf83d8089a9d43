"""Ranks as forked processes, which need no new imports, and callbacks that watch or disturb a run."""

import contextlib
import csv
import functools
import io
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from lightning import Callback

import lit_seq
from lit_seq.training.progress import Samples
from tests import toys

_PATIENCE = 150  # seconds, after which a process is taken to hang


def on_ranks(ranks, function):
    """Return what `function()` returns on each of `ranks` new processes, joined as a launcher would join them.

    In the place of a process that exits or is killed stands a `SystemExit` with its status.
    """
    _warm_up()
    with tempfile.TemporaryDirectory() as name:
        fork = multiprocessing.get_context("fork")
        processes = [fork.Process(target=_rank, args=(rank, ranks, function, Path(name))) for rank in range(ranks)]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(_PATIENCE)
                assert process.exitcode is not None, "a rank hangs"
        finally:
            for process in processes:
                process.kill()
        files = [Path(name) / str(rank) for rank in range(ranks)]
        results = [
            pickle.loads(file.read_bytes()) if file.exists() else SystemExit(process.exitcode)
            for file, process in zip(files, processes, strict=True)
        ]
    if failures := [result for result in results if isinstance(result, AssertionError)]:
        pytest.fail("\n".join(map(str, failures)), pytrace=False)
    return results


def _rank(rank, ranks, function, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    if ranks > 1:
        os.environ["LOCAL_RANK"] = str(rank)
        dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=ranks)
    try:
        result = function()
    except SystemExit as stop:
        result = stop
    except BaseException:
        result = AssertionError(f"On rank {rank}: {traceback.format_exc(-5)}")
    (folder / str(rank)).write_bytes(pickle.dumps(result))


def in_new_process(function):
    """Return what `function()` returns in a process of its own."""
    return on_ranks(1, function)[0]


@functools.cache
def _warm_up():
    """torch and Lightning import much on first use. Pay for that once, and not in every process."""
    with contextlib.redirect_stderr(io.StringIO()):
        toys.trainer(max_steps=1).fit(toys.translator(), toys.pair_data(valid=toys.pairs(1, seed=1)))


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def world():
    return dist.get_world_size() if dist.is_initialized() else 1


def trainer(**settings):
    """A quiet Trainer over as many ranks as this process is one of."""
    return toys.trainer(devices=world(), **settings)


class _NoSamples(Samples):
    """Takes the place of the callback whose samples would take half of a toy run's time."""

    def on_validation_epoch_end(self, trainer, task):
        self._samples = []


def fit(folder, make, *callbacks, resume=True, samples=False, **settings):
    """Start or continue the run in `folder`, with the model and data that `make` returns, and return the model."""
    torch.manual_seed(0)
    model, data = make()
    run = lit_seq.RunFolder(folder)
    callbacks += () if samples else (_NoSamples(),)
    trainer(callbacks=[run, *callbacks], **settings).fit(model, data, ckpt_path=run.last if resume else None)
    return model


def toy_translation():
    return toys.translator(), toys.pair_data(40)


def toy_language():
    return toys.language_model(), toys.text_data(28)


class At(Callback):
    """Calls `action(trainer, task)` on one rank, in the middle of the step numbered `step`."""

    def __init__(self, step, action, rank=0):
        self.step, self.action, self.rank = step, action, rank

    def on_before_backward(self, trainer, task, loss):
        if trainer.global_step + 1 == self.step and trainer.global_rank == self.rank:
            self.step = None
            self.action(trainer, task)


def signal_at(step, number=signal.SIGTERM, rank=0):
    return At(step, lambda *_: signal.raise_signal(number), rank)


def stop_at(step, folder, make, *callbacks, **settings):
    """Run until SIGTERM reaches the last rank during `step`."""
    with pytest.raises(SystemExit) as stop:
        fit(folder, make, *callbacks, signal_at(step, rank=world() - 1), **settings)
    assert stop.value.code == 143


def rows(folder):
    """The rows of `metrics.csv`, without the time."""
    with (folder / "metrics.csv").open() as file:
        return [
            {name: value for name, value in row.items() if value and name != "seconds"} for row in csv.DictReader(file)
        ]


def validated_steps(folder):
    return [int(row["step"]) for row in rows(folder) if "val_loss" in row]


def read(file):
    return torch.load(file, weights_only=True)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def assert_same_runs(first, second):
    """Both folders hold the same weights, optimizer state and metrics, to the bit."""

    def state(folder):
        last, best = read(folder / "last.ckpt"), read(folder / "best.ckpt")
        return last["state_dict"], last["optimizer_states"][0]["state"], best["state_dict"], best["global_step"]

    torch.testing.assert_close(state(first), state(second), rtol=0, atol=0)
    assert rows(first) == rows(second)
