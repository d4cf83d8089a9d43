import io
import zipfile

import docx
import pytest

from lit_seq import UserError
from tests.documents.engines import job_of, translated

W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def packed(**parts):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(f"word/{name}.xml", f"<w:{name} {W}>{content}</w:{name}>")
    return data.getvalue()


def run(text, properties=""):
    content = text if text.startswith("<") else f'<w:t xml:space="preserve">{text}</w:t>'
    return f"<w:r>{properties and f'<w:rPr>{properties}</w:rPr>'}{content}</w:r>"


def field(instruction, result):
    begin, separate, end = (run(f'<w:fldChar w:fldCharType="{kind}"/>') for kind in ("begin", "separate", "end"))
    return begin + run(f"<w:instrText>{instruction}</w:instrText>") + separate + run(result) + end


def part_of(data, name="document"):
    return zipfile.ZipFile(io.BytesIO(data)).read(f"word/{name}.xml").decode().partition(W)[2][1:].rpartition("<")[0]


def test_paragraphs_tables_and_headers_are_translated_and_formatting_follows_its_words():
    document = docx.Document()
    paragraph = document.add_paragraph("ein ", "Quote")
    paragraph.add_run("ro").bold = True
    paragraph.add_run("ter").bold = True
    paragraph.add_run(" ")
    paragraph.add_run("Hund").italic = True
    document.add_table(1, 1).cell(0, 0).text = "a\tb\nc"
    document.sections[0].header.paragraphs[0].text = "d"
    document.save(data := io.BytesIO())
    french = {
        "ein <g1>roter</g1> <g2>Hund</g2>": "un <g2>chien</g2> <g1>rouge</g1>",
        "a\tb<br/>c": "<&\t\1B<br/>C",
        "d": "D",
    }
    result = docx.Document(io.BytesIO(translated("a.docx", data.getvalue(), french.get)))
    runs = [(run.text, run.bold, run.italic) for run in result.paragraphs[0].runs]
    assert runs == [("un ", None, None), ("chien", None, True), (" ", None, None), ("rouge", True, None)]
    assert result.paragraphs[0].style.name == "Quote"
    assert (result.tables[0].cell(0, 0).text, result.sections[0].header.paragraphs[0].text) == ("<&\tB\nC", "D")


def test_links_fields_notes_and_text_boxes():
    mark = run('<w:footnoteReference w:id="2"/>', "<w:i/>")
    page = field("PAGE", "iv")

    def link(text):
        return f'<w:hyperlink w:anchor="x">{run(text, "<w:u/>")}</w:hyperlink>'

    def box(text):
        return run(f"<w:pict><w:txbxContent><w:p>{run(text)}</w:p></w:txbxContent></w:pict>")

    body = f"<w:p>{run('see ')}{link('this')}{mark}{run(' on ')}{page}{box('box')}</w:p>"
    data = packed(document=body, footnotes=f"<w:p>{run('a ')}{field('HYPERLINK x', 'note')}</w:p>")
    lines = job_of("a.docx", data).lines
    assert lines == ["see <g1><g2>this</g2></g1><x3/> on {x4}", "box", "a <g1>note</g1>"]
    written = ["{x4} <g1><g2>THIS</g2></g1><x3/>", "BOX", "<g1>NOTE</g1> A"]
    result = translated("a.docx", data, dict(zip(lines, written, strict=True)).get)
    assert part_of(result) == f"<w:p>{page}{run(' ')}{link('THIS')}{mark}{box('BOX')}</w:p>"
    assert part_of(result, "footnotes") == f"<w:p>{field('HYPERLINK x', 'NOTE')}{run(' A')}</w:p>"


def test_runs_that_word_split_for_its_own_reasons_are_one_text():
    body = f"<w:p>{run('sp')}<w:proofErr/>{run('lit', '<w:lang/>')}<w:del>{run('<w:delText/>')}</w:del></w:p>"
    assert job_of("a.docx", packed(document=body)).lines == ["split"]
    assert part_of(translated("a.docx", packed(document=body), str)) == body


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (packed(document=" " * 20_000), "unpacks to 20,... bytes, and the limit is 10,000"),
        (packed(document="\n<w:p>"), "line 2 of word/document.xml"),
        (packed(document="")[:-30], "damaged"),
        (packed(other=""), "not in the format"),
    ],
    ids=range(4),
)
def test_a_bomb_and_a_damaged_file_are_refused(data, message):
    with pytest.raises(UserError, match=f"a.docx.*{message}"):
        job_of("a.docx", data, max_bytes=10_000)
