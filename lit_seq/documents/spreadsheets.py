"""CSV, TSV and XLSX. A translation goes beside its source, with a status, so that the corrected table is a corpus."""

import csv
import io
import itertools
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lxml import etree

from lit_seq.csv_writer import UNREVIEWED, as_cell, carried, format_row
from lit_seq.documents.document import MEMORY_NOTE, Document, Segment, Settings
from lit_seq.documents.xml_and_zip import XML_SPACE, Archive, Element, local_name, sibling_tag
from lit_seq.errors import UserError, require
from lit_seq.readers.table_columns import find_column

_TITLE_ROWS = 20  # the header is among this many rows
_NO_TEXT = "="  # stands for a cell that holds a number or a formula


class _Row(NamedTuple):
    """A table row: its non-empty `cells` and the `new` cells to write, both by 0-based column index."""

    place: str
    cells: dict[int, str]
    new: dict[int, str]
    context: Any

    @property
    def texts(self) -> list[str]:
        return [self.cells.get(column, "") for column in range(max(self.cells, default=-1) + 1)]


class _Sheet:
    """The rows below a header, and the columns that their translations go to."""

    def __init__(self, header: _Row, rows: Sequence[_Row], sources: Sequence[int], settings: Settings) -> None:
        self._header = header
        self._free_columns = itertools.count(max(max(row.cells, default=0) for row in (header, *rows)) + 1)
        self._output_columns: dict[str, int] = {}  # the indices of the columns that we write, by name
        self._copy = None
        name = header.cells[sources[0]]
        target_names = (settings.target, "target", "output")
        matches = (find_column(header.texts, other, name, header.place) for other in target_names)
        target = next((match[0] for match in matches if match and match != sources and len(sources) == 1), None)
        self._rows = [row for row in rows if target not in row.cells]
        if target is not None:
            self._targets = {sources[0]: target}
            for mark in ("status", "review"):  # reuse a column of that name if no cell of the user's is overwritten
                for column in find_column(header.texts, mark, None, header.place)[:1]:
                    is_ours = any(row.cells.get(column) == UNREVIEWED for row in rows)
                    if is_ours or not any(column in row.cells for row in self._rows):
                        self._output_columns[mark] = column
        elif len(sources) > 1:
            self._targets = {source: self._column(f"{header.cells[source]} output") for source in sources}
        else:
            # The readers of a corpus find its sides by their names, or else as `output` and the column before it.
            partner = "target" if name.lower() == "source" else ""
            if find_column([name], settings.source, None, header.place):
                partner = settings.target
            is_last = sources[0] == max(header.cells)
            if not (is_last or partner):
                self._copy = self._column("source")
            self._targets = {sources[0]: self._column("output" if is_last else partner or "output")}

    def segments(self) -> Iterator[Segment]:
        for row, source in itertools.product(self._rows, self._targets):
            text = row.cells.get(source, "")
            if any(map(str.isalpha, text)) and not text.startswith(_NO_TEXT):
                yield Segment(text, row.place, (self, row, source))

    def put(self, segment: Segment) -> None:
        _, row, source = segment.context
        row.new[self._targets[source]] = segment.text
        if self._copy is not None:
            row.new[self._copy] = row.cells[source]
        status = self._column("status")
        is_in_memory = segment.note == MEMORY_NOTE and row.new.get(status) != UNREVIEWED
        row.new[status] = "memory" if is_in_memory else UNREVIEWED
        if segment.note not in ("", MEMORY_NOTE):
            row.new[self._column("review")] = segment.note

    def _column(self, name: str) -> int:
        """Return an output column's index, adding it if needed. A user's column of that name becomes `input_NAME`."""
        if name not in self._output_columns:
            self._output_columns[name] = next(self._free_columns)
            self._header.new[self._output_columns[name]] = name
            for column, text in self._header.cells.items():
                if text.strip().lower() == name:
                    self._header.new[column] = f"input_{text}"
        return self._output_columns[name]


class _Table(Document):
    """The base of the table formats. A subclass reads the rows of each sheet, and writes their `new` cells."""

    holds_notes = True

    def _read(self) -> list[list[_Row]]:
        raise NotImplementedError

    def _written(self, rows: Sequence[_Row]) -> bytes:
        raise NotImplementedError

    def segments(self) -> Iterator[Segment]:
        self._sheets = self._read()
        with_header = [(rows, header) for rows in self._sheets if (header := self._find_header(rows))]
        if not with_header:
            wanted = " and ".join(self.settings.columns) or "for the source"
            first = next((row.texts for row in itertools.chain(*self._sheets) if row.cells), [])
            message = f"no header has a column {wanted}. Its first row is {first!s:.200}. Name one with --column."
            raise UserError(message)
        for rows, (top, sources) in with_header:
            yield from _Sheet(rows[top], rows[top + 1 :], sources, self.settings).segments()

    def write(self, segments: Sequence[Segment]) -> bytes:
        for segment in segments:
            segment.context[0].put(segment)
        return self._written(list(itertools.chain(*self._sheets)))

    def _find_header(self, rows: Sequence[_Row]) -> tuple[int, list[int]] | None:
        """Return the index of the header, and the columns to translate."""
        default_names = [[self.settings.source], ["source"], ["text"]]
        for top, row in enumerate(rows[:_TITLE_ROWS]):
            for names in [self.settings.columns] if self.settings.columns else default_names:
                matches = [find_column(row.texts, name, None, row.place) for name in names]
                if all(matches):
                    return top, [columns[0] for columns in matches]
        return None


