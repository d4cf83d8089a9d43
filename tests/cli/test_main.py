"""The program as a process."""

import subprocess
import sys

import pytest

import lit_seq
from lit_seq import RunError, UserError
from lit_seq.cli import main
from tests import toys
from tests.runs import harness

_HELP_WITHOUT_TORCH = """
import contextlib, sys
sys.modules["torch"] = None
from lit_seq.cli import main
def explain(*line):
    with contextlib.suppress(SystemExit):
        main.run(line)
explain()
explain("--version")
for command in main.LIGHTNING_COMMANDS:
    explain(command, "--help")
print(*sorted(name for name in sys.modules if name.startswith("lit_seq.")), file=sys.stderr)
for command in main.COMMANDS:
    explain(command, "--help")
"""


def test_help_and_version_answer_without_torch_and_import_only_the_chosen_command():
    done = subprocess.run([sys.executable, "-c", _HELP_WITHOUT_TORCH], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        0,
        "lit_seq.cli lit_seq.cli.main lit_seq.cli.user_imports lit_seq.errors\n",
    )
    for shown in (
        "COMMAND",
        lit_seq.__version__,
        "--trainer.max_time",
        *(f"usage: lit-seq {name} " for name in main.COMMANDS),
    ):
        assert shown in done.stdout


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (UserError("Mend this."), 2, "lit-seq: error: Mend this.\n"),
        (RunError("The disk is full."), 1, "lit-seq: error: The disk is full.\n"),
        (MemoryError(), 1, "lit-seq: error: Out of memory. Lower the batch size or the model's size.\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_what_goes_wrong_becomes_a_message_and_a_status(error, status, message, monkeypatch, capfd):
    def fail(*_):
        raise error

    monkeypatch.setattr(main, "_run_lightning", fail)
    monkeypatch.setattr(sys, "argv", ["lit-seq", "fit"])
    assert harness.in_new_process(main.main).code == status
    assert capfd.readouterr() == ("", message)


@pytest.mark.parametrize(
    "reason",
    ["Timed out waiting 2000ms for recv operation to complete", "Read error [127.0.0.1]:21402: Connection reset"],
)
def test_an_error_of_gloo_keeps_its_cause(reason):
    message, status = main._explain(RuntimeError(f"[/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:78] {reason}"))
    assert status == 1 and message.endswith(f"gloo says: {reason}")


@pytest.mark.parametrize("line", ["train", "recipes --all", "recipes --import nowhere"])
def test_a_wrong_command_line_is_a_mistake(line):
    with pytest.raises(UserError, match=line.split()[-1]):
        main.run(line.split())


def test_two_ranks_started_by_lightning_report_a_mistake_once(tmp_path):
    """The text has changed since the run was saved, which only shows once both ranks are at work."""
    (text := tmp_path / "text").write_text("\n".join(toys.lines(30)))
    harness.fit(tmp_path / "run", harness.toy_language, max_steps=1)
    line = (
        f"-m lit_seq fit --ckpt_path {tmp_path}/run --data.train {text} --trainer.devices 2 --trainer.accelerator cpu"
    )
    done = subprocess.run([sys.executable, *line.split()], capture_output=True, text=True, timeout=150)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("lit-seq: error: A resumed run must keep its data") and done.stderr.count("\n") == 1
