"""Finds the source and the targets among the names of a table's columns or a record's fields."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from string import digits

from lit_seq.errors import UserError, require
from lit_seq.readers.languages import is_language, language_tag

TITLE_ROWS = 20  # the header is among this many rows
_USUAL_NAMES = [("source", "target"), ("src", "tgt"), ("src", "trg")]
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}([-.][a-z0-9]+)*")
_REGION = r"(-[a-z0-9]{2,8})+"
_HEADER_WORD = re.compile(
    r"(id|index|source|target|src|tgt|trg|ref|reference|text|sentence|translation|original|input|output|question|answer)"
    r"(\d*|-\w+| (text|sentence))"
)


def find_columns(names: Sequence[str], source: str | None, target: str | None, place: str) -> list[int]:
    """Return the positions among `names` of the source and of each target, or [] if either is missing.

    Names such as "source" and "target" serve where none were asked for, or languages that `names` lacks.
    """
    for first, second in [(source, target), *(_USUAL_NAMES if may_default(source, target) else [])]:
        sources, targets = find_side(names, first, second, place), find_side(names, second, first, place)
        if first and sources and targets:
            _require_one(names, sources, first, place)
            return sources + targets
    return []


def find_side(names: Sequence[str], wanted: str | None, other: str | None, place: str) -> list[int]:
    """Return the positions of one side's names, but never of the name that the `other` side has.

    Sought in turn are the name itself, a language with a region (en-US for en), the language by another name (Suomi
    for fi), and numbered names (ref0 for ref).
    """
    if not wanted:
        return []
    if names.count(wanted) == 1:
        return [names.index(wanted)]
    name, taken = _fold(wanted), _fold(other or "")
    folded = ["" if each == taken != name else each for each in map(_fold, names)]
    stem, tag = re.escape(name), language_tag(name)
    attempts = [(folded, stem), (folded, stem + (_REGION if _LANGUAGE_CODE.fullmatch(name) else "[- ](text|sentence)"))]
    if tag:
        tags = ["" if each == language_tag(taken) != tag else each for each in map(language_tag, folded)]
        attempts += [(tags, tag), (tags, tag + _REGION)]
    for spellings, pattern in attempts:
        if found := [index for index, spelling in enumerate(spellings) if re.fullmatch(pattern, spelling)]:
            _require_one(names, found, wanted, place)
            return found
    return [index for index, spelling in enumerate(folded) if re.fullmatch(stem + r"[- ]?\d+", spelling)]


def other_varieties(names: Sequence[str], source: str | None, target: str | None) -> set[str]:
    """Return the names that add a region to a side which `names` also holds without one, as pt-BR does to pt."""
    sides = {_fold(side) for side in (source, target) if side}
    regions = tuple(f"{side}-" for side in sides.intersection(map(_fold, names)))
    return {name for name in names if _fold(name).startswith(regions) and _fold(name) not in sides}


def find_header(
    rows: Sequence[tuple[int, list[str]]], source: str | None, target: str | None, name: str
) -> tuple[int, list[int]] | None:
    """Return the index of the first of a table's top rows that names both sides, and their columns."""
    for index, (line, cells) in enumerate(rows[:TITLE_ROWS]):
        if columns := find_columns(cells, source, target, f"{name}, line {line}"):
            return index, columns
    return None


def is_header(rows: Sequence[list[str]]) -> bool:
    """Whether the first of `rows` has two languages or common names of columns, which the next row does not repeat."""
    below = dict(enumerate(rows[1])) if len(rows) > 1 else {}
    names = {_fold(cell) for column, cell in enumerate(rows[0]) if cell != below.get(column)}
    common = set(filter(_HEADER_WORD.fullmatch, names))
    # One language twice is a pair, as are "German" and "Deutsch", unless they are numbered.
    languages = {
        language_tag(stem) + name.removeprefix(stem)
        for name in names - common
        if is_language(stem := name.rstrip(digits))
    }
    return len(common) + len(languages) > 1


def may_default(source: str | None, target: str | None) -> bool:
    """Whether `source` and `target` are absent or language codes, which a table need not spell out."""
    return all(not side or _LANGUAGE_CODE.fullmatch(_fold(side)) for side in (source, target))


def column_numbers(source: str | None, target: str | None) -> list[int]:
    """Return the positions that `source` and `target` give as column numbers, or [] if they are names."""
    if not (source and target and source.isdecimal() and target.isdecimal()):
        return []
    require(int(source) and int(target), "Columns are counted from 1. Raise `source` and `target` by one.")
    return [int(source) - 1, int(target) - 1]


def no_such_columns(names: Iterable[str], source: str | None, target: str | None, place: str) -> UserError:
    """Return the error for a `source` and `target` that are not both among `names`."""
    cause = f"cannot find both {source!r} and {target!r}" if source else "cannot tell the source from the target"
    found = ", ".join(repr(name[:40]) for name in islice(names, 20))
    return UserError(f"{place}: {cause} among {found}. Set `source` and `target` to two names, or to column numbers.")


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", "-").split())


def _require_one(names: Sequence[str], found: list[int], wanted: str, place: str) -> None:
    choices = " or ".join(repr(names[index]) for index in found)
    require(len(found) == 1, f"{place}: {wanted!r} could mean {choices}. Give a name that fits one, or column numbers.")
