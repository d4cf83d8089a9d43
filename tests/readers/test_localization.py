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


ARABIC = "nplurals=6; plural=n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : n%100>=3 && n%100<=10 ? 3 : n%100>=11 ? 4 : 5;"


def plural_catalog(rule, forms):
    header = f'msgid ""\nmsgstr "{rule and "Plural-Forms: " + rule}\\n"\n\n'
    translations = "".join(f'msgstr[{index}] "{form}"\n' for index, form in enumerate(forms.split(",")))
    return f'{header}msgid "One file"\nmsgid_plural "%d files"\n{translations}'


@pytest.mark.parametrize(
    ("rule", "forms", "singular", "plural"),
    [
        (ARABIC, "zero,one,two,few,many,other", "one", "other"),
        (ARABIC, "zero,one,two,few,,", "one", "few"),
        (ARABIC, "zero,,two,,,", "", ""),
        (
            "nplurals=4; plural=(n%100==1 ? 1 : n%100==2 ? 2 : n%100<5 && n%100 ? 3 : 0)",
            "other,one,two,few",
            "one",
            "other",
        ),
        ("nplurals=3; plural=n%10==1 && n%100!=11 ? 0 : n != 0 ? 1 : 2;", "one,other,zero", "one", "other"),
        ("nplurals=1; plural=0;", "any", "any", "any"),
        ("nplurals=2; plural=n != 1;", "one", "one", ""),
        ("", "any", "any", "any"),
        ("nplurals=INTEGER; plural=EXPRESSION;", "one,other", "one", "other"),
    ],
    ids=["arabic", "partly", "neither", "slovene", "latvian", "one-form", "form-missing", "no-rule", "template"],
)
def test_the_rule_chooses_the_plural_forms(pairs, rule, forms, singular, plural):
    assert pairs(plural_catalog(rule, forms), None, None) == [("One file", singular), ("%d files", plural)]


@pytest.mark.parametrize("rule", ["", "plural=n/0;", "plural=(n==1 ? 0;", "plural=len('ab');"])
def test_three_forms_without_a_valid_rule_are_left_out(pairs, rule):
    with pytest.warns(UserWarning, match="corpus has no valid Plural-Forms"):
        assert pairs(plural_catalog(rule, "a,b,c"), None, None) == [("One file", ""), ("%d files", "")]


def test_the_translators_credits_are_no_pairs(pairs):
    credits = [
        'msgid "translator-credits"',
        'msgid "translator_credits"',
        'msgctxt "NAME OF TRANSLATORS"\nmsgid "Your names"',
        'msgctxt "EMAIL OF TRANSLATORS"\nmsgid "Your emails"',
        'msgid "_: NAME OF TRANSLATORS\\nYour names"',
        'msgid "ROLES_OF_TRANSLATORS"',
        'msgid "CREDIT_FOR_TRANSLATORS"',
    ]
    entries = [*credits, 'msgid "Translator credits"', 'msgid "Your emails"']
    catalog = "".join(f'{entry}\nmsgstr "x"\n\n' for entry in entries)
    assert pairs(catalog, None, None) == [("Translator credits", "x"), ("Your emails", "x")]


@pytest.mark.parametrize(
    ("unit", "target", "is_read"),
    [
        ("", "", True),
        ("", 'state="translated" state-qualifier="exact-match"', True),
        ("", 'state="signed-off" state-qualifier="fuzzy-match"', True),
        ('approved="yes"', 'state-qualifier="mt-suggestion"', True),
        ('approved="no"', 'state="translated"', False),
        ("", 'state="needs-l10n"', False),
        ("", 'state="needs-review-translation"', False),
        ("", 'state="x-rejected"', False),
        ("", 'state="translated" state-qualifier="fuzzy-match"', False),
        ("", 'state-qualifier="leveraged-mt"', False),
        ("", 'state="final" state-qualifier="rejected-grammar"', False),
    ],
)
def test_xliff_1_reads_only_approved_units(pairs, unit, target, is_read):
    xliff = f"<xliff><file><trans-unit {unit}><source>a</source><target {target}>b</target></trans-unit></file></xliff>"
    assert pairs(xliff, None, None) == [("a", "b" if is_read else "")]


def test_xliff_2_has_a_state_for_each_segment_and_escapes_control_characters(pairs):
    text = '<source>a<cp hex="000B"/>b</source><target>c <cp hex="0001"/>(d)</target>'
    segments = "".join(f"<segment {state}>{text}</segment>" for state in ("", 'state="initial"', 'state="reviewed"'))
    expected = [("a b", "c (d)"), ("a b", ""), ("a b", "c (d)")]
    assert pairs(f"<xliff><file><unit>{segments}</unit></file></xliff>", None, None) == expected


def test_a_draft_in_trados_is_not_read(pairs):
    marks = '<mrk mtype="seg" mid="1">a</mrk><mrk mtype="seg" mid="2">b</mrk>'
    states = '<sdl:seg-defs><sdl:seg id="1" conf="Draft"/><sdl:seg id="2" conf="Translated"/></sdl:seg-defs>'
    unit = f"<trans-unit><seg-source>{marks}</seg-source><target>{marks}</target>{states}</trans-unit>"
    assert pairs(f'<xliff xmlns:sdl="urn:sdl"><file>{unit}</file></xliff>', None, None) == [("a", ""), ("b", "b")]


@pytest.mark.filterwarnings("ignore:.*no valid Plural-Forms")
@pytest.mark.parametrize("has_rule", [True, False])
def test_a_catalog_that_was_converted_to_xliff_keeps_gettexts_rules(pairs, has_rule):
    def unit(source, target, attributes=""):
        return f"<trans-unit {attributes}><source>{source}</source><target>{target}</target></trans-unit>"

    def plurals(singular, plural, forms):
        units = [unit(plural if index else singular, form) for index, form in enumerate(forms)]
        return f'<group restype="x-gettext-plurals">{"".join(units)}</group>'

    header = "Plural-Forms: nplurals=4; plural=n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : 3;\n" * has_rule
    body = [
        unit(header, header, 'restype="x-gettext-domain-header"'),
        plurals("One file", "Some files", ["no file", "one file", "two files", "many files"]),
        plurals("One dog", "Some dogs", ["no dog", "one dog", "two dogs", "many dogs"]),
        unit("translator-credits", "A name"),
        unit("Open", "open"),
    ]
    content = f'<xliff version="1.2"><file source-language="en" target-language="ar">{"".join(body)}</file></xliff>'
    targets = ["one file", "many files", "one dog", "many dogs"] if has_rule else [""] * 4
    expected = zip(["One file", "Some files", "One dog", "Some dogs", "Open"], [*targets, "open"], strict=True)
    assert pairs(content, "en", "ar") == list(expected)


def test_a_translation_memory_gives_no_credits(pairs):
    units = "".join(
        f'<tu><tuv xml:lang="en"><seg>{source}</seg></tuv><tuv xml:lang="de"><seg>{target}</seg></tuv></tu>'
        for source, target in [("translator-credits", "Ein Name"), ("Open", "Öffnen")]
    )
    assert pairs(f"<tmx><body>{units}</body></tmx>", "en", "de") == [("Open", "Öffnen")]
