"""Finds the corpora in a folder, a glob pattern or a zip archive, and skips the unrelated files."""

import glob
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from lit_seq.errors import UserError, counted, require, warn
from lit_seq.readers.lines import plain_name, read_lines
from lit_seq.readers.table_columns import find_fields, find_pair

_MAX_NAMED = 3
_STRAY = re.compile(
    r"(?i)(readme|licen[cs]e|copying|_about)(\.\w+)?$|thumbs\.db$|desktop\.ini$|~\$|.*(~|\.bak|\.orig|\.rejected\.tsv)$"
)
_TRAINING = re.compile(r"(?i)(?<![a-z])train(ing)?(?![a-z])")
_EVALUATION = re.compile(r"(?i)(?<![a-z])(news|dev)?(val|valid|validation|dev|devel|test|tst|eval)(set)?(?![a-z])")
_OPUS_NAME = re.compile(r".*\.(\w+)-(\w+)\.\1")  # Books.de-en.de


class Listing(NamedTuple):
    """The files of a folder or a pattern, sorted by path.

    Attributes:
        name: The folder or the pattern, as it was given.
        files: All files that are not hidden.
        candidates: The files that may be corpora: no README, backup, empty file, or compressed copy of another.
        is_explicit: Whether the pattern chooses the kind of file, as `*.po` does, so that every candidate is read.
    """

    name: str
    files: list[Path]
    candidates: list[Path]
    is_explicit: bool

    def sides(self, source: str, target: str) -> dict[Path, list[Path]]:
        """Map each source file that has a target to `[source, target]`, or to `[source, *numbered_references]`."""
        ending = re.compile(rf"(?i)(.*)\.(?:({re.escape(source)})|{re.escape(target)}(\d*))")
        sources = {}
        targets = defaultdict[Path, dict[int, Path]](dict)
        for file in self.candidates:
            if (match := ending.fullmatch(plain_name(file))) and match[2]:
                sources[file] = targets[file.parent / match[1]]
            elif match:
                targets[file.parent / match[1]][int(match[3] or -1)] = file
        sides = {}
        for file, references in sources.items():
            if numbers := [-1] if -1 in references else sorted(references):
                sides[file] = [file, *(references[number] for number in numbers)]
        return sides

    def describe(self, read: Sequence[Path], kind: str, cure: str) -> str:
        """Describe the files read and skipped. Raise a `UserError` if none is read, or if a folder mixes splits."""
        skipped = [file.name for file in sorted(set(self.files).difference(read))]
        note = f"; skipped {', '.join(skipped[:_MAX_NAMED])}" if skipped else ""
        if len(skipped) > _MAX_NAMED:
            note += f" and {len(skipped) - _MAX_NAMED:,} more"
        description = f"{self.name} ({counted(len(read), 'file')}{note})"
        require(read, f"{description} holds no {kind}. {cure if self.files else 'Check the path.'}")
        if (folder := Path(self.name).expanduser()).is_dir():
            names = [file.relative_to(folder).as_posix() for file in read]
            training, evaluation = (next(filter(split.search, names), None) for split in (_TRAINING, _EVALUATION))
            require(
                not training or not evaluation or training == evaluation,
                f"{self.name} holds several splits: {training} and {evaluation}. Name one by its file or its prefix, "
                f"or by a pattern such as '{folder / '*train*'}'. '{folder / '*'}' reads them all.",
            )
            if evaluation and not all(map(_EVALUATION.search, names)):
                warn(f"{evaluation} is named like a validation or test set, and is read with the rest of {self.name}.")
        return description


def list_files(name: str | Path) -> Listing | None:
    """List a folder with its subfolders, or what a pattern matches. Return None if `name` is neither."""
    path = os.path.expanduser(name)  # noqa: PTH111
    if not (matches := [path] if os.path.isdir(path) else _match(path)):  # noqa: PTH112
        return None
    folders = list(filter(os.path.isdir, matches))
    inside = [member for folder in folders for member in _glob(f"{glob.escape(folder)}/**")]
    paths = sorted(map(Path, filter(os.path.isfile, [*matches, *inside])), key=lambda file: file.parts)
    files = sorted({file.resolve(): file for file in reversed(paths)}.values(), key=lambda file: file.parts)
    by_plain_name: dict[Path, Path] = {}
    for file in files:
        if file.stat().st_size and not _STRAY.match(plain_name(file)):
            by_plain_name.setdefault(file.with_name(plain_name(file)), file)
    return Listing(str(name), files, list(by_plain_name.values()), not folders and not path.endswith("*"))


def find_members(file: Path, source: str | None, target: str | None, fields: Sequence[str]) -> list[str]:
    """Return the members of an archive from OPUS that end in `source`, `target` and `fields`."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
    except zipfile.BadZipFile as error:
        raise UserError(f"{file} is damaged or cut short ({error}). Copy or download it again.") from None
    if not source and (named := next(filter(None, map(_OPUS_NAME.fullmatch, members)), None)):
        source, target = named.groups()
    endings = [Path(member).suffix[1:] for member in members]
    is_ambiguous = any(endings.count(side) > 1 for side in (source, target) if side)
    require(
        sides := [] if is_ambiguous else find_pair(source, target)(endings, str(file)),
        f"{file} is a zip archive of {', '.join(map(repr, members[:8]))}, not of one file for each side. "
        "Unpack it, or set `source` and `target` to the extensions of two of its files.",
    )
    return [members[index] for index in [*sides, *find_fields(endings, fields, str(file))]]


def read_member(file: Path, member: str, encoding: str | None) -> Iterator[str]:
    """Stream the lines of a file in a zip archive."""
    try:
        with zipfile.ZipFile(file) as archive, archive.open(member) as stream:
            yield from read_lines(cast(BinaryIO, stream), encoding)
    except (zipfile.BadZipFile, RuntimeError) as error:  # the second for a password or an unknown compression
        raise UserError(f"{member} in {file} cannot be read ({error}). Unpack the archive.") from None


def _match(pattern: str) -> list[str]:
    """Expand a pattern, whose extension matches in any case. Brackets are first tried as part of a name."""
    stem, extension = os.path.splitext(pattern)  # noqa: PTH122
    if not re.search(r"[*?[]", pattern):
        return []
    if extension[1:].isalpha():
        extension = "." + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in extension[1:])
    return _glob(stem.replace("[", "[[]") + extension) or _glob(stem + extension)


def _glob(pattern: str) -> list[str]:
    return glob.glob(pattern, recursive=True)  # noqa: PTH207  (unlike Path.glob, it leaves out hidden files)
