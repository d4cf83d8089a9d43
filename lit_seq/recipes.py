"""Moved."""

from lit_seq.files import find_config, recipe_files  # noqa: F401
