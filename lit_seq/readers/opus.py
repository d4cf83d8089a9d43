"""Pairs from a zip archive as OPUS ships them, with a file for each side: `Books.de-en.de` and `Books.de-en.en`."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from lit_seq.errors import UserError, require
from lit_seq.readers.account import Account, describe
from lit_seq.readers.columns import find_columns
from lit_seq.readers.lines import read_lines
from lit_seq.readers.pairs import Reading, align

_OPUS_NAME = re.compile(r".*\.(\w+)-(\w+)\.\1")


def pairs_from_zip(file: Path, source: str | None, target: str | None, encoding: str | None) -> Reading:
    """Read the members that end in `source` and `target`, by default in the order that their names give."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
    except zipfile.BadZipFile as error:
        raise UserError(f"{file} is damaged or cut short ({error}). Copy or download it again.") from None
    if not source and (named := next(filter(None, map(_OPUS_NAME.fullmatch, members)), None)):
        source, target = named.groups()
    endings = [Path(member).suffix[1:] for member in members]
    is_ambiguous = any(endings.count(side) > 1 for side in (source, target) if side)
    read = [] if is_ambiguous else find_columns(endings, source, target, str(file))
    require(
        read,
        f"{file} is a zip archive of {', '.join(map(repr, members[:8]))}, not of one file for each side. "
        "Unpack it, or set `source` and `target` to the extensions of two of its files.",
    )
    sides = [members[index] for index in read]
    rows = align([_read_member(file, side, encoding) for side in sides], [f"{side} in {file}" for side in sides])
    unused = [repr(member) for member in members if member not in sides]
    return Reading(rows, [Account(str(file), describe([repr(sides[0])], list(map(repr, sides[1:])), unused))])


def _read_member(file: Path, member: str, encoding: str | None) -> Iterator[str]:
    try:
        with zipfile.ZipFile(file) as archive, archive.open(member) as stream:
            yield from map(str.strip, read_lines(cast(BinaryIO, stream), encoding))
    except (zipfile.BadZipFile, RuntimeError) as error:  # the second for a password or an unknown compression
        raise UserError(f"{member} in {file} cannot be read ({error}). Unpack the archive.") from None
