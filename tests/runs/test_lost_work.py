"""Work is never lost, and failure never looks like success."""

import errno
import os
import resource
import signal
import subprocess
import sys

import pytest

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from tests import toys
from tests.runs import harness
from tests.runs.harness import fit, toy_language


def test_a_log_that_cannot_be_written_never_ends_a_run(tmp_path):
    (tmp_path / "text").write_text("\n".join(toys.lines(60)))
    os.close((ends := os.pipe())[0])
    flags = "--config lm/tiny --model.network.dim 8 --data.train text --trainer.max_steps 3 --trainer.devices 1"
    command = [sys.executable, "-m", "lit_seq", "fit", *flags.split(), "--trainer.callbacks=TQDMProgressBar"]
    assert subprocess.run([*command, "--out=run"], stdout=ends[1], stderr=ends[1], cwd=tmp_path).returncode == 0
    os.close(ends[1])
    assert harness.read(tmp_path / "run" / "last.ckpt")["global_step"] == 3


@pytest.mark.parametrize(("handler", "status", "step"), [(signal.SIG_DFL, 129, 2), (signal.SIG_IGN, None, 4)])
def test_sighup_is_as_sigterm_unless_it_is_ignored(handler, status, step, tmp_path):
    def job():
        signal.signal(signal.SIGHUP, handler)
        fit(tmp_path, toy_language, harness.signal_at(2, signal.SIGHUP), max_steps=4)

    assert getattr(harness.in_new_process(job), "code", None) == status
    assert harness.read(tmp_path / "last.ckpt")["global_step"] == step


def _truncate(file):
    file.write_bytes(file.read_bytes()[:1000])


@pytest.mark.parametrize(("keep", "steps"), [(1, 3), (1, 5), (2, 3)])
def test_a_damaged_best_checkpoint_is_named_and_replaced(keep, steps, tmp_path):
    def go_on(steps):
        folder = lit_seq.RunFolder(tmp_path, keep=keep)
        toys.trainer(max_steps=steps, callbacks=[folder]).fit(*toy_language(), ckpt_path=folder.last)
        return folder

    go_on(3)
    _truncate(tmp_path / "best.ckpt")
    with pytest.warns(UserWarning, match=r"best\.ckpt is damaged"):
        folder = go_on(steps)
    assert lit_seq.load(tmp_path).score(["ant"])
    assert [harness.read(folder.path_of(step))["global_step"] for step, _ in folder.best] == [s for s, _ in folder.best]


def test_a_damaged_last_checkpoint_points_to_the_whole_best_one(tmp_path):
    fit(tmp_path, toy_language, max_steps=2)
    _truncate(tmp_path / "last.ckpt")
    for resume in (lambda: run(["fit", f"--ckpt_path={tmp_path}"]), lambda: fit(tmp_path, toy_language, max_steps=3)):
        with pytest.raises(UserError, match=r"last\.ckpt is damaged.*best\.ckpt, which is whole"):
            resume()


def test_a_full_disk_under_the_cache_gives_the_systems_cause(tmp_path):
    def job():
        os.environ["LIT_SEQ_CACHE"] = str(tmp_path)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
        with pytest.raises(UserError, match=os.strerror(errno.EFBIG)):
            toys.pair_data(3000).check("fit")

    assert harness.in_new_process(job) is None