class Csv(_Table):
    """A CSV file. Its delimiter is whichever of comma, semicolon and tab gives the header the most columns."""

    delimiters = ",;\t"

    def _read(self) -> list[list[_Row]]:
        def header_width(delimiter: str) -> int:
            rows = list(itertools.islice(self._rows(delimiter, strict=False), _TITLE_ROWS))
            return len(rows[header[0]].context[2]) if (header := self._find_header(rows)) else 0

        self._delimiter = max(self.delimiters, key=header_width)
        self._is_quoted = True
        try:
            rows = list(self._rows(self._delimiter, strict=True))
        except UserError:
            if self._delimiter != "\t":
                raise
            self._is_quoted = False  # so its quotes are part of the text
            rows = list(self._rows("\t", quoting=csv.QUOTE_NONE))
        if header := self._find_header(rows):
            width = len(rows[header[0]].context[2])
            for row in rows[header[0] :]:
                fits = max(row.cells, default=0) < width
                require(fits, f"{row.place}: more cells than the header has. Quote the text that holds the delimiter.")
        return [rows]

    def _rows(self, delimiter: str, **dialect: Any) -> Iterator[_Row]:
        """Yield each row, with its start and end offsets and all of its cells as `context`."""
        file = io.StringIO(self.text, newline="")
        is_spaced = delimiter != "\t" and f'{delimiter} "' in self.text
        start = 0
        try:
            reader = csv.reader(iter(file.readline, ""), delimiter=delimiter, skipinitialspace=is_spaced, **dialect)
            for cells in reader:
                end = start + len(self.text[start : file.tell()].rstrip("\r\n"))
                filled = {column: cell for column, cell in enumerate(cells) if cell.strip()}
                yield _Row(self.place(start), filled, {}, (start, end, cells))
                start = file.tell()
        except csv.Error as error:
            raise UserError(f"{self.place(start)}: a quoted cell does not end where it should ({error}).") from None

    def _written(self, rows: Sequence[_Row]) -> bytes:
        width = max(max(row.new, default=0) for row in rows) + 1
        edits = []
        for row in itertools.dropwhile(lambda row: not row.new, rows):
            start, end, cells = row.context
            kept = len(cells) if min(row.new, default=width) >= len(cells) else 0  # the leading cells left untouched
            cells = cells + [""] * (width - len(cells))
            for column, text in row.new.items():
                cells[column] = self._safe(text)
            written = [self._quoted(cell) for cell in cells[kept:]]
            if row.cells:
                edits.append((end if kept else start, end, self._delimiter.join(["", *written] if kept else written)))
        return self.replaced(edits)

    def _safe(self, text: str) -> str:
        """Guard against formula injection with an apostrophe, as `as_cell` does, but keep tabs and line breaks."""
        return f"'{text}" if len(as_cell(text)) > len(text) else text

    def _quoted(self, cell: str) -> str:
        return format_row([carried(cell)], self._delimiter) if cell and self._is_quoted else cell


class Tsv(Csv):
    """A TSV file. Like `Csv`, but a table of one column gets tabs as its delimiter."""

    delimiters = "\t,;"


class Excel(_Table):
    """An XLSX workbook. openpyxl would drop charts and the cached values of formulas, so this edits the XML."""

    def _read(self) -> list[list[_Row]]:
        self._archive = Archive(self, r"xl/(sharedStrings|worksheets/[^/]+)\.xml")
        roots = dict(self._archive.roots)
        strings = {str(number): _string(item) for number, item in enumerate(roots.pop("xl/sharedStrings.xml", []))}
        return [list(_rows(name, root, strings)) for name, root in roots.items()]

    def _written(self, rows: Sequence[_Row]) -> bytes:
        for root in self._archive.roots.values():
            for size in root.findall("{*}dimension"):  # optional, as a row's `spans` is, and no longer true
                root.remove(size)
        for row in filter(lambda row: row.new, rows):
            element, number = row.context
            element.attrib.pop("spans", None)
            cells = dict(_cells(element))
            for column, text in row.new.items():
                cell = cells.setdefault(column, element.makeelement(sibling_tag(element, "c")))
                del cell[:]
                cell.set("t", "inlineStr")  # which is never a formula
                item = etree.SubElement(cell, sibling_tag(cell, "is"))
                etree.SubElement(item, sibling_tag(cell, "t"), {XML_SPACE: "preserve"}).text = text
            for column, cell in sorted(cells.items(), reverse=True):
                cell.set("r", f"{_letters(column)}{number}")
                element.insert(0, cell)
        return self._archive.packed()


def _rows(name: str, root: Element, strings: dict[str, str]) -> Iterator[_Row]:
    for count, row in enumerate(root.iterfind("{*}sheetData/{*}row"), 1):
        cells = {}
        for column, cell in _cells(row):
            value = cell.findtext("{*}v") or ""
            text = strings.get(value, "") if cell.get("t") == "s" else _string(cell)
            if cell.find("{*}f") is not None or (value and cell.get("t") != "s"):
                cells[column] = _NO_TEXT
            elif text.strip():
                cells[column] = text
        number = row.get("r", count)
        yield _Row(f"{name.rpartition('/')[2].removesuffix('.xml')}, row {number}", cells, {}, (row, number))


def _string(item: Element) -> str:
    """Return the text of a shared or inline string element, without its phonetic guide."""
    texts = (text.text or "" for text in item.iter("{*}t") if local_name(text.getparent()) != "rPh")
    return "".join(texts).replace("_x000D_", "")


def _cells(row: Element) -> Iterator[tuple[int, Element]]:
    column = -1
    for cell in row.iterfind("{*}c"):
        number = 0
        for letter in cell.get("r", "").rstrip(string.digits)[:3]:
            number = 26 * number + string.ascii_uppercase.find(letter) + 1
        column = number - 1 if number else column + 1
        yield column, cell


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + string.ascii_uppercase[column % 26]
