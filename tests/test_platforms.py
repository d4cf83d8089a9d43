"""Windows and macOS, mocked on Linux. On either system itself, its tests run without the mocks.

Only lit_seq's own modules see another `sys.platform` and miss the names that the system lacks, since its dependencies
were imported for Linux. The rules for files hold for everyone.
"""

import builtins
import collections
import contextlib
import errno
import functools
import io
import os
import re
import signal
import sys
import time
import types
from pathlib import Path

import psutil
import pytest
from joblib import cpu_count as usable_cores

import lit_seq
from lit_seq.cli import main
from lit_seq.data.prepare import map_blocks
from lit_seq.kernels import dispatch
from lit_seq.training import interruptions, progress, threads
from lit_seq.training.run_folder import MetricsFile
from tests import toys
from tests.runs import harness

_MISSING = {
    "darwin": {os: "sched_getaffinity sched_setaffinity fdatasync posix_fadvise getxattr listxattr O_TMPFILE"},
    "win32": {
        os: "sched_getaffinity sched_setaffinity fdatasync posix_fadvise getxattr listxattr O_TMPFILE "
        "fork chown fchown fchmod getuid geteuid getgid killpg mkfifo nice O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_CLOEXEC",
        signal: "SIGKILL SIGHUP SIGPIPE SIGUSR1 SIGALRM SIGCHLD SIGQUIT",
    },
}
_CPU_TIMES = {"darwin": "user nice system idle", "win32": "user system idle interrupt dpc"}
_NORMAL_PRIORITY_CLASS = 32


@contextlib.contextmanager
def _seen_by_lit_seq(module, **values):
    """Give a module's attributes other values for lit_seq alone. `None` takes an attribute away."""

    def get(name, module):
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("lit_seq"):
            return vars(module)[name]
        if values[name] is None:
            raise AttributeError(name)
        return values[name]

    before = type(module)
    module.__class__ = type("Mocked", (before,), {name: property(functools.partial(get, name)) for name in values})
    try:
        yield
    finally:
        module.__class__ = before


def _refuse_if_open(path, dir_fd=None):
    """Windows will not move or delete a file that is open, or its folder. A memory map holds its file open too."""
    path = Path(f"/proc/self/fd/{dir_fd}" if dir_fd is not None else "", path)
    path = path.parent.resolve() / path.name
    if path.name.endswith(".lock"):  # filelock has other code for Windows
        return
    for file in psutil.Process().open_files():
        if Path(file.path).is_relative_to(path):
            raise PermissionError(errno.EACCES, "The file is being used by another process", str(path))


def _mock_windows_files(monkeypatch):
    """Apply Windows' rules for open files, and its defaults for text: cp1252, and CRLF."""
    plain_open, plain_replace, plain_unlink = io.open, os.replace, os.unlink

    def open_file(file, mode="r", buffering=-1, encoding=None, errors=None, newline=None, *others, **named):
        if "b" not in mode:
            encoding = encoding or "cp1252"
            newline = "\r\n" if newline is None and "r" not in mode else newline
        return plain_open(file, mode, buffering, encoding, errors, newline, *others, **named)

    def replace(source, target):
        _refuse_if_open(source)
        _refuse_if_open(target)
        if Path(target).is_dir():
            raise PermissionError(errno.EACCES, "Access is denied", str(target))
        plain_replace(source, target)

    def rename(source, target):
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "The file already exists", str(target))
        replace(source, target)

    def unlink(path, *, dir_fd=None):
        _refuse_if_open(path, dir_fd)
        plain_unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(io, "text_encoding", lambda encoding, stacklevel=2: encoding)
    for module in (io, builtins):
        monkeypatch.setattr(module, "open", open_file)
    for name, function in {"replace": replace, "rename": rename, "unlink": unlink, "remove": unlink}.items():
        monkeypatch.setattr(os, name, function)


@contextlib.contextmanager
def _mocked(platform):
    def no_fork():
        pytest.fail("Windows cannot fork, and on macOS it is unsafe")

    times = collections.namedtuple("CpuTimes", _CPU_TIMES[platform])
    with contextlib.ExitStack() as stack:
        monkeypatch = stack.enter_context(pytest.MonkeyPatch.context())
        monkeypatch.setattr(os, "fork", no_fork)
        monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [times(*[1.0] * len(times._fields))] * os.cpu_count())
        if platform == "win32":
            monkeypatch.setattr(psutil.Process, "nice", lambda _: _NORMAL_PRIORITY_CLASS)
            _mock_windows_files(monkeypatch)
        stack.enter_context(_seen_by_lit_seq(sys, platform=platform))
        for module, names in _MISSING[platform].items():
            stack.enter_context(_seen_by_lit_seq(module, **dict.fromkeys(names.split())))
        yield


