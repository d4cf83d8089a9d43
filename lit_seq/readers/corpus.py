"""Opens a corpus, of pairs or of plain lines, from whatever the user named it by."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Generic, Self, TypeAlias, TypeVar

from lit_seq.errors import UserError, require
from lit_seq.readers.account import Account, merge_accounts
from lit_seq.readers.columns import find_columns, find_side, no_such_columns
from lit_seq.readers.conll import read_sentences
from lit_seq.readers.folders import Listing, holds_pairs, holds_text, list_files
from lit_seq.readers.formats import COMPRESSED, GETTEXT, XLIFF, plain_name
from lit_seq.readers.forms import (
    format_of,
    is_table,
    open_table,
    require_content,
    require_plain_text,
    require_sentences,
)
from lit_seq.readers.languages import language_tag
from lit_seq.readers.lines import read_lines
from lit_seq.readers.pairs import Reading, Row, align, find_fields
from lit_seq.readers.tables import refuse_pipe, unwrap

TextSpec: TypeAlias = str | Path | Sequence[str | Path]
CorpusSpec: TypeAlias = str | Path | Sequence[TextSpec] | Mapping[str, Any]

_PATH = re.compile(r"\S*[\w*]\.[A-Za-z][\w-]*|[^\s/]*/\S+|[^\s/:]*/.*\w\.\w+")  # has an extension, or a folder
_EXTENSIONS = ("txt", "tsv", "csv", "json", "jsonl", "parquet", "tmx", "xlsx", "conll", "conllu", "gz", "bz2", "xz")
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class _Corpus(Generic[_Item]):
    name: str
    files: tuple[Path, ...]
    _read: Callable[[], Iterator[_Item]] = field(repr=False)
    settings: tuple[str | None, ...] = ()
    parts: tuple[Self, ...] = field(default=(), repr=False, kw_only=True)

    @classmethod
    def merged(cls, listing: Listing, parts: Sequence[Self]) -> Self:
        """Return the corpora of a folder or a pattern as one."""
        files = tuple(file for part in parts for file in part.files)
        settings = tuple(json.dumps([len(part.files), *part.settings]) for part in parts)
        return cls(listing.describe(files), files, partial(chain, *parts), settings, parts=tuple(parts))

    def __iter__(self) -> Iterator[_Item]:
        return self._read()

    def digest(self) -> str:
        """Return a hash of the content and of the settings that change what is read. Paths play no part in it."""
        digest = hashlib.sha256(json.dumps(self.settings).encode())
        for file in self.files:
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        for item in () if self.files else self:
            digest.update(json.dumps([*item, *item.fields] if isinstance(item, Row) else item).encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class PairCorpus(_Corpus[Row]):
    """Sentence pairs that can be iterated again and again. Each text is stripped and on one line, and may be empty.

    Attributes:
        name: What to call the corpus in a message.
        files: The files that it is read from; none if it is in memory.
        settings: What else decides what is read.
        parts: The corpora that it chains, if it is a folder or a pattern.
        needs_approval: Whether it is gettext or XLIFF, where an empty side is a translation that is not approved.
    """

    _open: Callable[[], Reading] | None = field(default=None, repr=False)
    needs_approval: bool = False

    def accounts(self) -> list[Account]:
        """Say which columns of a table, or of each of its sheets, are read. Sides in their own files have none."""
        if self.parts:
            return merge_accounts(self.name, [account for part in self.parts for account in part.accounts()])
        return self._open().accounts if self._open else []

    def reversed(self) -> "PairCorpus":
        """Return the pairs with the first target as the source."""
        read, parts = partial(_read_backwards, self._read), tuple(part.reversed() for part in self.parts)
        return replace(self, _read=read, settings=(*self.settings, "reversed"), parts=parts, _open=None)


class TextCorpus(_Corpus[str]):
    """Lines, blank ones included, that can be iterated again and again. `name` and `files` are as in `PairCorpus`."""


def open_pairs(
    spec: CorpusSpec,
    source: str | int | None = None,
    target: str | int | None = None,
    encoding: str | None = None,
    fields: Sequence[str | int] = (),
) -> list[PairCorpus]:
    """Find the parallel corpora that `spec` names.

    Args:
        spec: A prefix, a table, a folder, a glob pattern, `[source_file, target_file, ...]`, or a list of those; a list
            of `(source, target)` strings; or a mapping from each side's name to its lines or its files.
        source: The source's extension, column, key or language, or a column number counted from 1.
        target: The same for the target. `ref` also finds the references `ref0`, `ref1` and so on.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
        fields: Further columns to read, by name or number. For a prefix, the extensions of further files.

    Raises:
        UserError: If a file is missing or empty, or `spec` is ambiguous. Faults within a file are raised on iteration.
    """
    source, target = (None if side is None else str(side) for side in (source, target))
    extra = [str(name) for name in fields]
    require(bool(source) == bool(target), "Set both `source` and `target`, or neither.")
    if isinstance(spec, str | Path):
        return [_open_named(spec, source, target, encoding, extra)]
    if isinstance(spec, Mapping):
        return _open_mapping(spec, source, target, encoding, extra)
    entries = [entry if isinstance(entry, str | Path) else _as_list(entry) for entry in _as_list(spec)]
    groups = [entry for entry in entries if isinstance(entry, list)]
    if len(groups) == len(entries) and not _are_files([*chain.from_iterable(groups[:100])], source, target):
        for number, group in enumerate(groups, 1):
            require(len(group) > 1, f"Pair {number} of the list, {group!r:.60}, needs a source and a target.")
            require(len(group) == len(groups[0]), f"Pairs 1 and {number} of the list differ in their number of texts.")
        lists = list(zip(*groups, strict=True))
        columns = find_fields([str(number + 1) for number in range(len(lists))], extra, "The list of pairs")
        sides = [side for column, side in enumerate(lists) if column < 2 or column not in columns]
        return [_open_lists(sides, (), [lists[column] for column in columns])]
    if not groups and _are_sides(entries, source, target, encoding):
        entries = [entries]
    return [_open_entry(entry, source, target, encoding, extra) for entry in entries]


def names_sets(spec: CorpusSpec, source: str | int | None, target: str | int | None) -> bool:
    """Whether `spec` maps names to whole corpora, and not the sides of one to their lines or files."""
    if not isinstance(spec, Mapping) or not spec:
        return False
    source, target = (None if side is None else str(side) for side in (source, target))
    keys = [str(key) for key in spec]
    if find_columns(keys, source, target, "The mapping") or any(
        isinstance(value, list | tuple) and value and isinstance(value[0], str) and not _are_files(list(value))
        for value in spec.values()
    ):
        return False
    if any(find_side(keys, side, None, "The mapping") for side in (source, target)):
        missing = no_such_columns(keys, source, target, "The mapping")
        raise UserError(f"{missing} If these are the names of sets, name none after a language of the pair.")
    return True


def open_text(spec: TextSpec, encoding: str | None = None) -> list[TextCorpus]:
    """Find the monolingual corpora that `spec` names: a file, a folder or a pattern; a list of those, or of lines.

    Raises:
        UserError: If a file is missing or empty.
    """
    items = _as_list(spec)
    if isinstance(spec, str | Path) or _are_files(items):
        return [_open_named_text(item, encoding) for item in items]
    lines = [re.sub(r"\r?\n", " ", line.removesuffix("\n").removesuffix("\r")) for line in _strings(items)]
    require(any(map(str.strip, lines)), "The list of lines holds no text.")
    return [TextCorpus("the list of lines", (), partial(iter, lines))]


def _open_named_text(name: str | Path, encoding: str | None) -> TextCorpus:
    if _find_file(name) or not (listing := list_files(name)):
        return _open_text_file(_require_file(name, encoding), encoding)
    files = [file for file in listing.candidates if listing.is_explicit or holds_text(file)]
    listing.check(files, "file of plain text", "Save the text with one sentence on each line.")
    return TextCorpus.merged(listing, [_open_text_file(file, encoding) for file in files])


def _open_text_file(file: Path, encoding: str | None) -> TextCorpus:
    if plain_name(file).lower().endswith((".conll", ".conllu")):
        return TextCorpus(str(file), (file,), partial(read_sentences, file, encoding), (encoding, "conll"))
    require_sentences(file, encoding)
    return TextCorpus(str(file), (file,), partial(read_lines, file, encoding), (encoding,))


def _open_entry(
    entry: TextSpec, source: str | None, target: str | None, encoding: str | None, fields: Sequence[str] = ()
) -> PairCorpus:
    first, *others = names = _as_list(entry)
    if not others:
        return _open_named(first, source, target, encoding, fields)
    files = [_require_file(name, encoding) for name in names]
    require(
        not (source != target and _ends_in(files[0], target) and _ends_in(files[1], source)),
        f"{files[0]} comes first, but `source` is {source!r}. List the source file first.",
    )
    kinds = [Path(plain_name(file)).suffix for file in files]
    require(
        kinds[0] == kinds[1] or kinds[0] not in kinds[2:],
        f"{_join(files)} look like several corpora, not a source and its references. "
        "Give each its own brackets: [[a.de, a.en], [b.de, b.en]].",
    )
    return _open_files(files, encoding, fields)


def _open_named(
    name: str | Path, source: str | None, target: str | None, encoding: str | None, fields: Sequence[str] = ()
) -> PairCorpus:
    """Open a table or a prefix, or else a folder or a pattern."""
    table, source_file = _find_file(name), _find_file(f"{name}.{source}") if source else None
    targets = _find_references(f"{name}.{target}") if target else []
    if source_file and targets:
        require(not table, f"{name} is both a file and the prefix of {source_file}. Rename it, or list the two files.")
        return _open_files(
            [_require_file(file, encoding) for file in (source_file, *targets)], encoding, fields, str(name)
        )
    if table:
        return _open_table(table, source, target, encoding, fields)
    if listing := list_files(name):
        return _open_listing(listing, source, target, encoding, fields)
    if source_file or targets:
        raise _not_found(f"{name}.{target if source_file else source}")
    sides = f"{name}.{source} and {name}.{target}" if source else "a prefix, which needs `source` and `target`"
    raise _not_found(name, f"as a file, nor as {sides}")


def _open_table(
    file: Path,
    source: str | None,
    target: str | None,
    encoding: str | None,
    fields: Sequence[str],
    may_be_empty: bool = False,
) -> PairCorpus:
    require_content(file, encoding)
    opener = partial(open_table, file, source, target, encoding, fields)
    read, settings = partial(_read_table, file, opener, may_be_empty), ("table", source, target, encoding, *fields)
    return PairCorpus(str(file), (file,), read, settings, opener, format_of(file) in (GETTEXT, XLIFF))


def _open_listing(
    listing: Listing, source: str | None, target: str | None, encoding: str | None, fields: Sequence[str] = ()
) -> PairCorpus:
    """Open the tables, and the source files with their targets, among the files of a folder or a pattern."""
    parts, sides = [], listing.sides(source, target)
    paired = set(chain.from_iterable(sides.values()))
    for file in listing.candidates:
        if file in sides:
            parts.append(_open_files(sides[file], encoding, fields))
        elif file not in paired and (listing.is_explicit or holds_pairs(file, source, target, encoding)):
            require(
                format_of(file) or not (_ends_in(file, source) or _ends_in(file, target)),
                f"{listing.name} matches {file}, but not its other side. Give the folder, or end the pattern with *.",
            )
            parts.append(_open_table(file, source, target, encoding, fields, may_be_empty=True))
    files = [file for part in parts for file in part.files]
    listing.check(files, "corpus of pairs", "For files such as a.de and a.en, set `source` and `target` to de and en.")
    if not (language_tag(source or "") and language_tag(target or "")):
        found = {account.direction: account.name for part in parts for account in part.accounts() if account.direction}
        examples = " and ".join(f"{direction} in {name}" for direction, name in islice(found.items(), 2))
        require(len(found) < 2, f"{listing.name} mixes {examples}. Set `source` and `target`, or choose by a pattern.")
    return PairCorpus.merged(listing, parts)


def _open_mapping(
    spec: Mapping[str, TextSpec], source: str | None, target: str | None, encoding: str | None, fields: Sequence[str]
) -> list[PairCorpus]:
    keys, values = [str(key) for key in spec], list(spec.values())
    if not (columns := find_columns(keys, source, target, "The mapping")):
        raise no_such_columns(keys, source, target, "The mapping")
    sides = [_as_list(values[column]) for column in columns]
    extra = [_as_list(values[column]) for column in find_fields(keys, fields, "The mapping")]
    is_named = any(isinstance(values[column], str | Path) for column in columns)
    if not is_named and not any(_are_files(side, source, target) for side in sides):
        return [_open_lists(sides, [f"the list {keys[column]!r}" for column in columns], extra)]
    require(
        len({len(side) for side in sides + extra}) == 1, "The mapping needs the same number of files for each side."
    )
    groups = zip(*sides, *extra, strict=True)
    return [_open_aligned([_require_file(name, encoding) for name in names], encoding, fields) for names in groups]


def _open_files(files: list[Path], encoding: str | None, fields: Sequence[str], prefix: str = "") -> PairCorpus:
    prefix = prefix or str(files[0].with_name(plain_name(files[0])).with_suffix(""))
    extra = [_require_file(f"{prefix}.{name}", encoding) for name in fields]
    sides = files[:2] + [file for file in files[2:] if file not in extra]
    return _open_aligned(sides + extra, encoding, fields)


def _open_aligned(files: list[Path], encoding: str | None, fields: Sequence[str]) -> PairCorpus:
    for file in files:
        require_plain_text(file)
    return PairCorpus(
        _join(files), tuple(files), partial(_read_sides, files, encoding, len(fields)), ("aligned", encoding, *fields)
    )


def _open_lists(sides: Sequence[Sequence[Any]], names: Sequence[str], fields: Sequence[Sequence[Any]]) -> PairCorpus:
    lines = [[unwrap(text) for text in _strings(side)] for side in sides]
    lines += [["" if cell is None else unwrap(str(cell)) for cell in cells] for cells in fields]
    names = [*names, *["a field"] * len(fields)]
    return PairCorpus("the list of pairs", (), partial(align, lines, names, len(fields)))


def _read_table(file: Path, opener: Callable[[], Reading], may_be_empty: bool) -> Iterator[Row]:
    rows = opener().rows
    first = list(islice(rows, 1))
    require(first or may_be_empty, f"{file} holds no pairs. Check that it was saved in full.")
    return chain(first, rows)


def _read_backwards(read: Callable[[], Iterator[Row]]) -> Iterator[Row]:
    return (Row(row.line, row.targets[0], (row.source,), row.fields) for row in read())


def _read_sides(files: list[Path], encoding: str | None, fields: int) -> Iterator[Row]:
    return align([map(str.strip, read_lines(file, encoding)) for file in files], [str(file) for file in files], fields)


def _are_sides(names: list[Any], source: str | None, target: str | None, encoding: str | None) -> bool:
    """Whether a flat list names the sides of one corpus, as opposed to several tables and prefixes."""
    files = [file for file in map(_find_file, names) if file]
    if len(names) == 1 or not files:
        return False
    if len(files) == len(names) and _ends_in(files[0], source) and _ends_in(files[1], target):
        return True
    tables = [file for file in files if is_table(_require_file(file, encoding), source, target, encoding)]
    require(
        len(tables) in (0, len(files)),
        f"Of {_join(files)}, only {_join(tables)} can be read as a table. "
        "Write [[A, B]] for the two sides of one corpus, or [[A], [B]] for two tables.",
    )
    return not tables


def _are_files(items: list[Any], *extensions: str | None) -> bool:
    """Whether a list holds paths, as opposed to sentences. A mistyped path must not pass for a sentence."""
    if any(isinstance(item, Path) for item in items):
        return True
    sample = _strings(items[:200])
    # With a space in it, only a corpus's extension tells "my text.txt" from "visit example.com".
    endings = tuple(f".{extension}" for extension in (*_EXTENSIONS, *extensions) if extension)
    look_like_paths = all(_PATH.fullmatch(item) or item.endswith(endings) for item in sample)
    return look_like_paths or 2 * sum(map(_exists, sample)) >= len(sample)


def _exists(name: str) -> bool:
    """Whether a file or a folder has this name. A line such as `.` or `/` does not count."""
    return bool(_find_file(name) or (name.strip("./") and os.path.isdir(os.path.expanduser(name))))  # noqa: PTH111, PTH112


def _find_file(name: str | Path) -> Path | None:
    """Return the file of that name, or else its compressed copy."""
    for suffix in ("", *COMPRESSED):
        # Unlike Path's, these functions accept any sentence, even one too long to be a file's name.
        path = os.path.expanduser(f"{name}{suffix}")  # noqa: PTH111
        if os.path.exists(path) and not os.path.isdir(path):  # noqa: PTH110, PTH112
            refuse_pipe(Path(path))
            return Path(path)
    return None


def _find_references(name: str) -> list[Path]:
    """Return the file of that name, or else those that add a number to it, in order."""
    if file := _find_file(name):
        return [file]
    endings = {plain_name(other)[len(Path(name).name) :] for other in _neighbours(name)}
    numbers = sorted(filter(str.isdecimal, endings), key=lambda number: (int(number), number))
    return [file for number in numbers if (file := _find_file(name + number))]


def _require_file(name: str | Path, encoding: str | None) -> Path:
    if not (file := _find_file(name)):
        raise _not_found(name)
    require_content(file, encoding)
    return file


def _not_found(name: str | Path, tried: str = "") -> UserError:
    if os.path.isdir(name):  # noqa: PTH112
        return UserError(f"{name} is a folder. Name a file in it, or the prefix that a corpus's files share.")
    if "*" in str(name):
        return UserError(f"{name}: not found. A pattern must match a whole corpus: its table, or both of its sides.")
    similar = _neighbours(Path(name).parent / Path(name).stem)
    cure = f"Similar files: {', '.join(similar[:8])}" if similar else "Check the path"
    return UserError(f"{name}: not found{tried and ' ' + tried}. {cure}.")


def _neighbours(start: str | Path) -> list[str]:
    """Return the names in the folder of `start` that begin with its last part."""
    try:
        path = Path(start).expanduser()
        return sorted(other.name for other in path.parent.iterdir() if other.name.startswith(path.name))
    except (OSError, ValueError, RuntimeError):
        return []


def _ends_in(file: Path, extension: str | None) -> bool:
    return bool(extension) and plain_name(file).endswith(f".{extension}")


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, str | Path):
        return [value]
    require(
        isinstance(value, Iterable) and not isinstance(value, Mapping),
        f"Expected a path or a list in the corpus, not {type(value).__name__}.",
    )
    require(items := list(value), "The corpus is, or holds, an empty list.")
    return items


def _strings(items: Sequence[Any]) -> Sequence[str]:
    for item in items:
        if not isinstance(item, str):
            raise UserError(f"The corpus holds {item!r:.60} where a string belongs. Remove it, or make it a string.")
    return items


def _join(files: Iterable[Path]) -> str:
    return " + ".join(map(str, files))
