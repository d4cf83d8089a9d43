import ast
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lit_seq
from tests import toys
from tests.runs import harness

PACKAGE = Path(lit_seq.__file__).parent
CORE = [  # from the bottom up
    {"csv_writer", "errors", "files", "loading", "outputs", "part", "ranks", "seeds"},
    {"readers", "kernels"},
    {"tokenization"},
    {"batch", "migrate"},
    {"layers", "optim"},
    {"decoding", "scoring"},
    {"training"},
    {"data"},
    {"tasks"},
    {"add_ons"},
    {"cli"},
]
LEVEL = {name: level for level, names in enumerate(CORE) for name in names}
JOBS = {  # each with the other jobs that it uses
    "translation": {"cleaning"},
    "language_model": set(),
    "documents": {"translation"},
    "serving": {"translation", "documents"},
    "sharing": {"translation"},
    "pretrained": set(),
    "embedding": set(),
    "cleaning": set(),
    "reporting": set(),
    "demo": set(),
}
# `score` serves two jobs. It imports this one only once it holds a language model, so a fork can still drop the job.
# Likewise, `fit` imports translation only for the recipe `translation/auto`.
EXCEPTIONS = {("cli.core_commands", "language_model"), ("cli.lightning_cli", "translation")}


def imported_names(source, package):
    """Yield the dotted name of all that a source imports, under `TYPE_CHECKING` and inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@functools.cache
def import_graph():
    """Map each module of the package, such as `cli.main`, to those of its modules that it imports."""
    files = {".".join(file.relative_to(PACKAGE).with_suffix("").parts): file for file in PACKAGE.rglob("[!_]*.py")}
    graph = {}
    for module, file in files.items():
        names = imported_names(file.read_text("utf-8"), f"lit_seq.{module}".rpartition(".")[0])
        ours = {name.removeprefix("lit_seq.") for name in names if name.startswith("lit_seq.")}
        ours = {lit_seq._MODULES.get(name, name) for name in ours}  # as in `from lit_seq import Task`
        graph[module] = (ours | {name.rpartition(".")[0] for name in ours}) & files.keys()
    return graph


def may_import(folder, other):
    if folder in JOBS:
        return other in LEVEL or other in JOBS[folder]
    return folder in LEVEL and other in LEVEL and LEVEL[other] < max(LEVEL[folder], 1)


def in_cycles(graph):
    """Return the modules from which a chain of imports leads back to themselves."""
    found = []
    for module, imported in graph.items():
        reached = set()
        while imported := imported - reached:
            reached |= imported
            imported = set().union(*(graph[name] for name in imported))
        if module in reached:
            found.append(module)
    return sorted(found)


def test_every_kind_of_import_and_cycle_is_seen():
    source = "import a.b\nif TYPE_CHECKING:\n    from c import d\ndef f():\n    from ..e import g"
    assert set(imported_names(source, "p.q")) == {"a.b", "c.d", "p.e.g"}
    assert in_cycles({"a": {"b"}, "b": {"c"}, "c": {"b", "d"}, "d": set()}) == ["b", "c"]
    assert {"errors", "cli.arguments"} <= import_graph()["cli.main"]


def test_the_core_imports_only_from_below_and_a_job_only_the_jobs_that_it_uses():
    wrong = []
    for module, imported in import_graph().items():
        for name in imported:
            folder, other = module.partition(".")[0], name.partition(".")[0]
            if folder != other and not may_import(folder, other) and (module, other) not in EXCEPTIONS:
                wrong.append(f"{module} imports {name}")
    assert sorted(wrong) == []


def test_only_a_task_and_what_is_typed_against_it_are_in_an_import_cycle():
    assert in_cycles(import_graph()) == ["tasks.add_on", "tasks.callbacks", "tasks.task"]


@pytest.mark.parametrize("name", lit_seq.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(lit_seq, name).__doc__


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
        file.write_text(re.sub(rf'^ .*"({"|".join(dropped)})\..*\n', "", file.read_text(), flags=re.M))
    (tmp_path / "pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in toys.pairs(40)))

    def use_the_copy():
        os.chdir(tmp_path)
        sys.path.insert(0, str(tmp_path))
        for name in [name for name in sys.modules if name.partition(".")[0] == "lit_seq"]:
            del sys.modules[name]
        package = importlib.import_module("lit_seq")
        assert Path(package.__file__).parent == copy and not hasattr(package, "LanguageModel")
        run = importlib.import_module("lit_seq.cli.main").run
        budget = "--trainer.max_steps 1 --trainer.devices 1"
        run(f"fit --config translation/tiny --data.train pairs.tsv {budget} --out run".split())
        run(["translate", "run", "-i", "pairs.tsv", "-o", "out", "--beam=1", "--max-length=3"])
        run(["score", "run", "-i", "pairs.tsv", "--target=out", "-o", "scores"])
        return [name for name in dropped if f"lit_seq.{name}" in sys.modules]

    assert harness.in_new_process(use_the_copy) == []
    assert len((tmp_path / "scores").read_text().splitlines()) == 40
