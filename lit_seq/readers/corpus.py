"""Opens a parallel or monolingual corpus from a file, a prefix, a folder, a glob pattern or Python data."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

from lit_seq.errors import UserError, counted, require
from lit_seq.readers.annotations import read_sentences
from lit_seq.readers.folders import Listing, find_members, list_files, read_member
from lit_seq.readers.language_codes import language_tag
from lit_seq.readers.lines import (
    COMPRESSED,
    extension,
    format_of,
    not_text,
    plain_name,
    read_lines,
    require_content,
    unwrap,
)
from lit_seq.readers.table_columns import (
    ColumnReport,
    find_column,
    find_fields,
    find_pair,
    marks_unreviewed,
    no_such_columns,
    read_pairs,
)
from lit_seq.readers.tables import Delimited, cell_text, is_missing, is_table

TextSpec: TypeAlias = str | Path | Sequence[str | Path]
CorpusSpec: TypeAlias = str | Path | Sequence[TextSpec] | Mapping[str, Any]
_Item = TypeVar("_Item")

SEPARATOR = "\ufdd0"  # joins the cells of a multi-column source: a Unicode noncharacter, which `strip` keeps
_PATH = re.compile(r"\S*[\w*]\.[A-Za-z][\w-]*|[^\s/]*/\S+|[^\s/:]*/.*\w\.\w+")  # has an extension, or a folder
_EXTENSIONS = ("txt", "tsv", "csv", "json", "jsonl", "parquet", "tmx", "xlsx", "conll", "conllu", "gz", "bz2", "xz")
_TABLE = re.compile(r"\.(po|xlf|\w*xliff|tmx|[ct]sv|jsonl?|parquet|xlsx?|ods|zip)")
_MAX_LAYOUTS_SHOWN = 3


class Row(NamedTuple):
    """A source, its references and its extra `fields`, with its line or record number in the file, counted from 1."""

    line: int
    source: str
    targets: tuple[str, ...]
    fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Corpus(Generic[_Item]):
    name: str
    files: tuple[Path, ...]
    _read: Callable[[], Iterator[_Item]] = field(repr=False)
    settings: tuple[str | None, ...] = ()
    parts: tuple[Self, ...] = field(default=(), repr=False, kw_only=True)

    @classmethod
    def merged(cls, listing: Listing, parts: Sequence[Self], kind: str, cure: str) -> Self:
        """Concatenate the corpora of a folder or a glob pattern into one corpus."""
        files = tuple(file for part in parts for file in part.files)
        settings = tuple(json.dumps([len(part.files), *part.settings]) for part in parts)
        return cls(listing.describe(files, kind, cure), files, partial(chain, *parts), settings, parts=tuple(parts))

    def __iter__(self) -> Iterator[_Item]:
        return self._read()

    def digest(self) -> str:
        """Return a hash of the content and of the settings that change what is read. Paths play no part in it."""
        digest = hashlib.sha256(json.dumps(self.settings).encode())
        for file in self.files:
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        if not self.files:
            for item in self:
                content = [*item[:3], *item.fields] if isinstance(item, Row) else item
                digest.update(json.dumps(content).encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class PairCorpus(_Corpus[Row]):
    """A parallel corpus: re-iterable sentence pairs. Each text is stripped and on one line, and may be empty.

    Attributes:
        name: What to call the corpus in a message.
        files: The files that the corpus is read from; none if it is in memory.
        settings: The reading options, such as columns and encoding, that go into `digest` beside the content.
        parts: The corpora that are concatenated, if this is a folder or a glob pattern.
        table: The file or the data frame whose columns are read, if there is one.
        encoding: The encoding of the `table` file.
    """

    _reports: Callable[[], list[ColumnReport]] = field(default=list, repr=False)
    table: Any = field(default=None, repr=False, compare=False)
    encoding: str | None = None

    @cached_property
    def needs_approval(self) -> bool:
        """Whether the table has a review status. An unreviewed translation is then read as an empty target."""
        return self.table is not None and marks_unreviewed(self.table, self.encoding)

    def column_reports(self) -> list[ColumnReport]:
        """Report which columns of a table, or of each of its sheets, are read. Line-aligned files have no report."""
        if not (reports := [report for part in self.parts for report in part.column_reports()]):
            return self._reports()
        layouts = Counter(report.columns for report in reports)
        commonest = [f"{columns} (in {count:,})" for columns, count in layouts.most_common(_MAX_LAYOUTS_SHOWN)]
        doubt = next((report.doubt for report in reports if report.doubt), "")
        return [ColumnReport(self.name, " | ".join(commonest if len(layouts) > 1 else layouts), doubt)]

    def reversed(self) -> "PairCorpus":
        """Return the corpus in the reverse direction: each pair's first target is swapped with its source."""
        parts = tuple(part.reversed() for part in self.parts)
        settings = (*self.settings, "reversed")
        return replace(self, _read=partial(_read_backwards, self), settings=settings, parts=parts, _reports=list)


