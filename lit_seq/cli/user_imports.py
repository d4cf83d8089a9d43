"""`--import`: import a user's modules without putting their folder on `sys.path`.

Libraries try dozens of optional imports, so a folder on `sys.path` would let any file in it run.
"""

import ast
import contextlib
import importlib
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from lit_seq.errors import UserError, require


class UserModuleFinder:
    """An import finder for the modules that `--import` names, and for the sibling modules that they import.

    It comes last on `sys.meta_path`, so an installed package of the same name wins.

    Attributes:
        folders: The folder of each top-level module that may be imported.
        files: The files of the modules that `--import` has named.
    """

    def __init__(self) -> None:
        self.folders: dict[str, str] = {}
        self.files: list[str | None] = []

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        """Return the spec of a user's module, or None. Python calls this after all other finders have failed."""
        folder = self.folders.get(name)
        if folder is None or (spec := PathFinder.find_spec(name, [folder])) is None:
            return None
        for imported in _imported_by(spec):
            self.folders.setdefault(imported, folder)
        return spec

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle as the receiving process's own finder, so that a spawned rank finds the same modules."""
        return user_modules, (), vars(self)


def user_modules() -> UserModuleFinder:
    """Return this process's `UserModuleFinder`, which the first call adds to `sys.meta_path`."""
    for finder in sys.meta_path:
        if isinstance(finder, UserModuleFinder):
            return finder
    sys.meta_path.append(new := UserModuleFinder())
    return new


def import_named(name: str) -> None:
    """Import a `.py` file, or a module that is installed or in the working folder."""
    file = Path(name).expanduser() if name.endswith(".py") else None
    require(file is None or file.is_file(), f"--import {name}: not found. Check the path.")
    module = file.stem if file else name
    require(module.partition(".")[0], f"--import {name}: give a module's name, or the path of a .py file.")
    user_modules().folders[module.partition(".")[0]] = str(file.absolute().parent if file else Path.cwd())
    importlib.invalidate_caches()
    try:
        imported_file = getattr(importlib.import_module(module), "__file__", None)
    except ModuleNotFoundError as error:
        raise UserError(f"--import {name}: {error}. Give a module's name, or the path of a .py file.") from None
    require(
        file is None or (imported_file and file.samefile(imported_file)),
        f"--import {name}: another module is already called {module}. Rename the file.",
    )
    user_modules().files.append(imported_file)


def _imported_by(spec: ModuleSpec) -> Iterator[str]:
    """Yield the top-level names in the absolute imports of a module, or of all the modules of a package."""
    packages = spec.submodule_search_locations
    files = [file for folder in packages for file in Path(folder).rglob("*.py")] if packages else [spec.origin]
    for file in files:
        with contextlib.suppress(OSError, SyntaxError, ValueError):  # importing it will say what is wrong
            for node in ast.walk(ast.parse(Path(str(file)).read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    yield node.module.partition(".")[0]
