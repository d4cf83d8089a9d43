import ast
import subprocess
import sys
from pathlib import Path

import pytest

import lit_seq

PACKAGE = Path(lit_seq.__file__).parent
LEVELS = [
    {"batch", "errors", "files", "messages", "ranks", "recipes", "spec"},
    {"text", "layers"},
    {"decoding", "metrics", "optim"},
    {"data", "models"},
    {"objectives", "callbacks"},
    {"tasks"},
    {"tools"},
    {"cli"},
]
LEVEL = {name: level for level, names in enumerate(LEVELS) for name in names}


def test_imports_point_only_to_a_lower_level():
    for file in PACKAGE.rglob("[!_]*.py"):
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        modules = [node.module for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        for other in {module.split(".")[1] for module in modules if module.startswith("lit_seq.")} - {own}:
            assert LEVEL[other] < max(LEVEL[own], 1), f"{file} imports {other}"


@pytest.mark.parametrize("name", lit_seq.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(lit_seq, name).__doc__


def test_the_parser_of_all_commands_needs_no_torch():
    program = "import sys, lit_seq.cli.main as m; m.build_parser().format_help(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