def _on(platform):
    if sys.platform == "linux":
        return _mocked(platform)
    if sys.platform != platform:
        pytest.skip("other systems are mocked only on Linux")
    return contextlib.nullcontext()


@pytest.fixture(params=["win32", "darwin"])
def system(request):
    with _on(request.param):
        yield


@pytest.fixture
def windows():
    with _on("win32"):
        yield


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with a corpus and a config whose text cp1252 would misread, and an empty cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LIT_SEQ_CACHE", str(tmp_path / "cache"))
    for name, count in (("łódź", 40), ("valid", 4)):
        rows = "".join(f"{source} ż\t{target} Ż\r\n" for source, target in toys.pairs(count, seed=count))
        Path(f"{name}.tsv").write_bytes(rows.encode())
    Path("toy.yaml").write_bytes(_TOY.encode())
    return tmp_path


_TOY = """\
model:
  init_args:
    network:
      init_args: {dim: 16, encoder_layers: 1, decoder_layers: 1, heads: 2, feed_forward: 32}
data:
  init_args: {tokenizer: {class_path: lit_seq.Words}, batch_tokens: 60, valid: valid.tsv}
trainer: {max_steps: 4, val_check_interval: 2, accelerator: cpu, devices: 1, precision: 32-true}
"""
_FIT = "fit --config translation/tiny --config toy.yaml --data.train łódź.tsv --keep 2"


def _run(line):
    main.run(line.split())


def test_a_run_is_stopped_by_ctrl_c_and_resumed_to_the_same_weights(system, folder, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")  # so that the threads follow the load
    monkeypatch.setattr(threads, "_SECONDS_BETWEEN_CHECKS", 0.02)
    _run(f"{_FIT} --out whole")
    with monkeypatch.context() as stopping, pytest.raises(SystemExit) as stop:
        stopping.setattr(progress.Progress, "on_validation_end", lambda *_: signal.raise_signal(signal.SIGINT))
        _run(f"{_FIT} --out stopped")
    assert stop.value.code == 130 and harness.read("stopped/last.ckpt")["global_step"] == 2
    _run(f"{_FIT} --out stopped --ckpt_path last")
    harness.assert_same_runs(folder / "whole", folder / "stopped")


def test_no_module_imports_one_that_windows_lacks():
    posix = re.compile(r"^\s*(import|from) (fcntl|grp|pty|pwd|resource|termios|tty)\b", re.MULTILINE)
    files = Path(lit_seq.__file__).parent.rglob("*.py")
    assert [file for file in files if posix.search(file.read_text("utf-8"))] == []


def test_a_config_is_read_as_utf_8(windows, folder):
    _run(f"{_FIT} --out first --trainer.max_steps 1")
    _run("fit --config first/config.yaml --out second")
    assert harness.rows(folder / "second") == harness.rows(folder / "first")


@pytest.fixture(scope="module")
def checkpoint(copy_model, tmp_path_factory):
    return lit_seq.export(copy_model, tmp_path_factory.mktemp("model") / "copy", "checkpoint")


@pytest.mark.parametrize(
    ("flags", "text", "written"),
    [("", "ant bee\r\n", "ANT BEE\n"), ("--column ż --format csv", "n\tż\r\n1\tant bee\r\n", "ż")],
    ids=["lines", "table"],
)
def test_an_output_replaces_a_file_in_utf_8_with_lf(flags, text, written, checkpoint, system, folder, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode()), "cp1252"))
    Path("out.txt").write_bytes(b"earlier")
    main.run(["translate", str(checkpoint), "-o", "out.txt", *flags.split()])
    assert written.encode() in Path("out.txt").read_bytes()


def test_an_export_goes_into_an_empty_folder(copy_model, system, tmp_path):
    lit_seq.export(copy_model, tmp_path, "ctranslate2")
    assert lit_seq.load(tmp_path, "cpu").translate(["ant bee"]) == ["ANT BEE"]


