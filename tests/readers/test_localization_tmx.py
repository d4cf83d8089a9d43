import pytest

from lit_seq.errors import UserError
from lit_seq.readers.corpus import Row, open_pairs
from lit_seq.readers.localization import read_tmx

LAUGHS = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))


def unit(**segments):
    variants = (f'<tuv xml:lang="{code}"><note>no</note><seg>{text}</seg></tuv>' for code, text in segments.items())
    return f"<tu>{''.join(variants)}</tu>\n"


def document(*units, prolog=""):
    return f"{prolog}<tmx><header/><body>\n{''.join(units)}</body></tmx>"


@pytest.fixture
def read(tmp_path):
    def read(text, target="en", saved_as="utf-8"):
        (tmp_path / "memory.txt").write_bytes(text.encode(saved_as))
        return list(open_pairs(tmp_path / "memory.txt", "de", target)[0])

    return read


def test_units_give_rows_by_language_with_their_lines(read):
    text = document(unit(EN_us="one\n   two", fr="x", de="eins"), unit(de="allein"), unit(de="&lt;&#228;", en="b"))
    assert read(text) == [Row(2, "eins", ("one two",)), Row(4, "allein", ("",)), Row(5, "<ä", ("b",))]


def test_lines_are_counted_in_a_long_file(read):
    assert read(document("\n" * 70_000, unit(de="a", en="b").replace("<tuv", "\n<tuv")))[0].line == 70_002


def test_inline_codes_are_dropped_and_their_text_is_kept(read):
    segment = '<bpt i="1">&lt;b&gt;</bpt>Ein<ept i="1">&lt;/b&gt;</ept> <hi>Hund<ph>{1}<sub>x</sub></ph></hi>.'
    assert read(document(unit(de=segment, en="b")))[0].source == "Ein Hund."


@pytest.mark.parametrize(
    ("segment", "text"),
    [("a{}b", "a b"), ("a.{0}{0}b", "a. b"), ("a {}b", "a b"), ("({}b)", "(b)"), ("a<bpt/>b<!-- no -->c", "abc")],
)
def test_a_lone_code_keeps_two_words_apart(read, segment, text):
    assert read(document(unit(de=segment.format("<ph>&lt;br/&gt;</ph>"), en="b")))[0].source == text


@pytest.mark.parametrize(("encoding", "word"), [("UTF-16", "Käse"), ("ISO-8859-1", "Käse"), ("Shift_JIS", "日本")])
def test_the_declared_encoding_needs_no_option(read, encoding, word):
    prolog = f'<?xml version="1.0" encoding="{encoding}"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    assert read(document(unit(de=word, en="b"), prolog=prolog), saved_as=encoding)[0].source == word


def test_a_plain_entity_is_expanded(read):
    assert read(document(unit(de="&a;", en="b"), prolog='<!DOCTYPE tmx [<!ENTITY a "A&amp;B">]>'))[0].source == "A&B"


def test_two_regions_of_a_language_need_the_full_code(read):
    text = document(unit(de="Farbe", en_US="color", en_GB="colour"))
    assert read(text, target="en-GB")[0].targets == ("colour",)
    with pytest.raises(UserError, match="could mean 'en_US' or 'en_GB'"):
        read(text)


def test_units_come_before_the_file_is_parsed_to_its_end(tmp_path):
    (tmp_path / "a.tmx").write_text(document(*[unit(de="a", en="b")] * 5000, "<broken"))
    assert next(read_tmx(tmp_path / "a.tmx")) == (2, {"de": "a", "en": "b"})


@pytest.mark.parametrize(
    ("doctype", "body", "cause"),
    [
        ("", unit(de="a", fr="b"), "cannot find both 'de' and 'en' among 'de', 'fr'"),
        ("", unit(de="a & b", en="b"), "line 2: not valid XML"),
        ("", "", "holds no pairs"),
        ("", "<a>" * 2000, "depth"),
        ('SYSTEM "tmx14.dtd"', unit(de="a&nbsp;b", en="b") + unit(de="a", en="b") * 5000, "line 2: .*'nbsp' not def"),
        ('[<!ENTITY a SYSTEM "memory.txt">]', unit(de="&a;", en="b"), "'a' not defined"),
        (f'[<!ENTITY e0 "x">{LAUGHS}]', unit(de="&e9;", en="b"), "amplification"),
        (f'[<!ENTITY a "{"x" * 10_000}">]', unit(de="&a;" * 10_000, en="b"), "amplification"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_and_limits_are_refused_with_the_cause(read, doctype, body, cause):
    with pytest.raises(UserError, match=cause):
        read(document(body, prolog=f"<!DOCTYPE tmx {doctype}>"))


def test_other_xml_is_refused(read):
    with pytest.raises(UserError, match=r"its format is \.xml"):
        read('<?xml version="1.0"?><resources/>')
