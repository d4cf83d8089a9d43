"""Translate real files of every format, and read each result back with another library. Needs pysubs2 and msgfmt.

    python scripts/checks/real_files.py runs/de-en FOLDER --schemas FOLDER_WITH_XLIFF_XSD

Each file goes through three engines. With one that returns its input, nothing may change but the filled targets and
their marks. With one that writes capitals, so that all text is written anew, only letter case and spacing may. With
the model, which gets the first `--lines` lines of a file, the checker must accept it, and its structure must stay.
Every second target of an XLIFF file is removed first. Of a table, the first column with a name is translated.
"""

import argparse
import csv
import io
import json
import re
import subprocess
import warnings
from collections import Counter
from pathlib import Path

import docx
import lxml.html
import openpyxl
import polib
import pysubs2
from lxml import etree
from markdown_it import MarkdownIt

import lit_seq
from lit_seq.documents.document import Settings
from lit_seq.documents.translation_job import Job
from lit_seq.translation.text.spans import find_markup, with_texts

SCHEMAS: dict[str, etree.XMLSchema] = {}


# Each reader takes a file and its original, and returns the structure as a list, and the text.
def read_po(data, original):
    subprocess.run(["msgfmt", "-c", "-o", "-", "-"], input=data, capture_output=True, check=data != original)
    structure = []
    texts = []
    for old, new in zip(polib.pofile(original.decode()), polib.pofile(data.decode()), strict=True):
        is_empty = not (old.obsolete or old.msgstr or any(old.msgstr_plural.values()))
        assert data == original or new.fuzzy == (old.fuzzy or is_empty)
        flags = [flag for flag in new.flags if flag != "fuzzy"]
        structure += [(new.msgctxt, new.msgid, new.comment, new.tcomment, new.occurrences, flags), is_empty or str(new)]
        texts.append(new.msgstr or new.msgid)
    return structure, "\n".join(texts)


def read_xliff(data, original):
    root = etree.fromstring(data)
    schema = SCHEMAS.get(etree.QName(root).namespace)
    if schema and schema.validate(etree.fromstring(original)):
        schema.assertValid(root)
    filled = [target for target in root.iter("{*}target") if target.get("state", "").startswith("needs-")]
    structure = [(node.tag, dict(node.attrib), node.text) for node in root.iter("{*}*") if node not in filled]
    sources = root.iter("{*}source")
    return structure, "\n".join(source.getparent().findtext("{*}target") or source.text for source in sources)


def read_subtitles(data, _):
    cues = pysubs2.SSAFile.from_string(data.decode(json.detect_encoding(data)))
    return [(cue.start, cue.end) for cue in cues], "\n".join(cue.plaintext for cue in cues)


def read_html(data, _):
    root = lxml.html.document_fromstring(data)
    code = [node.text_content() for node in root.iter("code", "pre", "script", "style")]
    return [*((node.tag, dict(node.attrib)) for node in root.iter(etree.Element)), *code], root.text_content()


def read_markdown(data, _):
    return read_html(MarkdownIt().enable(["table", "strikethrough"]).render(data.decode()), None)


def read_docx(data, _):
    structure = []
    texts = []
    for part in docx.Document(io.BytesIO(data)).part.package.iter_parts():
        if not part.partname.endswith(".xml"):
            structure.append(part.blob)
            continue
        for node in etree.fromstring(part.blob).iter(etree.Element):
            name = etree.QName(node).localname
            is_property = next(node.iterancestors("{*}rPr"), None) is not None
            if name == "t":
                is_bold = node.getparent().find("{*}rPr/{*}b") is not None
                texts += [f"*{char}" if is_bold else char for char in node.text or "" if char.strip()]
            elif name not in ("r", "rPr", "proofErr", "lastRenderedPageBreak", "softHyphen") and not is_property:
                structure.append((name, dict(node.attrib)))
    return structure, "".join(texts)


def sheets_of(data):
    if data.startswith(b"PK"):
        return [list(sheet.values) for sheet in openpyxl.load_workbook(io.BytesIO(data)).worksheets]
    return [list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), strict=True))]


def read_table(data, original):
    cells = []
    for sheet, old_sheet in zip(sheets_of(data), sheets_of(original), strict=True):
        for row, old_row in zip(sheet, old_sheet, strict=True):
            cells += [cell for cell, old in zip(row, old_row, strict=False) if old is not None]
    return [getattr(cell, "text", cell) for cell in cells], ""


def read_json(data, _):
    messages = json.loads(data)
    structure = [(key, entry | {"message": ""}) for key, entry in messages.items() if isinstance(entry, dict)]
    return [*messages, *structure], json.dumps(messages, ensure_ascii=False)


def read_text(data, _):
    return [bool(line.strip()) for line in data.decode().splitlines()], data.decode()


READERS = {
    **dict.fromkeys([".po", ".pot"], read_po),
    **dict.fromkeys([".srt", ".vtt"], read_subtitles),
    **dict.fromkeys([".csv", ".xlsx"], read_table),
    **{".xlf": read_xliff, ".html": read_html, ".md": read_markdown, ".docx": read_docx},
    **{".json": read_json, ".txt": read_text},
}


def capitals(line: str) -> str:
    return with_texts("".join(char.upper() if char.isascii() else char for char in line), find_markup(line))


def check(path: Path, model, most: int) -> int:
    """Raise an error if a file fails, or else return how many lines it has."""
    data = path.read_bytes()
    read = READERS[path.suffix]
    columns = []
    if read is read_table:
        cells = (cell for sheet in sheets_of(data) for row in sheet for cell in row)
        columns = [next(cell for cell in cells if isinstance(cell, str) and cell not in ("", "version"))]
    if read is read_xliff:
        root = etree.fromstring(data)
        for target in list(root.iter("{*}target"))[::2]:
            target.getparent().remove(target)
        data = etree.tostring(root)
    structure, text = read(data, data)

    def through(engine):
        job = Job(path.name, data, Settings("de", "en", columns=columns))
        return read(job.write([{"text": line} for line in engine(job.lines)]), data)

    assert through(list) == (structure, text), "a copy changed it"
    new_structure, new_text = through(lambda lines: map(capitals, lines))
    assert new_structure == structure, "capitals changed its structure"
    assert re.sub(r"\s", "", new_text).lower() == re.sub(r"\s", "", text).lower(), "capitals changed its text"
    assert new_text != text or not text, "nothing was translated"
    new_structure, _ = through(lambda lines: model.translate(lines[:most], beam=1) + lines[most:])
    assert Counter(map(repr, new_structure)) == Counter(map(repr, structure)), "the model changed its structure"
    return len(Job(path.name, data, Settings("de", "en", columns=columns)).lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--schemas", type=Path)
    parser.add_argument("--lines", type=int, default=30)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for file in arguments.schemas.glob("xliff-core-*.xsd") if arguments.schemas else ():
        SCHEMAS[etree.parse(file).getroot().get("targetNamespace")] = etree.XMLSchema(file=str(file))
    model = lit_seq.load(arguments.model)
    files, passed, lines = Counter(), Counter(), Counter()
    for path in sorted(path for path in arguments.folder.rglob("*") if path.suffix in READERS):
        files[path.suffix] += 1
        try:
            lines[path.suffix] += check(path, model, arguments.lines)
            passed[path.suffix] += 1
        except Exception as error:
            print(f"{path}: {error!r:.300}")
    for suffix, count in sorted(files.items()):
        print(f"{suffix:<6} {passed[suffix]} of {count} files passed, with {lines[suffix]:,} lines")
    raise SystemExit(passed != files)


if __name__ == "__main__":
    main()