class TextCorpus(_Corpus[str]):
    """A monolingual corpus: re-iterable lines, blank ones included. `name` and `files` are as in `PairCorpus`."""


def open_pairs(
    spec: CorpusSpec,
    source: str | int | None = None,
    target: str | int | None = None,
    encoding: str | None = None,
    fields: Sequence[str | int] = (),
) -> list[PairCorpus]:
    """Find the parallel corpora that `spec` names. Faults within a file are raised on iteration.

    Args:
        spec: A prefix, a table, a folder, a glob pattern, `[source_file, target_file, ...]`, a data frame, a Hugging
            Face dataset, or a list of those; a list of dicts, or of `(source, target)` strings; or a mapping from
            each side's name to its lines or its files.
        source: The source's extension, column, key or language, or a column number counted from 1.
        target: The target's extension, column, key, language or column number. `ref` also finds `ref0`, `ref1`, etc.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
        fields: Further columns to read, by name or number. For a prefix, the extensions of further files.
    """
    source, target = (None if side is None else str(side) for side in (source, target))
    return _PairOpener(source, target, encoding, [str(name) for name in fields]).open(spec)


def open_joined(
    spec: CorpusSpec,
    names: Sequence[str],
    words: int,
    target: str | int | None,
    encoding: str | None,
    fields: Sequence[str | int] = (),
) -> list[PairCorpus]:
    """As `open_pairs`, for a source of the columns `names`: `words` columns of text or tags, and then the factors."""
    first, *others = map(str, names)
    opener = _PairOpener(first, None if target is None else str(target), encoding, [*others, *map(str, fields)])
    joined = []
    for corpus in replace(opener, more_sources=len(others)).open(spec):
        settings = (*corpus.settings, "joined", *names, str(words))
        joined.append(replace(corpus, _read=partial(_read_joined, corpus, names, words), settings=settings, parts=()))
    return joined


def open_text(spec: TextSpec, encoding: str | None = None) -> list[TextCorpus]:
    """Find the monolingual corpora in a file, a folder, a pattern or a list of those; or take a column of lines."""
    table: Any = spec
    if _is_frame(table):
        columns = list(table.columns if hasattr(table, "columns") else table.column_names)
        require(len(columns) == 1, f"The table has the columns {columns}. Pass the one that holds the text.")
        spec = table[columns[0]]
    items = _as_list(spec)
    if isinstance(spec, str | Path) or _are_files(items):
        return [_open_named_text(item, encoding) for item in items]
    lines = [re.sub(r"\r?\n", " ", line.removesuffix("\n").removesuffix("\r")) for line in _strings(items)]
    require(any(map(str.strip, lines)), "The list of lines holds no text.")
    return [TextCorpus("the list of lines", (), partial(iter, lines))]


