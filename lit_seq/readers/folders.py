"""Lists the files of a folder or a glob pattern, and tells the corpora among them from stray files."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lit_seq.errors import require
from lit_seq.messages import counted, warn
from lit_seq.readers.formats import TMX, XLIFF, plain_name
from lit_seq.readers.forms import format_of, is_table

_MOST_NAMED = 3
_TABLE = re.compile(r"(?i)\.(po|xlf|\w*xliff|tmx|[ct]sv|jsonl?|parquet|xlsx?|ods|zip)$")
_STRAY = re.compile(
    r"(?i)(readme|licen[cs]e|copying|_about)(\.\w+)?$|thumbs\.db$|desktop\.ini$|~\$|.*(~|\.bak|\.orig|\.rejected\.tsv)$"
)
_TRAINING = re.compile(r"(?i)(?<![a-z])train(ing)?(?![a-z])")
_EVALUATION = re.compile(r"(?i)(?<![a-z])(news|dev)?(val|valid|validation|dev|devel|test|tst|eval)(set)?(?![a-z])")


class Listing(NamedTuple):
    """The files of a folder or a pattern, sorted by path.

    Attributes:
        name: The folder or the pattern, as it was given.
        files: All of them that are not hidden.
        candidates: Those that may be corpora: no README, backup, empty file, or compressed copy of another.
        is_explicit: Whether the pattern chooses the kind of file, as `*.po` does, so that every candidate is read.
    """

    name: str
    files: list[Path]
    candidates: list[Path]
    is_explicit: bool

    def sides(self, source: str | None, target: str | None) -> dict[Path, list[Path]]:
        """Return for each source file that has a target: itself, and the target or its numbered references."""
        if not source or not target:
            return {}
        ending = re.compile(rf"(?i)(.*)\.(?:({re.escape(source)})|{re.escape(target)}(\d*))")
        sources, targets = {}, defaultdict[Path, dict[int, Path]](dict)
        for file in self.candidates:
            if found := ending.fullmatch(plain_name(file)):
                if found[2]:
                    sources[file] = file.parent / found[1]
                else:
                    targets[file.parent / found[1]][int(found[3] or -1)] = file
        sides = {}
        for file, prefix in sources.items():
            if references := targets[prefix]:
                numbers = [-1] if -1 in references else sorted(references)
                sides[file] = [file, *(references[number] for number in numbers)]
        return sides

    def check(self, read: Sequence[Path], kind: str, cure: str) -> None:
        """Refuse to read nothing, or a folder with both a training and an evaluation split."""
        require(read, f"{self.describe(read)} holds no {kind}. {cure if self.files else 'Check the path.'}")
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

    def describe(self, read: Sequence[Path]) -> str:
        """Return the name, with how many files are read and which are skipped."""
        skipped = [file.name for file in sorted(set(self.files).difference(read))]
        note = f"; skipped {', '.join(skipped[:_MOST_NAMED])}" if skipped else ""
        if len(skipped) > _MOST_NAMED:
            note += f" and {len(skipped) - _MOST_NAMED:,} more"
        return f"{self.name} ({counted(len(read), 'file')}{note})"


def list_files(name: str | Path) -> Listing | None:
    """List a folder with its subfolders, or what a pattern matches. Return None if `name` is neither."""
    path = os.path.expanduser(name)  # noqa: PTH111
    if not (matches := [path] if os.path.isdir(path) else _match(path)):  # noqa: PTH112
        return None
    folders = list(filter(os.path.isdir, matches))
    inside = [found for folder in folders for found in _glob(f"{glob.escape(folder)}/**")]
    paths = sorted(map(Path, filter(os.path.isfile, [*matches, *inside])), key=lambda file: file.parts)
    files = sorted({file.resolve(): file for file in reversed(paths)}.values(), key=lambda file: file.parts)
    by_plain_name: dict[Path, Path] = {}
    for file in files:
        if file.stat().st_size and not _STRAY.match(plain_name(file)):
            by_plain_name.setdefault(file.with_name(plain_name(file)), file)
    return Listing(str(name), files, list(by_plain_name.values()), not folders and not path.endswith("*"))


def holds_pairs(file: Path, source: str | None, target: str | None, encoding: str | None) -> bool:
    """Whether a file that was found in a folder is a table of pairs."""
    name = plain_name(file).lower()
    if name.endswith(".xml"):
        return format_of(file) in (TMX, XLIFF)
    if name.endswith(".txt"):
        return is_table(file, source, target, encoding)
    return bool(_TABLE.search(name))


def holds_text(file: Path) -> bool:
    """Whether a file that was found in a folder is plain text."""
    return not _TABLE.search(plain_name(file)) and not format_of(file)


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
