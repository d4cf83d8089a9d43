"""Only what `--import` names is imported, in the command's process and in those that it starts."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from lit_seq import UserError
from lit_seq.cli.main import run
from tests import toys

COMMAND = [str(Path(sysconfig.get_path("scripts"), "lit-seq"))]
MODULE = [sys.executable, "-m", "lit_seq"]
NETWORK = """\
import lit_seq
from own_parts.sizes import DIM

class Narrow(lit_seq.GRU):
    def __init__(self):
        super().__init__(DIM)
"""


@pytest.fixture(autouse=True)
def _among_foreign_files(tmp_path, monkeypatch):
    """Libraries try the first three if they find them. The others would hide Python's own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [each for each in sys.meta_path if not hasattr(each, "folders")])
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    for name in ("h2", "simplejson", "omegaconf", "typing", "argparse", "socket", "__future__"):
        Path(f"{name}.py").write_text(f"open({f'{name}.ran'!r}, 'w').close()\n")
    Path("own_network.py").write_text(NETWORK)
    Path("own_parts").mkdir()
    Path("own_parts/sizes.py").write_text("from own_constants import DIM\n")
    Path("own_constants.py").write_text("DIM = 4\n")
    Path("text").write_text("\n".join(toys.lines(400)))


@pytest.mark.parametrize(("program", "strategy"), [(MODULE, "ddp"), (COMMAND, "ddp_spawn")], ids=["module", "command"])
def test_all_ranks_find_the_named_module_and_run_no_other_file(program, strategy):
    line = "fit --config lm/tiny --import own_network --model.network own_network.Narrow --data.train text --out run"
    flags = f"--trainer.max_steps 1 --trainer.accelerator cpu --trainer.devices 2 --trainer.strategy {strategy}"
    done = subprocess.run([*program, *line.split(), *flags.split()], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert "2 × cpu" in done.stderr and "GPU available" not in done.stderr
    assert Path("run/best.ckpt").exists() and not list(Path().glob("*.ran"))


@pytest.mark.parametrize("named", [[], ["--import", "own_constants.py"]])
def test_a_command_leaves_the_working_folder_off_the_path(named, monkeypatch):
    monkeypatch.delitem(sys.modules, "own_constants", raising=False)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", os.curdir)])
    run(["recipes", *named])
    assert ("own_constants" in sys.modules) == bool(named)
    with pytest.raises(ModuleNotFoundError):
        __import__("own_network")


def test_a_class_of_a_module_that_was_not_named_asks_for_the_flag():
    with pytest.raises(UserError, match="pass --import own_network"):
        run(["fit", "--config", "lm/tiny", "--model.network", "own_network.Narrow", "--data.train", "text"])


def test_a_file_that_an_installed_module_hides_is_refused():
    with pytest.raises(UserError, match="another module is already called argparse"):
        run(["recipes", "--import", "argparse.py"])


def test_no_output_replaces_an_imported_file(monkeypatch):
    monkeypatch.delitem(sys.modules, "own_constants", raising=False)
    with pytest.raises(UserError, match="also an input"):
        run(["info", "model", "--import", "own_constants.py", "-o", "own_constants.py"])