def names_sets(spec: CorpusSpec, source: str | int | None, target: str | int | None) -> bool:
    """Whether `spec` maps set names to whole corpora, rather than the sides of one corpus to their lines or files."""
    if not isinstance(spec, Mapping) or not spec:
        return False
    source, target = (None if side is None else str(side) for side in (source, target))
    keys = [str(key) for key in spec]
    lists = [list(value) for value in spec.values() if isinstance(value, list | tuple) and value]
    holds_lines = any(isinstance(items[0], str) and not _are_files(items) for items in lists)
    if holds_lines or find_pair(source, target)(keys, "The mapping"):
        return False
    if any(find_column(keys, side, None, "The mapping") for side in (source, target)):
        missing = no_such_columns(keys, source, target, "The mapping")
        raise UserError(f"{missing} If these are the names of sets, name none after a language of the pair.")
    return True


def join_cells(cells: Sequence[str]) -> str:
    """Join the cells of a multi-column source with `SEPARATOR`. Return "" if all cells are blank."""
    cells = [cell.replace(SEPARATOR, "\ufffd").strip() for cell in cells]
    return SEPARATOR.join(cells) if any(cells) else ""


def require_labels(cells: Sequence[str], names: Sequence[str], words: int, place: str) -> None:
    """Raise a `UserError` unless each factor (the cells after the first `words`) has one label for each source word."""
    count = len(cells[0].split())
    for name, cell in zip(names[words:], cells[words:], strict=True):
        if (labels := len(cell.split())) != count:
            cause = f"{names[0]} has {counted(count, 'word')}, but {name} has {counted(labels, 'label')}"
            raise UserError(f"{place}: {cause}. Give one for each, with spaces.")


