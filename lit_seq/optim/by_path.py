"""Finding a torch optimizer or scheduler by its class path."""

import sys
from typing import Any

from lit_seq.errors import require


def find_subclass(path: str, base: type) -> Any:
    """Return the class `path` from a module that is already imported: a checkpoint never chooses what is."""
    module, _, name = path.rpartition(".")
    require(
        module,
        f"The class {path} needs its module's name too, as in {base.__module__.removesuffix('.optimizer')}.{path}.",
    )
    require(module in sys.modules, f"The class {path} is not known. Import its module, or pass --import {module}.")
    kind = vars(sys.modules[module]).get(name)
    require(isinstance(kind, type) and issubclass(kind, base), f"{path} is not a torch {base.__name__}.")
    return kind
