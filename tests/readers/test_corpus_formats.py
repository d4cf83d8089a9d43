from pathlib import Path

import pytest

from lit_seq.errors import UserError
from lit_seq.readers.corpus import open_pairs, open_text

CATALOG = '# A comment\n\nmsgid "Yes"\nmsgstr "Ja"\n'
UNREAD = {
    "a.srt": ("1\r\n00:00:01,000 --> 00:00:02,000\r\nJa, gut\r\n".encode("utf-16"), "srt"),
    "a.sgm": (b'<srcset setid="a">\n<seg id="1">Ja</seg>\n', "sgm"),
    "a.HTM": (b"<p>Ja</p>", "htm"),
    "a.resx": (b'<?xml version="1.0"?><root/>', "xml"),
    "a.properties": (b"yes=Ja\n", "properties"),
    "a.yml": (b"de:\n  yes: Ja\n", "yml"),
    "a.mo": (b"\xde\x12\x04\x95" + bytes(40), "mo"),
    "a.pdf": (b"%PDF-1.7\n", "pdf"),
    "a.doc": (b"\xd0\xcf\x11\xe0" + bytes(40), "doc"),
    "a.docx": (b"PK\x03\x04" + bytes(26) + b"word/document.xml", "docx"),
}
ONLY_PAIRS = {
    "a.po": (CATALOG.encode(), "po"),
    "a.tmx": (b"<tmx/>", "tmx"),
    "a.xlf": (b'<?xml version="1.0"?>\n<xliff version="1.2"/>', "xliff"),
    "a.xls": (b"\xd0\xcf\x11\xe0" + bytes(40), "xlsx"),
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", UNREAD | ONLY_PAIRS)
def test_a_format_is_refused_by_its_name_wherever_it_is_not_read(name):
    content, description = (UNREAD | ONLY_PAIRS)[name]
    for file in (name, f"b{name}"):
        Path(file).write_bytes(content)
    specs = [[[name, f"b{name}"]], {"de": name, "en": f"b{name}"}]
    if name in UNREAD:
        specs += [name, [name, f"b{name}"]]
    for spec in specs:
        with pytest.raises(UserError, match=f"{name} is not plain text: its format is .{description}"):
            list(open_pairs(spec, "de", "en")[0])
    with pytest.raises(UserError, match=f"{name} is not plain text: its format is .{description}"):
        open_text(name)


def test_two_catalogs_are_not_taken_for_two_sides():
    for language in ("de", "en"):
        Path(f"{language}.po").write_text(f'msgid ""\nmsgstr "Language: {language}\\n"\n\n{CATALOG}')
    with pytest.raises(UserError, match=r"en\.po: cannot find both 'de' and 'en' among 'msgid', 'en'"):
        [list(corpus) for corpus in open_pairs(["de.po", "en.po"], "de", "en")]


@pytest.mark.parametrize("line", ["<unk> said so", "1", "# Title", "msgid is a word", '{"intent": "play"}'])
def test_plain_text_is_read_although_its_language_code_is_a_formats_extension(line):
    for name in ("a.mo", "a.po"):
        Path(name).write_text(f"{line}\nmore\n")
    assert [row.source for row in open_pairs("a", "mo", "po")[0]] == list(open_text("a.po")[0]) == [line, "more"]


@pytest.mark.parametrize(("name", "text"), [("a.jsonl", '{"text": "a"}'), ("a.csv", "id,text"), ("a.tsv", "1\ta")])
def test_a_table_is_monolingual_text_only_under_another_name(name, text):
    for file in (name, "a.txt"):
        Path(file).write_text(text)
    with pytest.raises(UserError, match="not plain text"):
        open_text(name)
    assert list(open_text("a.txt")[0]) == [text]


def test_sentences_with_commas_are_a_table_only_by_their_name_or_header(pairs):
    text = "Ich weiß, dass er kommt.\nJa, gern.\nWenn es regnet, bleibe ich.\n"
    with pytest.raises(UserError, match="look like punctuation"):
        pairs(text)
    assert pairs(text, name="a.csv") == pairs(f"de, en\n{text}") == pairs(f"German, English\n{text}", None, None)


def test_tabs_inside_quoted_cells_do_not_make_a_tsv(pairs):
    assert pairs('"a\tb","c\td"\n"e\tf",g\n') == [("a\tb", "c\td"), ("e\tf", "g")]


def test_a_sentence_that_ends_like_a_file_name_is_text():
    assert list(open_text(["visit example.com"])[0]) == ["visit example.com"]
    assert next(iter(open_pairs([("siehe example.org", "see example.org")])[0])).source == "siehe example.org"
    for typo in ("my text.txt", "corpora/my text.de"):
        with pytest.raises(UserError, match="not found"):
            open_text([typo])
    with pytest.raises(UserError, match="not found"):
        open_pairs([["my text.de", "my text.en"]], "de", "en")