@dataclass(frozen=True)
class _PairOpener:
    """Implements `open_pairs`. The first `more_sources` of the `fields` are further columns of the source."""

    source: str | None
    target: str | None
    encoding: str | None
    fields: list[str]
    more_sources: int = 0

    def open(self, spec: Any) -> list[PairCorpus]:
        require(bool(self.source) == bool(self.target), "Set both `source` and `target`, or neither.")
        if isinstance(spec, str | Path) or _is_frame(spec):
            return [self._entry(spec)]
        if isinstance(spec, Mapping):
            return self._mapping(spec)
        items = _as_list(spec)
        if isinstance(items[0], Mapping):
            return [self._table(items)]
        entries = [item if isinstance(item, str | Path) or _is_frame(item) else _as_list(item) for item in items]
        groups = [entry for entry in entries if isinstance(entry, list)]
        if len(groups) == len(entries) and not _are_files([*chain(*groups[:100])], self.source, self.target):
            return [self._tuples(groups)]
        if all(isinstance(entry, str | Path) for entry in entries) and self._are_sides(entries):
            entries = [entries]
        return [self._entry(entry) for entry in entries]

    def _entry(self, entry: Any) -> PairCorpus:
        if _is_frame(entry):
            return self._table(entry)
        if len(names := _as_list(entry)) == 1:
            return self._named(names[0])
        files = [_require_file(name) for name in names]
        require(
            self.source == self.target or not (_ends_in(files[0], self.target) and _ends_in(files[1], self.source)),
            f"{files[0]} comes first, but `source` is {self.source!r}. List the source file first.",
        )
        extensions = list(map(extension, files))
        require(
            extensions[0] == extensions[1] or extensions[0] not in extensions[2:],
            f"{_join(files)} look like several corpora, not a source and its references. "
            "Give each its own brackets: [[a.de, a.en], [b.de, b.en]].",
        )
        sides, sources = self._split_listed(files)
        return replace(self._with_fields(sides, sources), files=(*files, *self._field_files(files[0], len(sources))))

    def _named(self, name: str | Path) -> PairCorpus:
        """Open a table or a prefix, or else a folder or a pattern."""
        table = _find_file(name)
        source_file = _find_file(f"{name}.{self.source}") if self.source else None
        targets = _find_references(f"{name}.{self.target}") if self.target else []
        if source_file and targets:
            require(not table, f"{name} is both a file and the prefix of {source_file}. Rename it, or list both sides.")
            return self._with_fields([source_file, *targets])
        if table:
            return self._table(table)
        if listing := list_files(name):
            return self._listing(listing)
        if source_file or targets:
            raise _not_found(f"{name}.{self.target if source_file else self.source}")
        sides = f"{name}.{self.source} and {name}.{self.target}"
        raise _not_found(name, f" as a file, nor as {sides if self.source else 'a prefix, without `source`'}")

    def _listing(self, listing: Listing) -> PairCorpus:
        """Open the tables, and the source files with their targets, among the files of a folder or a pattern."""
        sides = listing.sides(self.source, self.target) if self.source and self.target else {}
        paired = set(chain.from_iterable(sides.values()))
        parts = []
        for file in listing.candidates:
            if file in sides:
                parts.append(self._with_fields(sides[file]))
            elif file not in paired and (listing.is_explicit or self._holds_pairs(file)):
                require(
                    format_of(file) or not (_ends_in(file, self.source) or _ends_in(file, self.target)),
                    f"{listing.name} matches {file}, but not its other side. Give the folder, or end the pattern in *.",
                )
                parts.append(self._table(file, may_be_empty=True))
        if not (language_tag(self.source or "") and language_tag(self.target or "")):
            reports = [report for part in parts for report in part.column_reports()]
            directions = {report.direction: report.name for report in reports if report.direction}
            examples = " and ".join(f"{direction} in {name}" for direction, name in islice(directions.items(), 2))
            require(
                len(directions) < 2, f"{listing.name} mixes {examples}. Set `source` and `target`, or use a pattern."
            )
        cure = "For files such as a.de and a.en, set `source` and `target` to de and en."
        return PairCorpus.merged(listing, parts, "corpus of pairs", cure)

    def _mapping(self, spec: Mapping[str, Any]) -> list[PairCorpus]:
        keys = [str(key) for key in spec]
        if not (columns := find_pair(self.source, self.target)(keys, "The mapping")):
            raise no_such_columns(keys, self.source, self.target, "The mapping")
        fields = find_fields(keys, self.fields, "The mapping")
        columns = [*columns[:2], *(column for column in columns[2:] if column not in fields), *fields]
        values = [list(spec.values())[column] for column in columns]
        lists = list(map(_as_list, values))
        is_named = any(isinstance(value, str | Path) for value in values)
        if not is_named and not any(_are_files(items, self.source, self.target) for items in lists[:2]):
            return [self._lists(lists, [f"the list {keys[column]!r}" for column in columns])]
        require(len(set(map(len, lists))) == 1, "The mapping needs the same number of files for each side.")
        return [self._aligned(list(map(_require_file, names))) for names in zip(*lists, strict=True)]

    def _tuples(self, groups: list[list[Any]]) -> PairCorpus:
        for number, group in enumerate(groups, 1):
            require(len(group) > 1, f"Pair {number} of the list, {group!r:.60}, needs a source and a target.")
            require(len(group) == len(groups[0]), f"Pairs 1 and {number} of the list differ in their number of texts.")
        lists = list(zip(*groups, strict=True))
        numbers = [str(number + 1) for number in range(len(lists))]
        fields = find_fields(numbers, self.fields[self.more_sources :], "The list of pairs")
        sides, sources = self._split_listed(
            [column for column in range(len(lists)) if column < 2 or column not in fields]
        )
        return self._lists([lists[column] for column in sides + sources + fields], [])

    def _split_listed(self, listed: list[Any]) -> tuple[list[Any], list[Any]]:
        """Split `[source, *more_sources, *targets]` into `[source, *targets]` and `more_sources`."""
        first_target = 1 + self.more_sources
        require(len(listed) > first_target, f"Give all {first_target} source columns and then the target, in order.")
        return listed[:1] + listed[first_target:], listed[1:first_target]

    def _lists(self, lists: Sequence[Sequence[Any]], names: list[str]) -> PairCorpus:
        sides = len(lists) - len(self.fields)
        lines = [list(map(unwrap, _strings(texts))) for texts in lists[:sides]]
        lines += [list(map(cell_text, cells)) for cells in lists[sides:]]
        return PairCorpus("the list of pairs", (), partial(_align, lines, names, len(self.fields)))

    def _with_fields(self, sides: list[Path], sources: Sequence[Path] = ()) -> PairCorpus:
        """Open a source file and its target files, with the sibling files that have the fields' extensions."""
        fields = [*sources, *self._field_files(sides[0], len(sources))]
        return self._aligned(sides[:2] + [file for file in sides[2:] if file not in fields] + fields)

    def _field_files(self, source: Path, start: int) -> list[Path]:
        name = plain_name(source)
        stem = name.removesuffix(f".{self.source}") if _ends_in(source, self.source) else Path(name).stem
        return [_require_file(source.with_name(f"{stem}.{ending}")) for ending in self.fields[start:]]

    def _aligned(self, files: list[Path]) -> PairCorpus:
        for file in files:
            require_content(file, self.encoding)
            file_format = format_of(file, (self.source, self.target))
            if file_format not in ("", ".jsonl"):  # a semantic parser's targets may be lines of JSON
                raise not_text(file, file_format)
        settings = ("aligned", self.encoding, *self.fields[self.more_sources :])
        return PairCorpus(_join(files), tuple(files), partial(self._read_aligned, files), settings)

    def _read_aligned(self, files: list[Path]) -> Iterator[Row]:
        return _align([read_lines(file, self.encoding) for file in files], list(map(str, files)), len(self.fields))

    def _table(self, table: Any, may_be_empty: bool = False) -> PairCorpus:
        read = partial(self._read_table, table, may_be_empty)
        reports = partial(self._report_table, table)
        if not isinstance(table, Path):
            return PairCorpus("the table", (), read, (), reports, table)
        require_content(table, self.encoding)
        settings = ("table", self.source, self.target, self.encoding, *self.fields[self.more_sources :])
        columns = None if format_of(table) == ".zip" else table
        return PairCorpus(str(table), (table,), read, settings, reports, columns, self.encoding)

    def _open_table(self, table: Any) -> list[tuple[Iterator[Row], ColumnReport]]:
        """Start to read each sheet of a table, or the members of a zip archive."""
        if isinstance(table, Path) and format_of(table) == ".zip":
            members = find_members(table, self.source, self.target, self.fields)
            sides = [read_member(table, member, self.encoding) for member in members]
            rows = _align(sides, [f"{member} in {table}" for member in members], len(self.fields))
            return [(rows, ColumnReport(str(table), f"{members[0]!r} → {members[1]!r}"))]
        sheets = read_pairs(table, self.source, self.target, self.encoding, self.fields)
        return [(map(Row._make, pairs), report) for pairs, report in sheets]

    def _read_table(self, table: Any, may_be_empty: bool) -> Iterator[Row]:
        rows = chain.from_iterable(rows for rows, _ in self._open_table(table))
        first = list(islice(rows, 1))
        name = table if isinstance(table, Path) else "The table"
        require(first or may_be_empty, f"{name} holds no pairs. Check that it was saved in full.")
        return chain(first, rows)

    def _report_table(self, table: Any) -> list[ColumnReport]:
        return [report for _, report in self._open_table(table)]

    def _holds_pairs(self, file: Path) -> bool:
        """Whether a file that was found in a folder is a table of pairs."""
        if extension(file) == ".xml":
            return format_of(file) in (".tmx", ".xliff")
        if extension(file) == ".txt":
            return is_table(file, find_pair(self.source, self.target), self.encoding)
        if extension(file) == ".json":
            return not self._is_one_object(file)
        return bool(_TABLE.fullmatch(extension(file)))

    def _is_one_object(self, file: Path) -> bool:
        """Whether a JSON file is one object, such as an application's messages, and not a record on each line."""
        lines = filter(None, map(str.strip, read_lines(file, self.encoding)))
        first = next(lines, "")
        has_more = any(lines)
        has_source = f'"{self.source or "source"}"' in first
        is_record = first.endswith("}") and (has_more or has_source)
        return first.startswith("{") and not is_record

    def _are_sides(self, names: list[Any]) -> bool:
        """Whether a flat list names the sides of one corpus, as opposed to several tables and prefixes."""
        files = [file for file in map(_find_file, names) if file]
        if len(names) == 1 or not files:
            return False
        if len(files) == len(names) and _ends_in(files[0], self.source) and _ends_in(files[1], self.target):
            return True
        for file in files:
            require_content(file, self.encoding)
        tables = [file for file in files if is_table(file, find_pair(self.source, self.target), self.encoding)]
        require(
            len(tables) in (0, len(files)),
            f"Of {_join(files)}, only {_join(tables)} can be read as a table. "
            "Write [[A, B]] for the two sides of one corpus, or [[A], [B]] for two tables.",
        )
        return not tables


