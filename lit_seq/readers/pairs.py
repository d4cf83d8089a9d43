"""Pairs from a table's rows, from records with named fields, or from the lines of each side."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from lit_seq.errors import UserError, require
from lit_seq.readers.account import Account, describe, judge, list_labels
from lit_seq.readers.columns import (
    column_numbers,
    find_columns,
    find_header,
    find_side,
    is_header,
    may_default,
    no_such_columns,
    other_varieties,
)
from lit_seq.readers.languages import is_language
from lit_seq.readers.tables import first_rows, unwrap

_MOST_NAMES = 1000  # of a file's keys, which are remembered for messages


@dataclass(slots=True)
class Row:
    """A source sentence and its references, with the number of its line or record in the file, counted from 1."""

    line: int
    source: str
    targets: tuple[str, ...]
    fields: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.line, self.source, self.targets))


def find_fields(names: Sequence[str], fields: Sequence[str], place: str) -> list[int]:
    """Return the position of each of `fields`, which are names or column numbers."""
    columns = []
    for field in fields:
        found = find_side(names, field, None, place)
        if not found and field.isdecimal() and 0 < int(field) <= len(names):
            found = [int(field) - 1]
        require(len(found) == 1, f"{place}: there is no column {field!r} among {list_labels([*map(repr, names)])}.")
        columns += found
    return columns


class Reading(NamedTuple):
    """A file's pairs, to be streamed once, and the account of where in the file they come from."""

    rows: Iterator[Row]
    accounts: list[Account]


class _Layout(NamedTuple):
    """The columns to read in a table of some width, and the index of its first row of pairs."""

    columns: list[int]
    width: int
    start: int
    has_header: bool


def pairs_from_rows(
    rows: Iterator[tuple[int, list[str]]], source: str | None, target: str | None, name: str, fields: Sequence[str] = ()
) -> Reading:
    """Read the pairs in a table's numbered rows, leaving out its titles and its header."""
    sample = first_rows(rows, lambda row: len(row[1]))
    if not sample:
        return Reading(iter(()), [])
    columns, width, start, has_header = layout = _find_layout(sample, source, target, name)
    last, numbered = max(columns), bool(column_numbers(source, target))
    header = sample[start - 1][1] if has_header else None
    extra = find_fields(header or [str(number + 1) for number in range(width)], fields, name)
    columns = [*columns[:2], *(column for column in columns[2:] if column not in extra)]
    last = max([last, *extra])

    def stream() -> Iterator[Row]:
        for line, cells in chain(sample[start:], rows):
            if cells == header:  # as where tables were joined end to end
                continue
            if len(cells) > width and not numbered and any(cells[last + 1 :]):
                raise UserError(
                    f"{name}, line {line}: {len(cells)} cells in a table of {width} columns. Quote the text that holds "
                    "the delimiter. If the extra cells are to be ignored, set `source` and `target` to column numbers."
                )
            cells += [""] * (last + 1 - len(cells))
            targets = tuple(cells[column] for column in columns[1:])
            yield Row(line, cells[columns[0]], targets, tuple(cells[column] for column in extra))

    return Reading(stream(), [_account_for_rows(sample, layout, numbered, name)])


def pairs_from_records(
    records: Iterator[tuple[int, dict[str, Any]]],
    source: str | None,
    target: str | None,
    name: str,
    fields: Sequence[str] = (),
) -> Reading:
    """Read the pairs in numbered records. A record may lack a side, as long as some record has both."""
    sample = first_rows((each for each in records if each[1]), lambda each: len(str(each)))
    if not sample:
        return Reading(iter(()), [])
    numbers, first = column_numbers(source, target), list(sample[0][1])
    if numbers and max(numbers) < len(first):  # the first record turns numbers into names, as key order may vary
        source, target = (first[number] for number in numbers)
    seen = dict.fromkeys(key for _, record in sample for key in record)
    # Where no record has both, en and en-US are one column that two programs have filled.
    ignored = {key for _, record in sample for key in other_varieties(list(record), source, target)}
    found = False
    extra = [list(seen)[column] for column in find_fields(list(seen), fields, name)]

    @lru_cache(maxsize=1024)
    def sides(keys: tuple[str, ...]) -> tuple[list[str], list[str]]:
        nonlocal found
        seen.update(dict.fromkeys(keys) if len(seen) < _MOST_NAMES else {})
        keys = tuple(key for key in keys if key not in ignored)
        if columns := find_columns(keys, source, target, name):
            found = True
            return [keys[columns[0]]], [keys[column] for column in columns[1:]]
        sources, targets = (find_side(keys, *pair, name) for pair in ((source, target), (target, source)))
        return [keys[column] for column in sources], [keys[column] for column in targets]

    def stream() -> Iterator[Row]:
        for line, record in chain(sample, records):
            if record:
                source_keys, target_keys = sides(tuple(record))
                sources = [text for key in source_keys for text in _texts(record[key], key, name, line)]
                targets = [text for key in target_keys for text in _texts(record[key], key, name, line)]
                if len(sources) > 1:
                    raise UserError(f"{name}, line {line}: the source is a list of texts. Join it into one string.")
                cells = tuple("" if record.get(key) is None else unwrap(str(record[key])) for key in extra)
                yield Row(line, "".join(sources), tuple(targets) or ("",), cells)
        if not found:
            raise no_such_columns(seen, source, target, name)

    chosen = [sides(tuple(record)) for _, record in sample]
    sources, targets = (list(dict.fromkeys(key for keys in chosen for key in keys[side])) for side in (0, 1))
    read = sources + targets
    table = [[str(record.get(key) or "") for _, record in sample] for key in read]
    columns = describe(*([*map(repr, keys)] for keys in (sources, targets, [key for key in seen if key not in read])))
    return Reading(stream(), [Account(name, columns, judge(name, [*map(repr, read)], table, range(len(read))))])


