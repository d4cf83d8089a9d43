"""Picks the source and the targets out of a table's rows or a file's records."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from lit_seq.errors import UserError, require
from lit_seq.readers.tables import first_rows, is_number, unwrap

_TITLE_ROWS = 20  # the header is among this many rows
_USUAL_NAMES = [("source", "target"), ("src", "tgt"), ("src", "trg")]
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}([-.][a-z0-9]+)*")
# Two of these in the first row mark a header that `source` and `target` do not name.
_HEADER_WORD = re.compile(
    r"(id|index|source|target|src|tgt|trg|ref|reference|text|sentence|translation|original|input|output|question|answer"
    r"|arabic|chinese|czech|dutch|english|french|german|hindi|italian|japanese|korean|polish|portuguese|russian|spanish"
    r"|swedish|turkish|ukrainian|vietnamese|deutsch|englisch|français|anglais|español|inglés"
    r"|ar|cs|de|en|es|fi|fr|hi|it|ja|ko|nl|pl|pt|ro|ru|sv|tr|uk|vi|zh|ces|cmn|deu|eng|fra|ita|jpn|por|rus|spa|zho)"
    r"(\d*|-\w+| (text|sentence))"
)


class Row(NamedTuple):
    """A source sentence and its references, with the number of its line or record in the file, counted from 1."""

    line: int
    source: str
    targets: tuple[str, ...]


def find_columns(names: Sequence[str], source: str | None, target: str | None, place: str) -> list[int]:
    """Return the positions among `names` of the source and of each target, or [] if either is missing.

    Names such as "source" and "target" serve where none were asked for, or languages that `names` lacks.
    """
    asked = [(source, target)] if source and target else []
    for source_name, target_name in asked + (_USUAL_NAMES if _may_default(source, target) else []):
        sources, targets = _match(names, source_name, place), _match(names, target_name, place)
        if sources and targets:
            _require_one(names, sources, source_name, place)
            return sources + targets
    return []


def no_such_columns(names: Iterable[str], source: str | None, target: str | None, place: str) -> UserError:
    """Return the error for a `source` and `target` that are not both among `names`."""
    cause = f"cannot find both {source!r} and {target!r}" if source else "cannot tell the source from the target"
    found = ", ".join(repr(name[:40]) for name in islice(names, 20))
    return UserError(f"{place}: {cause} among {found}. Set `source` and `target` to two names, or to column numbers.")


def pairs_from_rows(
    rows: Iterator[tuple[int, list[str]]], source: str | None, target: str | None, name: str
) -> Iterator[Row]:
    """Stream the pairs in a table's numbered rows, leaving out its titles and its header."""
    sample = first_rows(rows, lambda row: len(row[1]))
    if not sample:
        return
    start, width, columns = _layout(sample, source, target, name)
    last, numbered = max(columns), bool(_numbers(source, target))
    for line, cells in chain(sample[start:], rows):
        if len(cells) > width and not numbered and any(cells[last + 1 :]):
            raise UserError(
                f"{name}, line {line}: {len(cells)} cells in a table of {width} columns. Quote the text that holds "
                "the delimiter. If the extra cells are to be ignored, set `source` and `target` to column numbers."
            )
        cells += [""] * (last + 1 - len(cells))
        yield Row(line, cells[columns[0]], tuple(cells[column] for column in columns[1:]))


def pairs_from_records(
    records: Iterable[tuple[int, dict[str, Any]]], source: str | None, target: str | None, name: str
) -> Iterator[Row]:
    """Stream the pairs in numbered records. A record may lack a side, as long as some record has both."""
    seen: dict[str, None] = {}
    found = False

    @lru_cache(maxsize=1024)
    def sides(keys: tuple[str, ...]) -> tuple[list[str], list[str]]:
        nonlocal found
        seen.update(dict.fromkeys(keys) if len(seen) < 20 else {})
        if columns := find_columns(keys, source, target, name):
            found = True
            return [keys[columns[0]]], [keys[column] for column in columns[1:]]
        sources, targets = ([keys[i] for i in _match(keys, side, name)] if side else [] for side in (source, target))
        return sources, targets

    numbers = _numbers(source, target)
    for line, record in records:
        if numbers and max(numbers) < len(record):  # the first record turns numbers into names, as key order may vary
            source, target = (list(record)[number] for number in numbers)
        numbers = []
        if record:
            source_keys, target_keys = sides(tuple(record))
            sources = [text for key in source_keys for text in _texts(record[key], key, name, line)]
            targets = [text for key in target_keys for text in _texts(record[key], key, name, line)]
            if len(sources) > 1:
                raise UserError(f"{name}, line {line}: the source is a list of texts. Join it into one string.")
            yield Row(line, "".join(sources), tuple(targets) or ("",))
    if seen and not found:
        raise no_such_columns(seen, source, target, name)