def _align(sides: Sequence[Iterable[str]], names: Sequence[str], fields: int) -> Iterator[Row]:
    """Zip the sides line by line. The last `fields` sides are fields. A side may be longer only by blank lines."""
    rows = zip_longest(*(map(str.strip, side) for side in sides))
    end = len(sides) - fields
    for line, texts in enumerate(rows, 1):
        if None in texts:
            break
        yield Row(line, texts[0], texts[1:end], texts[end:])
    else:
        return
    counts = [line - 1] * len(sides)
    is_uneven = False
    for rest in chain([texts], rows):
        counts = [count + (text is not None) for count, text in zip(counts, rest, strict=True)]
        is_uneven = is_uneven or any(rest)
    sizes = ", ".join(f"{name} has {count:,} lines" for name, count in zip(names, counts, strict=True))
    require(not is_uneven, f"The sides differ in length: {sizes}. Add or remove lines so that they pair up one to one.")


def _read_backwards(corpus: PairCorpus) -> Iterator[Row]:
    return (Row(row.line, row.targets[0], (row.source,), row.fields) for row in corpus)


def _read_joined(corpus: PairCorpus, names: Sequence[str], words: int) -> Iterator[Row]:
    for row in corpus:
        cells = [row.source, *row.fields[: len(names) - 1]]
        require_labels(cells, names, words, f"{corpus.name}, line {row.line}")
        yield Row(row.line, join_cells(cells), row.targets, row.fields[len(names) - 1 :])


