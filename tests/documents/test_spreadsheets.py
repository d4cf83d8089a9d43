import io
import zipfile

import openpyxl
import pytest

from lit_seq import UserError
from tests.documents.engines import job_of, translated


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("id,de\n007,ant\n8,1.50\n", "id,de,output,status\n007,ant,ANT,unreviewed\n8,1.50,,\n"),
        (
            '\ufeffTitle;\r\n\r\n"German";"n"\r\n"a, b\nC";"1,5"\r\n;\r\n=F(x);2',
            '\ufeffTitle;\r\n\r\n"German";"n";en;status\r\n"a, b\nC";"1,5";"A, B\nC";unreviewed\r\n;\r\n=F(x);2;;',
        ),
        ("text,n\nant,1\n", "text,n,source,output,status\nant,1,ant,ANT,unreviewed\n"),
        ("source,n\nant,1\n", "source,n,target,status\nant,1,ANT,unreviewed\n"),
        ("de,en\nant,\nbee,mine\n", "de,en,status\nant,ANT,unreviewed\nbee,mine,\n"),
        ("de,en,status\nant,,\nbee,B,unreviewed\n", "de,en,status\nant,ANT,unreviewed\nbee,B,unreviewed\n"),
        ("status,text\nopen,ant\n", "input_status,text,output,status\nopen,ant,ANT,unreviewed\n"),
        ('id\tde\n1\t"a" b\n', 'id\tde\toutput\tstatus\n1\t"a" b\t"A" B\tunreviewed\n'),
    ],
)
def test_a_translation_goes_beside_its_source_and_no_cell_is_lost(before, after):
    assert translated("a.csv", before) == after


def test_several_columns_are_chosen_by_name():
    after = "a,b,a output,b output,status\nant,bee,ANT,BEE,unreviewed\n"
    assert translated("a.csv", "a,b\nant,bee\n", columns=["a", "b"]) == after


def test_a_model_writes_no_formula_and_no_cell():
    assert translated("a.csv", "de\na", lambda _: "=F(1,2)") == 'de,output,status\na,"\'=F(1,2)",unreviewed'


@pytest.mark.parametrize(
    ("text", "message"),
    [('id,de\n1,a\n2,"b\n3,c', "line 3"), ("id,de\n1,a, b\n", "line 2"), ("a,b\nc,d", r"\['a', 'b'\].*--column")],
)
def test_a_damaged_table_or_one_without_the_column_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        job_of("a.csv", text)


def test_a_workbook_keeps_its_formulas_numbers_styles_charts_and_other_sheets():
    book = openpyxl.Workbook()
    for row in (["Title"], ["de", "en", "n"], ["ant", None, 1.5], ["=A3", None, "=C3*2"], [7], ["bee", "mine"]):
        book.active.append(row)
    book.active["B3"].font = openpyxl.styles.Font(bold=True)
    book.active.add_chart(openpyxl.chart.BarChart())
    book.create_sheet().append(["other"])
    book.save(data := io.BytesIO())
    first, second = openpyxl.load_workbook(io.BytesIO(translated("a.xlsx", data.getvalue(), lambda _: "=ANT")))
    assert list(first.values) == [
        ("Title", None, None, None),
        ("de", "en", "n", "status"),
        ("ant", "=ANT", 1.5, "unreviewed"),
        ("=A3", None, "=C3*2", None),
        (7, None, None, None),
        ("bee", "mine", None, None),
    ]
    assert first["B3"].font.bold and first["B3"].data_type == "s"
    assert len(first._charts) == 1 and list(second.values) == [("other",)]


def test_a_text_that_many_cells_share_counts_for_each_against_the_limit():
    cell = '<row><c t="s"><v>{}</v></c></row>'
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>de</t></si><si><t>{'a ' * 500}</t></si></sst>")
        archive.writestr("xl/worksheets/a.xml", f"<w><sheetData>{cell.format(0)}{cell.format(1) * 20}</sheetData></w>")
    assert len(job_of("a.xlsx", data.getvalue()).lines) == 20
    with pytest.raises(UserError, match="over the limit of 9,000"):
        job_of("a.xlsx", data.getvalue(), max_bytes=9000)