def test_work_that_linux_gives_to_forks_stays_in_the_process(system):
    assert usable_cores() == os.cpu_count()
    assert list(map_blocks(lambda block, threads: threads, [("w" * 10**6,)] * 9, cores=3)) == [3] * 9


def test_only_linux_is_asked_for_its_c_library(system, monkeypatch):
    """`libc_ver` would open Python's executable, which fails for the alias that the Microsoft Store installs."""
    monkeypatch.setattr("platform.libc_ver", pytest.fail)
    dispatch._keep_freed_memory.__wrapped__()


def test_ranks_that_outlive_an_interactive_fit_are_ended_without_sigkill(windows, monkeypatch):
    trainer = toys.trainer(strategy="ddp_spawn")
    trainer.state.fn = "fit"
    ended = []
    with interruptions._interruptions_passed_on(trainer.strategy.launcher, trainer):
        trainer.strategy.launcher.procs.append(types.SimpleNamespace(kill=lambda: ended.append(True)))
    assert ended == [True]


def test_progress_is_shown_though_the_clock_has_not_ticked(monkeypatch, capsys):
    """Before Python 3.13, Windows' monotonic clock ticks every 16 ms, which is longer than a small step."""
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: 5.0))
    settings = {"enable_progress_bar": True, "enable_checkpointing": False}
    toys.trainer(max_steps=1, callbacks=[progress.Progress()], **settings).fit(*harness.toy_language())
    assert "100%  step 1" in capsys.readouterr().err


def test_a_checkpoint_that_is_open_is_deleted_at_a_later_save(windows, tmp_path, monkeypatch):
    monkeypatch.setattr(
        lit_seq.LanguageModel, "finish_evaluation", lambda task: dict.fromkeys(task.scores, 9 - task.global_step)
    )
    with contextlib.ExitStack() as readers:
        hold = harness.At(2, lambda *_: readers.enter_context((tmp_path / "step-1.ckpt").open("rb")))
        release = harness.At(4, lambda *_: readers.close())
        callbacks = [lit_seq.RunFolder(tmp_path, "loss", keep=2), hold, release]
        toys.trainer(max_steps=4, val_check_interval=1, callbacks=callbacks).fit(*harness.toy_language())
    assert sorted(file.name for file in tmp_path.glob("step-*")) == ["step-3.ckpt", "step-4.ckpt"]


def test_a_save_waits_for_a_reader_of_the_last_checkpoint(windows, tmp_path, monkeypatch):
    with contextlib.ExitStack() as readers:
        hold = harness.At(2, lambda *_: readers.enter_context((tmp_path / "last.ckpt").open("rb")))
        monkeypatch.setattr(time, "sleep", lambda _: readers.close())
        harness.fit(tmp_path, harness.toy_language, hold, max_steps=2, val_check_interval=1)
    assert harness.read(tmp_path / "last.ckpt")["global_step"] == 2


def test_metrics_catch_up_once_a_spreadsheet_has_closed_them(tmp_path, monkeypatch):
    def locked(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    metrics = MetricsFile(tmp_path / "metrics.csv", 0)
    metrics.add(1, {"loss": 3})
    with monkeypatch.context() as spreadsheet, pytest.warns(UserWarning, match="Close any program"):
        spreadsheet.setattr(Path, "open", locked)
        metrics.add(2, {"loss": 2})
    metrics.add(3, {"loss": 1})
    assert (tmp_path / "metrics.csv").read_bytes() == b"step,loss\n1,3\n2,2\n3,1\n"


def test_metrics_catch_up_once_a_reader_has_closed_them(windows, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    metrics = MetricsFile(tmp_path / "metrics.csv", 0)
    with (tmp_path / "metrics.csv").open("rb"), pytest.warns(UserWarning, match="Close any program"):
        metrics.add(1, {"loss": 3})
    metrics.add(2, {"loss": 2})
    assert (tmp_path / "metrics.csv").read_bytes() == b"step,loss\n1,3\n2,2\n"


def test_a_run_resumes_after_its_files_were_saved_with_a_byte_order_mark_and_crlf(tmp_path):
    harness.fit(tmp_path, harness.toy_language, max_steps=1)
    for file in (tmp_path / "metrics.csv", tmp_path / "config.yaml"):
        file.write_text(file.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    harness.fit(tmp_path, harness.toy_language, max_steps=2)
    assert harness.validated_steps(tmp_path) == [1, 2]