def _open_named_text(name: str | Path, encoding: str | None) -> TextCorpus:
    if _find_file(name) or not (listing := list_files(name)):
        return _open_text_file(_require_file(name), encoding)
    files = listing.candidates
    if not listing.is_explicit:
        files = [file for file in files if not _TABLE.fullmatch(extension(file)) and not format_of(file)]
    parts = [_open_text_file(file, encoding) for file in files]
    return TextCorpus.merged(listing, parts, "file of plain text", "Save the text with one sentence on each line.")


def _open_text_file(file: Path, encoding: str | None) -> TextCorpus:
    require_content(file, encoding)
    suffix = extension(file)
    if suffix in (".conll", ".conllu"):
        return TextCorpus(str(file), (file,), partial(read_sentences, file, encoding), (encoding, "conll"))
    file_format = format_of(file)
    if file_format and (file_format != ".jsonl" or suffix in (".json", ".jsonl")):  # otherwise, JSON lines are text
        raise not_text(file, file_format)
    if suffix in (".csv", ".tsv") and not Delimited(file, encoding).is_prose():
        raise not_text(file, suffix)
    return TextCorpus(str(file), (file,), partial(read_lines, file, encoding), (encoding,))


def _is_frame(value: Any) -> bool:
    """Whether this is a pandas DataFrame or a Hugging Face dataset."""
    return not isinstance(value, Mapping) and (hasattr(value, "columns") or hasattr(value, "column_names"))