def _layout(
    sample: list[tuple[int, list[str]]], source: str | None, target: str | None, name: str
) -> tuple[int, int, list[int]]:
    """Return the index in `sample` of the first row of data, the table's width, and the columns to read."""
    numbers = _numbers(source, target)
    for index, (line, cells) in enumerate([] if numbers else sample[:_TITLE_ROWS]):
        if columns := find_columns(cells, source, target, f"{name}, line {line}"):
            return index + 1, len(cells), columns

    start = next((index for index, (_, cells) in enumerate(sample) if len(cells) > 1), 0)
    rows = [cells for _, cells in sample[start:]]
    index, first = next(((index, cells) for index, cells in enumerate(rows) if sum(map(bool, cells)) > 1), (0, rows[0]))
    place, words = f"{name}, line {sample[start + index][0]}", {_fold(cell) for cell in first if cell}
    is_header = sum(bool(_HEADER_WORD.fullmatch(word)) for word in words) > 1
    after_header = start + index + 1
    if numbers:
        widest = max(map(len, rows))
        require(max(numbers) < widest, f"{name} has {widest} columns. Set `source` and `target` from 1 to {widest}.")
        return after_header if is_header else start, widest, numbers
    if is_header and not source and len(words) == 2:
        return after_header, len(first), [column for column, cell in enumerate(first) if cell][:2]
    if is_header or not _may_default(source, target) or words & {_fold(source or ""), _fold(target or "")}:
        raise no_such_columns(first, source, target, place)

    width = Counter(len(cells) for cells in rows if len(cells) > 1).most_common(1)[0][0] if len(first) > 1 else 2
    for column in (0, 1) if any(any(cells[2:]) for cells in rows) else ():
        require(
            any(cells[column] and not is_number(cells[column]) for cells in rows[1:] or rows if len(cells) > 1),
            f"{name}: column {column + 1} holds no text. Set `source` and `target` to column names or numbers.",
        )
    return start, width, [0, 1]


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", "-").split())


def _match(names: Sequence[str], wanted: str, place: str) -> list[int]:
    """Find a name itself, or else a language with a region (en-US for en), or else numbered ones (ref0 for ref)."""
    if names.count(wanted) == 1:
        return [names.index(wanted)]
    folded, stem = [_fold(name) for name in names], re.escape(_fold(wanted))
    region = r"(-[a-z0-9]{2,8})+" if _LANGUAGE_CODE.fullmatch(_fold(wanted)) else ""
    for pattern in (stem, stem + region):
        if found := [index for index, name in enumerate(folded) if re.fullmatch(pattern, name)]:
            _require_one(names, found, wanted, place)
            return found
    return [index for index, name in enumerate(folded) if re.fullmatch(stem + r"[- ]?\d+", name)]


def _require_one(names: Sequence[str], found: list[int], wanted: str, place: str) -> None:
    choices = " or ".join(repr(names[index]) for index in found)
    require(len(found) == 1, f"{place}: {wanted!r} could mean {choices}. Give a name that fits one, or column numbers.")


def _may_default(source: str | None, target: str | None) -> bool:
    """Whether `source` and `target` are absent or language codes, which a table need not spell out."""
    return all(not side or _LANGUAGE_CODE.fullmatch(_fold(side)) for side in (source, target))


def _numbers(source: str | None, target: str | None) -> list[int]:
    """Return the positions that `source` and `target` give as column numbers, or [] if they are names."""
    if not (source and target and source.isdecimal() and target.isdecimal()):
        return []
    require(int(source) and int(target), "Columns are counted from 1. Raise `source` and `target` by one.")
    return [int(source) - 1, int(target) - 1]


def _texts(value: Any, key: str, name: str, line: int) -> list[str]:
    """Return the texts in a field: one, unless it is a list of references."""
    if isinstance(value, list) and all(type(item) is int for item in value):  # token ids
        return [" ".join(map(str, value))]
    texts = []
    for item in value if isinstance(value, list) else [value]:
        if not (item is None or type(item) in (str, int)):
            raise UserError(f"{name}, line {line}: {key!r} holds {item!r:.40}, not text. Name a field of text.")
        texts.append(text := "" if item is None else unwrap(str(item)))
        try:
            text.encode()
        except UnicodeEncodeError:
            raise UserError(f"{name}, line {line}: {key!r} holds half of a surrogate pair. Remove it.") from None
    return texts
