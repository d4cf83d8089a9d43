"""Reads the frozen copy of the manual of release 0.2.0, and applies the deliberate breaks to it.

Each file of `pages/` holds what one page shows, under these keys:

    examples     Every fenced block, and the inline examples that are run, verbatim and by name.
    commands     Command lines from the prose, whose program and flags must exist.
    flags        For each command, its flags as they are shown. A word in capitals is a placeholder.
    switches     For each command, its flags that take no value.
    settings     Flags of `fit`, as they are `shown`, and the flags `under` which they apply.
    names        Classes, functions, methods and hooks, without `lit_seq.`.
    arguments    For each class or method, its arguments.
    choices      For an argument of a class, its values.
    results      Fields, columns, scores and files, which the tests of the examples look for.
    recipes, corpora, extras, environment

`architecture.md` and `benchmarks.md` promise nothing. The entries of a checkpoint are left to the recorded runs.
"""

import re
from pathlib import Path

import yaml

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
RELEASED = {file.stem: yaml.safe_load(file.read_text("utf-8")) for file in (HERE / "pages").glob("*.yaml")}
BREAKS = yaml.safe_load((HERE / "breaks.yaml").read_text("utf-8")) or []


def with_break(value, old, new):
    """Return a page, or a part of one, with the words `old` replaced by `new`, or withdrawn if that is None."""
    pattern = re.compile(rf"(?<![\w-]){re.escape(old)}(?![\w-])")

    def stays(item):
        return new is not None or not (isinstance(item, str) and pattern.search(item))

    def edited(part):
        if isinstance(part, dict):
            return {edited(key): edited(item) for key, item in part.items() if stays(key) and stays(item)}
        if isinstance(part, list):
            return [edited(item) for item in part if stays(item)]
        if isinstance(part, str):
            return pattern.sub(lambda _: new, part)
        return part

    return edited(value)


def _promised(name):
    page = RELEASED[name]
    for entry in BREAKS:
        if entry["page"] == name:
            page = with_break(page, entry["old"], entry["new"])
    return page


PAGES = {name: _promised(name) for name in sorted(RELEASED)}


def example(name):
    """Return the example `PAGE/NAME`."""
    page, key = name.split("/")
    return PAGES[page]["examples"][key]


def results(name):
    """Return the list of results `PAGE/NAME`."""
    page, key = name.split("/")
    return PAGES[page]["results"][key]


def pages_with(key):
    """Return the names of the pages that have entries of this kind."""
    return [name for name, page in PAGES.items() if page.get(key)]
