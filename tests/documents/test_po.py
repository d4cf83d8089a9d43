import shutil
import subprocess

import polib
import pytest

from lit_seq import UserError
from lit_seq.documents.translation_job import Job
from tests.documents.engines import job_of, translated

HEADER = r"""# A title
msgid ""
msgstr ""
"Language: en\n"
"X-Source-Language: de\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=2; plural=n != 1;\n"
"""
TEMPLATE = r"""#, fuzzy
msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#, c-format
msgid "%d file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

#, c-format
msgid "a dog\n"
msgid_plural "%d dogs\n"
msgstr[0] ""
msgstr[1] ""
"""


def test_only_empty_entries_change_and_only_by_their_translation_and_their_flag():
    entries = f"""
# mine
#. {"a long comment " * 9}
#: a*b.c:1
#,{{fuzzy}} c-format
#| msgid "old"
msgctxt "menu"
msgid "open %s"
msgstr "{{first}}"

msgid "done"
msgstr   "as it was"

#, fuzzy
msgid "doubtful"
msgstr "as it was"

{{flags}}msgid ""
"say \\"hi\\""
msgstr "{{second}}"

#~ msgid "gone"
#~ msgstr ""
"""
    before = HEADER + entries.format(fuzzy="", first="", flags="", second="")
    after = HEADER + entries.format(fuzzy=" fuzzy,", first="OPEN %s", flags="#, fuzzy\n", second='SAY \\"HI\\"')
    assert translated("a.po", before) == after
    assert translated("a.po", before.replace("\n", "\r\n")) == after.replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("target", "files", "dogs"),
    [
        ("de", ["%d FILE", "%d FILES"], ["A DOG\n", "%d DOGS\n"]),
        ("ja", ["%d FILES"], ["%d DOGS\n"]),
        ("ru", ["%d FILE", "%d FILES", "%d FILES"], ["%d DOGS\n"] * 3),  # its first form serves 21 too
        ("ar", ["%d FILES", "%d FILE", *["%d FILES"] * 4], ["%d DOGS\n", "A DOG\n", *["%d DOGS\n"] * 4]),
    ],
)
def test_a_template_gets_the_targets_language_and_plural_forms(target, files, dogs, tmp_path):
    text = translated("a.pot", TEMPLATE, source="en", target=target)
    catalog = polib.pofile(text)
    assert [list(entry.msgstr_plural.values()) for entry in catalog] == [files, dogs]
    assert catalog.metadata["Language"] == target and all(entry.fuzzy for entry in catalog)
    if shutil.which("msgfmt"):
        subprocess.run(["msgfmt", "-c", "--use-fuzzy", "-o", tmp_path / "a.mo", "-"], input=text.encode(), check=True)


def test_a_catalog_in_another_encoding_or_without_a_header_becomes_utf_8():
    entry = '\nmsgid "bär"\nmsgstr ""\n'
    for data in ((HEADER.replace("UTF-8", "ISO-8859-1") + entry).encode("latin-1"), entry.encode()):
        catalog = polib.pofile(translated("a.po", data).decode())
        assert catalog[0].msgstr == "BÄR" and catalog.metadata["Content-Type"].endswith("UTF-8")


@pytest.mark.parametrize(
    ("flag", "source", "written", "kept"),
    [
        ("c-format", "%s Prozent", "%s 50% of", "%s 50%% of"),
        ("python-brace-format", "{a} b", "{a} {b}", "{a} {{b}}"),
        ("no-wrap", "b", '50% "\nmsgid "x\\', '50% " msgid "x\\'),
    ],
)
def test_what_the_model_writes_stays_text(flag, source, written, kept):
    text = translated("a.po", f'{HEADER}\n#, {flag}\nmsgid "{source}"\nmsgstr ""\n', lambda _: written)
    assert [entry.msgstr for entry in polib.pofile(text)] == [kept]


def test_a_remembered_message_of_several_lines_keeps_the_memorys_line_breaks():
    data = f'{HEADER}\nmsgid "One\\nTwo\\n"\nmsgstr ""\n'.encode()
    job = Job("a.po", data, job_of("a.txt", "").document.settings, lambda line: line == "One<br/>Two")
    (entry,) = polib.pofile(job.write([{"text": "a b c<br/>d", "origin": "memory"}]).decode())
    assert entry.msgstr == "a b c\nd\n" and "memory" in entry.tcomment


def test_a_source_that_is_not_english_is_stated():
    before = HEADER.replace("X-Source-Language", "X-Other") + '\nmsgid "a"\nmsgstr ""\n'
    stated = [polib.pofile(translated("a.po", before, source=source)).metadata for source in ("de", "en")]
    assert [header.get("X-Source-Language") for header in stated] == ["de", None]


def test_a_catalog_of_another_language_is_warned_of():
    with pytest.warns(match="Language is en"):
        translated("a.po", f'{HEADER}\nmsgid "a"\nmsgstr ""\n', target="fr")


@pytest.mark.parametrize("damage", ['msgid "a', 'msgid "a"', "nonsense", 'msgid "a"b"\nmsgstr ""'])
def test_a_damaged_catalog_is_refused_with_its_line(damage):
    with pytest.raises(UserError, match=r"a\.po, line 9"):
        job_of("a.po", f"{HEADER}\n{damage}")


@pytest.mark.parametrize("entry", ['msgid "translator-credits"', 'msgctxt "NAME OF TRANSLATORS"\nmsgid "Your names"'])
def test_the_translators_credits_stay_empty(entry):
    catalog = f'{HEADER}\n{entry}\nmsgstr ""\n'
    assert translated("app.po", catalog) == catalog
