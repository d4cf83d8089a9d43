"""Tells a file's format from its first bytes, and by its name only where they leave a doubt."""

import re
from pathlib import PurePath
from typing import NamedTuple

from lit_seq.errors import UserError

COMPRESSED = (".gz", ".bz2", ".xz")


class Format(NamedTuple):
    """A kind of file other than plain text.

    Attributes:
        description: What to call such a file.
        signature: Matches the start of one.
        cure: What to do where it cannot be read.
        suffixes: If there are any, the file's name must end in one too.
    """

    description: str
    signature: bytes
    cure: str = "Give it by itself, as a corpus of pairs, or save its text with one sentence on each line"
    suffixes: tuple[str, ...] = ()

    def refusal(self, file: object) -> UserError:
        """Return the error for such a file where it cannot be read."""
        return UserError(f"{file} is not plain text: it is {self.description}. {self.cure}.")


_OLD_OFFICE = rb"\xd0\xcf\x11\xe0"
_ZIP_WITH = rb"(?s:(?=PK\x03\x04).*?PK\x03\x04.{26}%b)"  # a member whose name starts so
_UNPACK, _SAVE = "Unpack it", "Save its text with one sentence on each line"
_EXPORT = "Export it as TMX, XLIFF, a table or plain text"
_ALIGN = "Take out the text and align it, one sentence on each line"

PARQUET = Format("a Parquet table", rb"PAR1\x15")
SPREADSHEET = Format(
    "a spreadsheet",
    b"|".join([_OLD_OFFICE, _ZIP_WITH % b"xl/", _ZIP_WITH % rb"mimetype(?!application/(?![\w.]*spreadsheet))"]),
)
ZIP = Format("a zip archive", rb"PK\x03\x04", _UNPACK)
TMX = Format("a TMX file", rb"(?s)(<[?!].*?)?<(\w+:)?tmx[\s/>]")
XLIFF = Format("an XLIFF file", rb"(?s)(<[?!].*?)?<(\w+:)?xliff[\s/>]")
GETTEXT = Format("a gettext catalog", rb'(#.*+\s*+)*+msg(id|ctxt)\s*"')
# Past the first line too: under a comment, JSON must be refused as such, not split at its commas.
JSON = Format(
    "JSON",
    rb"""(?m)(.*\n){0,2}[ \t]*((\[ *)?\{ *["'][^"'\t\n]*["'] *:(?!.*\}\t).*|\[ *".*" *\],?|\[? *\{|\[)[ \t]*$""",
)
READ = (PARQUET, SPREADSHEET, ZIP, TMX, XLIFF, GETTEXT, JSON)

# The first that fits is taken.
_BINARY = (
    PARQUET,
    Format("an office document", _OLD_OFFICE, _SAVE, (".doc", ".ppt", ".msg")),
    Format("a Word or PowerPoint document", _ZIP_WITH % b"(word|ppt)/", _SAVE),
    SPREADSHEET,
    Format("an OpenDocument file or an e-book", _ZIP_WITH % b"mimetype", _SAVE),
    ZIP,
    Format("a tar archive", rb"(?s).{257}ustar(\x00|  \x00)", _UNPACK),
    Format("a 7-Zip or RAR archive", rb"7z\xbc\xaf|Rar!\x1a", _UNPACK),
    Format("compressed with Zstandard", rb"\x28\xb5\x2f\xfd", "Unpack it, or use gzip, bzip2 or xz"),
    Format("a PDF document", rb"%PDF-\d", _SAVE),
    Format("a compiled gettext catalog", rb"\xde\x12\x04\x95|\x95\x04\x12\xde", "Give its .po file (see msgunfmt)"),
    Format("an SQLite database, such as a Trados memory", rb"SQLite format 3\x00", _EXPORT),
    Format("an Arrow table", rb"ARROW1\x00|\xff{4}", "Save it as Parquet or JSON Lines"),
)
_TEXTUAL = (
    TMX,
    XLIFF,
    GETTEXT,
    Format("a WebVTT subtitle file", rb"WEBVTT\s", _ALIGN),
    Format("a SubRip subtitle file", rb"(\d+\s+)?\d+:\d\d:\d\d[,.]\d+ *-->", _ALIGN),
    Format("a subtitle file", rb"\[Script Info\]|\{\d+\}\{\d+\}|[\d:]{7}\.\d{3},[\d:]{7}\.\d{3}\n|<SAMI>", _ALIGN),
    Format("an RTF document", rb"\{\\rtf", _SAVE),
    Format("an SGML test set", rb"(?s)(<[?!].*?)?<(srcset|refset|tstset|mteval)[\s>]", "Save each <seg> on a line"),
    Format("an HTML page", rb"(?is)(<[?!].*?)?<(!doctype html|html)[\s>]", _SAVE),
    Format("an XML document", rb"<\?xml\s", _EXPORT),
    Format("HTML, SGML or XML", rb"<", _SAVE, (".html", ".htm", ".xhtml", ".sgm", ".sgml", ".xml")),
    Format("a program's file of messages", rb"(?s).*?[=:]", _EXPORT, (".properties", ".strings", ".ftl", ".ini")),
    Format("YAML", rb"(?s).*?:\s", _EXPORT, (".yaml", ".yml")),
    JSON,
)


def plain_name(file: str | PurePath) -> str:
    """Return a file's name without its folder, and without the suffix of its compression."""
    path = PurePath(file)
    return path.stem if path.suffix.lower() in COMPRESSED else path.name


def find_binary_format(head: bytes, name: str) -> Format | None:
    """Return the format of a file that starts with `head`, if it is one that holds no lines of text."""
    return _first_fit(_BINARY, head, name)


def find_format(head: bytes, name: str) -> Format | None:
    """Return the format of a file that starts with `head`, or None for plain text, delimited or not."""
    ascii_only = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")  # of any Unicode encoding
    return find_binary_format(head, name) or _first_fit(_TEXTUAL, b"\n".join(ascii_only.lstrip().splitlines()), name)


def _first_fit(formats: tuple[Format, ...], head: bytes, name: str) -> Format | None:
    named = (each for each in formats if not each.suffixes or plain_name(name).lower().endswith(each.suffixes))
    return next((each for each in named if re.match(each.signature, head)), None)
