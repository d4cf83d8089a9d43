import sys
from pathlib import Path

import pytest

from lit_seq.errors import UserError

pytest.importorskip("python_calamine")

ROWS = [("English", "German"), ("A dog", "Ein Hund"), ("cheese", "Käse"), ("seven", 7)]
PAIRS = [("Ein Hund", "A dog"), ("Käse", "cheese"), ("7", "seven")]
XLS = (Path(__file__).parent / "words.xls.gz").read_bytes()  # holds ROWS


def xlsx(**sheets):
    def cell(value):
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if isinstance(value, str) else f"<c><v>{value}</v></c>"

    def relations(kind, targets):
        kind = f"http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}"
        each = (f'<Relationship Id="{key}" Type="{kind}" Target="{target}"/>' for key, target in targets.items())
        return f"<Relationships>{''.join(each)}</Relationships>"

    states = {name: "hidden" if name == "Hidden" else "visible" for name in sheets}
    listed = "".join(f'<sheet name="{name}" r:id="{name}" state="{state}"/>' for name, state in states.items())
    members = {
        "_rels/.rels": relations("officeDocument", {"book": "xl/workbook.xml"}),
        "xl/workbook.xml": f'<workbook xmlns:r="r"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": relations("worksheet", {name: f"worksheets/{name}.xml" for name in sheets}),
    }
    for name, rows in sheets.items():
        data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        members[f"xl/worksheets/{name}.xml"] = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
    return members


def ods(rows):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    data = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
    return {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<office:spreadsheet><table:table table:name="Words">{data}</table:table></office:spreadsheet>',
    }


@pytest.mark.parametrize("content", [xlsx(Words=ROWS), ods(ROWS), XLS], ids=["xlsx", "ods", "xls"])
def test_each_kind_gives_the_same_pairs(pairs, content):
    assert pairs(content) == pairs(content, 2, 1) == PAIRS


def test_every_visible_sheet_with_the_header_is_read_and_the_others_are_named(opened):
    corpus = opened(xlsx(Notes=[("by", "Ann")], One=ROWS, Hidden=ROWS, Empty=[], Two=[row[::-1] for row in ROWS]))
    assert [(row.line, row.source, *row.targets) for row in corpus] == [(n, *PAIRS[n - 2]) for n in (2, 3, 4)] * 2
    said = [(account.name.split()[-1], account.columns[:6]) for account in corpus.column_reports()]
    assert said == [("'One'", "2 ('Ge"), ("'Two'", "1 ('Ge")]
    assert corpus.column_reports()[-1].columns.endswith("sheet 'Notes' is unused")


def test_without_a_header_there_must_be_one_table(pairs):
    assert pairs(xlsx(Title=[("Words",)], One=PAIRS)) == PAIRS
    with pytest.raises(UserError, match="has 2 sheets with tables"):
        pairs(xlsx(One=PAIRS, Two=PAIRS))


def test_damage_and_the_missing_extra_are_explained(pairs, monkeypatch):
    with pytest.raises(UserError, match="cannot be read as a spreadsheet"):
        pairs({"xl/workbook.xml": "<"})
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(UserError, match=r"lit-seq\[formats\]"):
        pairs(XLS)