def _are_files(items: list[Any], *extensions: str | None) -> bool:
    """Whether a list holds paths, as opposed to sentences. A mistyped path must not pass for a sentence."""
    if any(isinstance(item, Path) for item in items):
        return True
    sample = [item if isinstance(item, str) else "" for item in items[:200]]
    # With a space in it, only a corpus's extension tells "my text.txt" from "visit example.com".
    endings = tuple(f".{ending}" for ending in (*_EXTENSIONS, *extensions) if ending)
    existing = [item for item in sample if item.strip("./") and (_find_file(item) or _is_folder(item))]
    return all(_PATH.fullmatch(item) or item.endswith(endings) for item in sample) or 2 * len(existing) >= len(sample)


def _is_folder(name: str | Path) -> bool:
    """Whether `name` is a folder. Unlike `Path.is_dir`, this accepts any sentence, even one too long for a path."""
    return os.path.isdir(os.path.expanduser(name))  # noqa: PTH111, PTH112


def _find_file(name: str | Path) -> Path | None:
    """Return the file of that name, or else its compressed copy."""
    paths = (os.path.expanduser(f"{name}{suffix}") for suffix in ("", *COMPRESSED))  # noqa: PTH111
    return next((Path(path) for path in filter(os.path.exists, paths) if not _is_folder(path)), None)


def _find_references(name: str) -> list[Path]:
    """Return the file `name`, or else the numbered references (`name0`, `name1`, ...) in order."""
    if file := _find_file(name):
        return [file]
    endings = {plain_name(other)[len(Path(name).name) :] for other in _neighbours(name)}
    numbers = sorted(filter(str.isdecimal, endings), key=lambda number: (int(number), number))
    return [file for number in numbers if (file := _find_file(name + number))]


def _require_file(name: str | Path) -> Path:
    if not (file := _find_file(name)):
        raise _not_found(name)
    return file


def _not_found(name: str | Path, tried: str = "") -> UserError:
    if _is_folder(name):
        return UserError(f"{name} is a folder. Name a file in it, or the prefix that a corpus's files share.")
    if "*" in str(name):
        return UserError(f"{name}: not found. A pattern must match a whole corpus: its table, or both of its sides.")
    similar = _neighbours(Path(name).parent / Path(name).stem)
    cure = f"Similar files: {', '.join(similar[:8])}" if similar else "Check the path"
    return UserError(f"{name}: not found{tried}. {cure}.")


def _neighbours(start: str | Path) -> list[str]:
    """Return the names of the files whose paths begin with the prefix `start`, within its folder."""
    try:
        path = Path(start).expanduser()
        return sorted(other.name for other in path.parent.iterdir() if other.name.startswith(path.name))
    except (OSError, ValueError, RuntimeError):
        return []


def _ends_in(file: Path, ending: str | None) -> bool:
    return bool(ending) and plain_name(file).endswith(f".{ending}")


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, str | Path):
        return [value]
    is_list = isinstance(value, Iterable) and not isinstance(value, Mapping)
    require(is_list, f"Expected a path or a list in the corpus, not {type(value).__name__}.")
    require(items := list(value), "The corpus is, or holds, an empty list.")
    return items


def _strings(items: Sequence[Any]) -> list[str]:
    """Return a list of texts, in which None and NaN are empty."""
    for item in items:
        if not (isinstance(item, str) or is_missing(item)):
            raise UserError(f"The corpus holds {item!r:.60} where a string belongs. Remove it, or make it a string.")
    return [item if isinstance(item, str) else "" for item in items]


def _join(files: Iterable[Path]) -> str:
    return " + ".join(map(str, files))
