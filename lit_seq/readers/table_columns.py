"""Chooses a table's columns by name, language or number, and reports which were chosen."""

import os
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from lit_seq.csv_writer import UNREVIEWED, from_cell
from lit_seq.errors import UserError, require, say
from lit_seq.readers.language_codes import fold, is_language, is_language_code, language_tag
from lit_seq.readers.lines import extension, format_of, read_lines, unwrap
from lit_seq.readers.localization import UNSTATED, Marked
from lit_seq.readers.tables import Delimited, FindColumns, Record, Table, cell_text, is_missing, read_table, read_tables

Pair: TypeAlias = tuple[int, str, tuple[str, ...], tuple[str, ...]]  # line, source, targets, fields

_DEFAULT_NAMES = [("source", "target"), ("src", "tgt"), ("src", "trg")]
_TRANSLATION_COLUMNS = {"source": "1", "msgid": "1", "target": "2", "msgstr": "2"}  # of XLIFF and gettext
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}([-.][a-z0-9]+)*")
_REGION = r"(-[a-z0-9]{2,8})+"
_WORD = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)(-[A-Za-z]+)?('[A-Za-z]+)?")  # unlike msg_0, saveFile, a.b or a-long-key
_TOKEN_IDS = re.compile(r"\[?\d+(,? \d+)+\]?")
_MAX_LISTED = 12
_MAX_LABELS = 3
_ROWS_TO_TELL_LABELS = 20


class NoSuchColumnsError(UserError):
    """A table lacks the source or the target. `names` are the columns that it has."""

    names: Sequence[str] = ()


class ColumnReport(NamedTuple):
    """Which columns of the table `name` are read, and a warning if one of them does not look like text."""

    name: str
    columns: str
    doubt: str = ""

    @property
    def direction(self) -> str:
        """The languages of the columns that are read, as in `en → de`; or "" unless the table names both."""
        names = re.findall(r"'([^']*)'", self.columns.partition("; ")[0])
        tags = [language_tag(name).partition("-")[0] for name in names[:2]]
        return " → ".join(tags) if len(tags) == 2 and all(tags) else ""


class NamedColumns(NamedTuple):
    """An open table: its `header`, the `chosen` columns as the table spells them, and its `rows`, to be read once."""

    header: list[str]
    chosen: list[str]
    rows: Iterator[Record]

    def texts(self, row: Record) -> list[str]:
        """Return a row's chosen cells as text."""
        return [cell_text(row[name]) for name in self.chosen]


def open_columns(
    table: Any, wanted: Sequence[str | int], encoding: str | None = None, name: str = "", bare: bool = False
) -> NamedColumns:
    """Start to read a table of which some columns are used, and the others are carried along.

    Args:
        table: A path, a data frame, a Hugging Face dataset, or a list of dicts.
        wanted: The names of the columns to choose, or their numbers from 1.
        encoding: The encoding of a file that is not UTF-8 and has no byte-order mark.
        name: What to call the table in a message, if not by its path.
        bare: Also accept a file with no header, if it has exactly the `wanted` columns, in that order.
    """
    names = [str(column) for column in wanted]
    is_numbered = all(map(str.isdecimal, names))

    def find(cells: Sequence[str], place: str) -> Sequence[int]:
        is_header = not is_numbered and all(find_column(cells, column, None, place) for column in names)
        return range(len(cells)) if is_header else []

    if not isinstance(table, str | os.PathLike) and not hasattr(table, "columns"):
        table = list(table)
    ragged = is_numbered and bool(read_table(table, find, encoding, name, ragged=True).first_row)
    first, again = (read_table(table, find, encoding, name, ragged) for _ in range(2))  # a late record may add a key
    header = keys = list(dict.fromkeys(first.header) | {key: None for _, record in first for key in record}) or names
    rows = iter(again)
    if first.first_row:
        line, cells = first.first_row
        rows = dropwhile(lambda row: row[0] < line, rows)  # titles
        if not (is_numbered and max(map(int, names)) <= len(keys)):
            if not bare or len(keys) != len(names) or any(find_column(cells, column, None, "") for column in names):
                find_fields(cells, names, f"{first.name}, line {line}")  # raises, and names the one that is missing
            header = names
        say(f"{first.name} has no header that names the columns, so line {line} is read as a row.")
    chosen = [header[column] for column in find_fields(header, names, first.name)]
    return NamedColumns(header, chosen, (dict(zip(header, map(row.get, keys), strict=True)) for _, row in rows))


def read_pairs(
    table: Any, source: str | None, target: str | None, encoding: str | None, fields: Sequence[str]
) -> list[tuple[Iterator[Pair], ColumnReport]]:
    """Start to read the pairs of a table, or of each of its sheets."""
    file_format = format_of(table) if isinstance(table, Path) else None
    if file_format in (".xliff", ".po"):
        source = _TRANSLATION_COLUMNS.get(source or "source", source)
        target = _TRANSLATION_COLUMNS.get(target or "target", target)
    is_numbered = bool(source and target and source.isdecimal() and target.isdecimal())
    find: FindColumns = (lambda cells, place: []) if is_numbered else find_pair(source, target)
    tables = read_tables(table, find, encoding, ragged=is_numbered)
    if file_format == "" and tables[0].first_row and not is_numbered and extension(table) != ".csv":
        require(
            not Delimited(table, encoding).is_prose(),
            f"{table} is not a table: no tab divides its lines, and any commas look like punctuation. If it is one "
            "side of a corpus, give [SOURCE_FILE, TARGET_FILE]. If it is a table, add a header row or name it .csv.",
        )
    return [_pairs(sheet, source, target, fields, is_numbered) for sheet in tables if sheet.header]


def find_pair(source: str | None, target: str | None) -> FindColumns:
    """Return a function that finds the columns of the source and of each target, or [] if either is missing.

    If `source` and `target` are unset, or are language codes that the table lacks, it falls back first on a review
    table's layout (the source, "output", "status"), and then on names such as "source" and "target".
    """

    def find(names: Sequence[str], place: str) -> list[int]:
        usual = [*_written_for_review(names, source), *_DEFAULT_NAMES] if _may_default(source, target) else []
        for first, second in [(source, target), *usual]:
            sources = find_column(names, first, second, place)
            targets = find_column(names, second, first, place)
            if sources and targets:
                return _only(names, sources, first, place) + targets
        return []

    return find


def find_column(names: Sequence[str], wanted: str | None, other: str | None, place: str) -> list[int]:
    """Return the indices of the columns that match `wanted`, excluding the column of the `other` side.

    Sought in turn are the name itself, a language with a region (en-US for en), the language by another name (Suomi
    for fi), and numbered names (ref0 for ref).
    """
    if not wanted:
        return []
    if names.count(wanted) == 1:
        return [names.index(wanted)]
    name = fold(wanted)
    taken = fold(other or "")
    folded = ["" if spelling == taken != name else spelling for spelling in map(fold, names)]
    stem = re.escape(name)
    attempts = [(folded, stem), (folded, stem + (_REGION if _LANGUAGE_CODE.fullmatch(name) else "[- ](text|sentence)"))]
    if tag := language_tag(name):
        tags = ["" if code == language_tag(taken) != tag else code for code in map(language_tag, folded)]
        attempts += [(tags, tag), (tags, tag + _REGION)]
    for spellings, pattern in attempts:
        if matches := [index for index, spelling in enumerate(spellings) if re.fullmatch(pattern, spelling)]:
            return _only(names, matches, wanted, place)
    return [index for index, spelling in enumerate(folded) if re.fullmatch(stem + r"[- ]?\d+", spelling)]


def find_fields(names: Sequence[str], fields: Sequence[str], place: str) -> list[int]:
    """Return the position among `names` of each of `fields`, which are names or column numbers."""
    columns = []
    for field in fields:
        is_number = field.isdecimal() and 0 < int(field) <= len(names) and field not in names
        matches = [int(field) - 1] if is_number else find_column(names, field, None, place)
        require(len(matches) == 1, f"{place}: there is no column {field!r} among {_quoted(names)}. Choose or add one.")
        columns += matches
    return columns


def no_such_columns(names: Sequence[str], source: str | None, target: str | None, place: str) -> UserError:
    """Return the error for a `source` and `target` that are not both among `names`."""
    cause = f"cannot find both {source!r} and {target!r}" if source else "cannot tell the source from the target"
    error = NoSuchColumnsError(
        f"{place}: {cause} among {_quoted(names)}. Set `source` and `target` to two names or numbers."
    )
    error.names = names
    return error


def marks_unreviewed(table: Any, encoding: str | None) -> bool:
    """Whether a table can mark translations as unreviewed: it is gettext or XLIFF, or has a `status` column."""
    file_format = format_of(table) if isinstance(table, Path) else None
    if file_format in (".po", ".xliff", ".tmx"):
        return file_format != ".tmx"
    if file_format == "" and "status" not in "".join(islice(read_lines(table, encoding), 1000)).casefold():
        return False  # which saves a pass over the whole file
    try:
        sheets = read_tables(table, lambda cells, _: [0] if "status" in map(fold, cells) else [], encoding, ragged=True)
    except UserError:  # several sheets, none with that column. Any other fault is raised when the pairs are read
        return False
    return any("status" in map(fold, sheet.header) for sheet in sheets)


def is_text(cells: Sequence[str], rows: int = 0) -> bool:
    """Whether a column varies, and most of its cells hold a word or token ids, and not a key, a number or a code.

    Args:
        cells: The first cells of the column.
        rows: The number of distinct rows that the cells come from. Few values over many rows are labels, not text.
    """
    filled = [cell for cell in cells if cell]
    is_label = rows >= _ROWS_TO_TELL_LABELS and len(set(filled)) <= _MAX_LABELS
    texts = [cell for cell in filled if any(map(_is_word, cell.split())) or _TOKEN_IDS.fullmatch(cell)]
    return bool(filled) and not is_label and 2 * sum(not is_language_code(cell) for cell in texts) >= len(filled)


def _pairs(
    table: Table, source: str | None, target: str | None, fields: Sequence[str], is_numbered: bool
) -> tuple[Iterator[Pair], ColumnReport]:
    """Read a table's pairs. A record may lack a side if some record has both. An unreviewed target is left empty."""
    names = ", ".join([source or "the source", *fields])
    source, target = _name_sides(table, source, target, is_numbered)
    if table.first_row and not all(map(str.isdecimal, fields)):
        cure = f"Its first row is {_quoted(table.first_row[1])}. Add a header, or give column numbers."
        raise UserError(f"{table.name} has no header that names {names}. {cure}")
    field_keys = [table.header[column] for column in find_fields(table.header, fields, table.name)]
    layouts = dict.fromkeys(tuple(record) for _, record in table.sample) or [tuple(table.header)]
    # Where no record has both, en and en-US are one column that two programs have filled.
    ignored = {key for keys in layouts for key in _other_varieties(keys, source, target)}

    status = next((key for key in table.header if fold(key) == "status"), None)

    @lru_cache(maxsize=1024)
    def sides(keys: tuple[str, ...]) -> tuple[list[str], list[str]]:
        if source in keys and target in keys:
            return [str(source)], [str(target)]
        if keys[1:] == (UNSTATED,):  # the unstated language is the side that the other column is not
            is_reversed = find_column(keys[:1], target, source, table.name)
            return ([keys[1]], [keys[0]]) if is_reversed else ([keys[0]], [keys[1]])
        names = [key for key in keys if key not in ignored]
        columns = find_pair(source, target)(names, table.name)
        sources = [names[column] for column in columns[:1] or find_column(names, source, target, table.name)]
        targets = [names[column] for column in columns[1:] or find_column(names, target, source, table.name)]
        return sources, [key for key in targets if key not in field_keys] or targets

    def stream() -> Iterator[Pair]:
        has_both = not table.sample
        for line, record in table:
            source_keys, target_keys = sides(tuple(record))
            has_both = has_both or bool(source_keys and target_keys)
            sources = _texts(record, source_keys, table.name, line)
            if len(sources) > 1:
                raise UserError(f"{table.name}, line {line}: the source is a list of texts. Join it into one string.")
            cells = tuple(map(cell_text, map(record.get, field_keys))) if field_keys else ()
            targets = _texts(record, target_keys, table.name, line)
            if status and cell_text(record.get(status)).casefold() == UNREVIEWED:
                targets = ("",)
            elif status or target_keys == ["output"]:  # lit_seq's own tables escape formulas with an apostrophe
                targets = tuple(map(from_cell, targets))
                sources = tuple(map(from_cell, sources)) if source_keys == ["source"] else sources
            yield line, sources[0], targets, cells
        if not has_both:
            raise no_such_columns(table.header, source, target, table.name)

    sources, targets = ([*dict.fromkeys(key for keys in layouts for key in sides(keys)[side])] for side in (0, 1))
    return stream(), _report(table, sources, targets, field_keys, is_numbered)


def _name_sides(
    table: Table, source: str | None, target: str | None, is_numbered: bool
) -> tuple[str | None, str | None]:
    """Turn column numbers into names, and choose the two columns of a table that does not name the sides."""
    header = table.header
    if is_numbered:
        numbers = [int(str(side)) for side in (source, target)]
        require(
            min(numbers) > 0 and max(numbers) <= len(header),
            f"{table.name} has {len(header)} columns, counted from 1. Set `source` and `target` to two of those.",
        )
        return header[numbers[0] - 1], header[numbers[1] - 1]
    if not table.first_row:
        named = [key for key in header if not re.fullmatch(r"(\.\d+)?", key)]
        if len(named) > 2 and "status" in named:
            named = [key for key in named if key not in ("status", "review")]
        if not source and len(named) == 2 and not find_pair(source, target)(named, table.name):
            return named[0], named[1]
        if "output" in header and _may_default(source, target) and not find_pair(source, target)(header, table.name):
            columns = {key: [cell_text(record.get(key)) for _, record in table.sample] for key in named}
            texts = [key for key, cells in columns.items() if key != "output" and is_text(cells)]
            if len(texts) == 1 and _may_be(texts[0], source):
                return texts[0], "output"
        if table.notes and not find_pair(source, target)(header, table.name):  # records have names of their own
            raise no_such_columns(header, source, target, table.name)
        return source, target
    require(len(header) > 1, f"{table.name} is not a table: it has one column. Quote any cells that hold a comma.")
    line, cells = table.first_row
    place = f"{table.name}, line {line}"
    if any(find_column(cells, side, None, place) for side in (source, target)) or not _may_default(source, target):
        raise no_such_columns(cells, source, target, place)
    return header[0], header[1]


def _report(table: Table, sources: list[str], targets: list[str], fields: list[str], is_numbered: bool) -> ColumnReport:
    """Report the chosen columns. Raise a `UserError` if a guessed column is not text while others are unused."""
    columns = {key: [cell_text(record.get(key)) for _, record in table.sample] for key in table.header}
    labels = {}
    for number, (key, cells) in enumerate(columns.items(), 1):
        example = next(filter(None, cells), "") if table.first_row else key
        labels[key] = f"{number} ({example[:30]!r})" if table.notes else repr(key)
    read = sources + targets
    unused = [key for key, cells in columns.items() if key not in read + fields and any(cells)]
    rows = len(set(zip(*columns.values(), strict=True)))
    doubted = [key for key in read if rows and not is_text(columns[key], rows)]
    doubt = f"{table.name}: column {labels[doubted[0]]} does not look like text." if doubted else ""
    is_guess = table.notes and not is_numbered and (table.first_row or all(map(is_language, read)))
    require(
        not (doubt and is_guess and unused),
        f"{doubt} The columns are {_listed(labels.values())}. Set `source` and `target` to the numbers of two of them.",
    )
    parts = [f"{_listed(map(labels.get, sources))} → {_listed(map(labels.get, targets))}"]
    if fields:
        parts.append(f"also read: {_listed(map(labels.get, fields))}")
    parts.append(f"unused: {_listed(map(labels.get, unused))}")
    return ColumnReport(table.name, "; ".join(parts + table.notes), doubt)


def _texts(record: Record, keys: list[str], name: str, line: int) -> tuple[str, ...]:
    texts = []
    for key in keys:
        value = record[key]
        for item in [value] if isinstance(value, str) else _items(value, f"{name}, line {line}: {key!r}"):
            texts.append(item if isinstance(item, Marked) else unwrap(item))
            try:
                texts[-1].encode()
            except UnicodeEncodeError:
                raise UserError(f"{name}, line {line}: {key!r} holds half of a surrogate pair. Remove it.") from None
    return tuple(texts) or ("",)


def _items(value: Any, place: str) -> list[str]:
    """Return the texts in a non-string cell. A list of integers is token ids, and any other list is references."""
    value = value.tolist() if hasattr(value, "tolist") else value
    items = value if isinstance(value, list) else [value]
    if all(type(item) is int for item in items):
        return [" ".join(map(str, items))]
    are_texts = all(isinstance(item, str) or type(item) is int or is_missing(item) for item in items)
    require(are_texts, f"{place} holds {value!r:.40}, not text. Name a field of text.")
    return list(map(cell_text, items))


def _other_varieties(names: Sequence[str], source: str | None, target: str | None) -> set[str]:
    """Return the regional variants, such as pt-BR, of any side that `names` also holds without a region, as pt."""
    sides = {fold(side) for side in (source, target) if side}
    regions = tuple(f"{side}-" for side in sides.intersection(map(fold, names)))
    return {name for name in names if fold(name).startswith(regions) and fold(name) not in sides}


def _may_default(source: str | None, target: str | None) -> bool:
    """Whether `source` and `target` are absent or language codes, which a table need not spell out."""
    return all(not side or _LANGUAGE_CODE.fullmatch(fold(side)) for side in (source, target))


def _written_for_review(names: Sequence[str], source: str | None) -> list[tuple[str, str]]:
    neighbours = zip(names, names[1:], map(fold, names[2:]), strict=False)
    return [
        (first, second)
        for first, second, third in neighbours
        if (fold(second), third) == ("output", "status") and _may_be(first, source)
    ]


def _may_be(name: str, language: str | None) -> bool:
    """Whether the column `name` may hold `language`, which is so unless it is named for another language."""
    return not (language and is_language(name)) or bool(find_column([name], language, None, ""))


def _only(names: Sequence[str], found: list[int], wanted: str | None, place: str) -> list[int]:
    choices = " or ".join(repr(names[index]) for index in found)
    require(len(found) == 1, f"{place}: {wanted!r} could mean {choices}. Give a name that fits one, or column numbers.")
    return found


def _is_word(token: str) -> bool:
    """Whether a token is a word. Beyond ASCII any letter will do, since some scripts put no spaces between words."""
    if token.isascii():
        return bool(_WORD.fullmatch(token.strip(string.punctuation.replace("_", ""))))
    return any(map(str.isalpha, token)) and "://" not in token


def _quoted(names: Iterable[str]) -> str:
    return _listed(repr(name[:40]) for name in names)


def _listed(labels: Iterable[Any]) -> str:
    shown = list(labels) or ["none"]
    return ", ".join(shown[:_MAX_LISTED]) + (", …" if len(shown) > _MAX_LISTED else "")
