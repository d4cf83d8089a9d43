"""The shipped recipes: `configs/<task>/<name>.yaml`, whose first line says what it is for."""

import difflib
from pathlib import Path

from lit_seq.errors import UserError

_PACKAGE = Path(__file__).parent
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel or checkout


def recipe_files() -> dict[str, Path]:
    """Map each recipe's name to its file."""
    return {f"{file.parent.name}/{file.stem}": file for file in sorted(_FOLDER.glob("*/*.yaml"))}


def purposes() -> dict[str, str]:
    """Map each recipe's name to what it is for."""
    return {name: file.read_text("utf-8").partition("\n")[0].lstrip("# ") for name, file in recipe_files().items()}


def find_config(name: str) -> Path:
    """Return the file of that name, or else the recipe's."""
    if Path(name).exists() and not Path(name).is_dir():
        return Path(name)
    if file := recipe_files().get(name.removesuffix(".yaml")):
        return file
    nearest = ", ".join(difflib.get_close_matches(name, recipe_files(), 5, 0))
    raise UserError(f"--config {name} is neither a file nor a recipe, such as {nearest}. `lit-seq recipes` lists them.")
