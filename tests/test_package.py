import ast
import subprocess
import sys
from pathlib import Path

import pytest

import lit_seq

PACKAGE = Path(lit_seq.__file__).parent
CORE = [  # from the bottom up
    {"batch", "errors", "files", "messages", "part", "ranks", "recipes", "seeds"},
    {"readers", "kernels"},
    {"tokenization", "networks"},
    {"layers", "optim"},
    {"decoding", "scoring"},
    {"training"},
    {"data"},
    {"tasks"},
    {"add_ons", "loading"},
    {"cli"},
]
LEVEL = {name: level for level, names in enumerate(CORE) for name in names}
JOBS = {  # each with the other jobs that it uses
    "translation": {"cleaning"},
    "language_model": set(),
    "embedding": set(),
    "cleaning": set(),
    "reporting": set(),
    "corpora": set(),
    "demo": set(),
}


def imports():
    """Yield each file's folder with every other folder that importing the file imports."""
    for file in PACKAGE.rglob("[!_]*.py"):
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        modules = [node.module for node in ast.parse(file.read_text()).body if isinstance(node, ast.ImportFrom)]
        for other in {module.split(".")[1] for module in modules if module.startswith("lit_seq.")} - {own}:
            yield file, own, other


def test_the_core_imports_only_from_below_and_a_job_only_the_jobs_that_it_uses():
    for file, own, other in imports():
        if own in JOBS:
            assert other in LEVEL or other in JOBS[own], f"{file} imports {other}"
        else:
            assert other in LEVEL and LEVEL[other] < max(LEVEL[own], 1), f"{file} imports {other}"


@pytest.mark.parametrize("name", lit_seq.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(lit_seq, name).__doc__


def test_the_parser_of_all_commands_needs_no_torch():
    program = "import sys, lit_seq.cli.main as m; m.build_parser().format_help(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