def align(sides: Sequence[Iterable[str]], names: Sequence[str], fields: int = 0) -> Iterator[Row]:
    """Pair stripped lines by position. One side may outlast another only by blank lines."""
    rows = zip_longest(*sides)
    end = len(sides) - fields
    for line, texts in enumerate(rows, 1):
        if None in texts:
            break
        yield Row(line, texts[0], texts[1:end], texts[end:])
    else:
        return
    counts, uneven = [line - 1] * len(sides), False
    for rest in chain([texts], rows):
        counts = [count + (text is not None) for count, text in zip(counts, rest, strict=True)]
        uneven = uneven or any(rest)
    if uneven:
        sizes = ", ".join(f"{name} has {count:,} lines" for name, count in zip(names, counts, strict=True))
        raise UserError(f"The sides differ in length: {sizes}. Add or remove lines so that they pair up one to one.")


def _find_layout(sample: list[tuple[int, list[str]]], source: str | None, target: str | None, name: str) -> _Layout:
    numbers = column_numbers(source, target)
    if not numbers and (named := find_header(sample, source, target, name)):
        index, columns = named
        return _Layout(columns, len(sample[index][1]), index + 1, True)

    rows = [cells for _, cells in sample]
    start = next((index for index, cells in enumerate(rows) if len(cells) > 1), 0)
    top = next((index for index, cells in enumerate(rows) if sum(map(bool, cells)) > 1), start)
    first, place = rows[top], f"{name}, line {sample[top][0]}"
    has_header = is_header(rows[top : top + 2])
    if numbers:
        widest = max(map(len, rows))
        require(max(numbers) < widest, f"{name} has {widest} columns. Set `source` and `target` from 1 to {widest}.")
        return _Layout(numbers, widest, top + 1 if has_header else start, has_header)
    if has_header and not source and sum(map(bool, first)) == 2:
        return _Layout([column for column, cell in enumerate(first) if cell], len(first), top + 1, True)
    names_one_side = any(find_side(first, side, None, place) for side in (source, target))
    if has_header or names_one_side or not may_default(source, target):
        raise no_such_columns(first, source, target, place)
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return _Layout([0, 1], max(widths, key=widths.__getitem__, default=2), start, False)


def _account_for_rows(sample: list[tuple[int, list[str]]], layout: _Layout, numbered: bool, name: str) -> Account:
    """Describe a layout. Refuse it if we chose a column that is not text, and there are others to choose from."""
    columns, _, start, has_header = layout
    header = sample[start - 1][1] if has_header else []
    table = list(zip_longest(header, *(cells for _, cells in sample[start:]), fillvalue=""))
    table += [("",) * len(table[0])] * (max(columns) + 1 - len(table))
    labels = [f"{number} ({next(filter(None, cells), '')[:30]!r})" for number, cells in enumerate(table, 1)]
    unused = [label for column, label in enumerate(labels) if column not in columns and any(table[column])]
    doubt = judge(name, labels, [cells[1:] for cells in table], columns)
    is_guess = not numbered and (not has_header or all(is_language(header[column]) for column in columns))
    require(
        not (doubt and is_guess and unused),
        f"{doubt} The columns are {list_labels(labels)}. Set `source` and `target` to the numbers of the two to read.",
    )
    parts = [describe([labels[columns[0]]], [labels[column] for column in columns[1:]], unused)]
    parts.append(f"line {sample[start - 1][0]} was taken for a header" if has_header else "no header")
    if start > has_header:
        parts.append(f"the lines above line {sample[start - has_header][0]} were skipped")
    return Account(name, "; ".join(parts), doubt)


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
