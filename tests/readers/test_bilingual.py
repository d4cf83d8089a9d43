import sys

import pytest

from lit_seq.errors import UserError

HEADER = 'msgid ""\nmsgstr ""\n"Language: {}\\n"\n"Content-Type: text/plain; charset={}\\n"\n\n'
MESSAGES = r"""
#: main.c:1
msgctxt "menu"
msgid "Open "
"\"%s\"\n"
msgstr "„%s“ öffnen\n"

#, fuzzy
msgid "Close"
msgstr "Öffnen"

msgid "a file"
msgid_plural "%d files"
msgstr[0] "eine Datei"
msgstr[1] "%d Dateien"

#~ msgid "Old"
#~ msgstr "Alt"
"""
CATALOG_PAIRS = [('Open "%s"', "„%s“ öffnen"), ("Close", ""), ("a file", "eine Datei"), ("%d files", "%d Dateien")]
VERSION_1 = """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file source-language="en-US" target-language="de"><body><group>
<trans-unit><source>A<x/><g>dog</g></source><target>Ein<ph>&lt;br/&gt;</ph><g>Hund</g></target>
  <alt-trans><source>no</source><target>nein</target></alt-trans><note>no</note></trans-unit>
<trans-unit><source>Yes. No.</source>
  <seg-source><mrk mtype="seg" mid="1">Yes.</mrk> <mrk mtype="seg" mid="2">No.</mrk></seg-source>
  <target><mrk mtype="seg" mid="2">Nein.</mrk> <mrk mtype="seg" mid="1">Ja.</mrk></target></trans-unit>
<trans-unit><source>New</source><target state="needs-translation">New</target></trans-unit></group>
<group translate="no"><trans-unit><source>Acme</source><target>Acme</target></trans-unit></group>
</body></file></xliff>"""
VERSION_2 = """<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de-DE"><file>
<unit><originalData><data id="d">&lt;br/&gt;</data></originalData>
  <segment><source>A<ph dataRef="d"/><pc>dog</pc></source><target>Ein <sc/>Hu<ec/>nd</target></segment></unit>
<unit><segment><source>Yes.</source><target>Ja.</target></segment><ignorable><source> </source></ignorable>
  <segment><source>No.</source><target>Nein.</target></segment></unit>
<unit><segment><source>New</source></segment></unit>
<unit translate="no"><segment><source>Acme</source><target>Acme</target></segment></unit>
</file></xliff>"""
XLIFF_PAIRS = [("A dog", "Ein Hund"), ("Yes.", "Ja."), ("No.", "Nein."), ("New", ""), ("Acme", "")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (HEADER.format("de_DE", "UTF-8") + MESSAGES, CATALOG_PAIRS),
        ((HEADER.format("de", "CP1252") + MESSAGES).encode("cp1252"), CATALOG_PAIRS),
        (HEADER.format("", "CHARSET") + MESSAGES, CATALOG_PAIRS),
        (VERSION_1, XLIFF_PAIRS),
        (VERSION_1.replace(' target-language="de"', ""), XLIFF_PAIRS),
        (VERSION_2, XLIFF_PAIRS),
    ],
    ids=["po", "po-cp1252", "po-no-language", "xliff-1", "xliff-1-no-language", "xliff-2"],
)
def test_the_translations_are_read_in_the_direction_asked_for(pairs, content, expected):
    for sides in [("en", "de"), (None, None), ("source", "target"), ("msgid", "msgstr")]:
        assert pairs(content, *sides) == expected
    assert pairs(content, "de", "en") == [pair[::-1] for pair in expected]


@pytest.mark.parametrize("content", [HEADER.format("de", "UTF-8") + MESSAGES, VERSION_2], ids=["po", "xliff"])
def test_another_language_is_refused(pairs, content):
    with pytest.raises(UserError, match="cannot find both 'en' and 'fr' among 'en', 'de"):
        pairs(content, "en", "fr")


def test_a_line_separator_in_a_message_ends_nothing(pairs):
    assert pairs('msgid "a\u2028b"\nmsgstr "c"\n', None, None) == [("a b", "c")]


def test_a_broken_catalog_is_refused_with_its_line(pairs):
    with pytest.raises(UserError, match=r"not a valid gettext catalog.*line 3"):
        pairs('msgid "a"\nmsgstr "b"\nstray\n')


def test_a_catalog_without_the_extra_says_what_to_install(pairs, monkeypatch):
    monkeypatch.setitem(sys.modules, "polib", None)
    with pytest.raises(UserError, match=r"lit-seq\[formats\]"):
        pairs(MESSAGES)
