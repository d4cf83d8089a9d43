import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lit_seq
from tests import toys

PACKAGE = Path(lit_seq.__file__).parent
CORE = [  # from the bottom up
    {
        "batch",
        "cores",
        "errors",
        "files",
        "forking",
        "messages",
        "outputs",
        "part",
        "ranks",
        "recipes",
        "seeds",
        "special_ids",
        "tables",
        "terminal",
    },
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
    "serving": {"translation"},
    "sharing": {"translation"},
    "pretrained": set(),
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


def test_importing_patches_no_library():
    program = """
import gc, importlib, logging, pkgutil, jsonargparse, lit_seq
from jsonargparse import _typehints
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher as Launcher
def state():
    handlers = list(logging.getLogger("lit_seq").handlers)
    return Launcher.launch, _typehints.discard_prior_init_args, jsonargparse.get_loader("yaml"), handlers
before = state()
for module in pkgutil.walk_packages(lit_seq.__path__, "lit_seq."):
    importlib.import_module(module.name)
assert state() == before
model = lit_seq.Translator()
assert state() != before
del model
gc.collect()
assert state() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_translator_trains_and_translates_without_the_other_tasks(tmp_path):
    dropped = ("language_model", "embedding", "pretrained")
    copy = shutil.copytree(PACKAGE, tmp_path / "lit_seq", ignore=shutil.ignore_patterns(*dropped))
    shutil.copytree(PACKAGE.parent / "configs", tmp_path / "configs")
    for file in (copy / "__init__.py", copy / "cli" / "main.py"):
        file.write_text(re.sub(rf'^ +"({"|".join(dropped)})\..*\n', "", file.read_text(), flags=re.M))
    (tmp_path / "pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in toys.pairs(40)))
    program = """
import lit_seq
from lit_seq.cli.main import run
assert not hasattr(lit_seq, "LanguageModel")
run("fit --config translation/tiny --data.train pairs.tsv --trainer.max_steps 1 --trainer.devices 1 --out run".split())
run("translate run -i pairs.tsv -o out --beam 1 --max-length 3".split())
run("score run -i pairs.tsv --target out -o scores".split())
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
    assert len((tmp_path / "scores").read_text().splitlines()) == 40
