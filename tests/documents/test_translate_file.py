import csv
import sys
from pathlib import Path

import polib
import pytest

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from tests.documents.engines import shout
from tests.documents.test_po import HEADER
from tests.documents.test_xliff import old

CATALOG = HEADER + '\nmsgid "ant"\nmsgstr ""\n\nmsgid "bee cat"\nmsgstr ""\n'


class Scripted:
    """Expects a chrF of 10 for each letter of a line."""

    def __init__(self, vocabulary):
        self.vocabulary = vocabulary
        self.asked = []

    def search(self, lines, expected_chrf=False, **_):
        self.asked += lines
        return [{"text": shout(line)} | ({"expected_chrf": 10 * len(line)} if expected_chrf else {}) for line in lines]


@pytest.fixture
def scripted(copy_model):
    return Scripted(copy_model.vocabulary)


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return name


def test_the_command_passes_on_the_glossary_and_the_memory(copy_model, capfd):
    lit_seq.export(copy_model, "model")
    page = saved("a.html", "<p>ant <b>bee</b> cat</p><p>dog eel</p><p>fox</p>")
    memory = saved("memory.tsv", "source\ttarget\ndog eel\tas approved\n")
    glossary = saved("terms.tsv", "fox\tVulpes\n")
    run(f"translate-file model {page} -o b.html --memory {memory} --glossary {glossary} --beam 1".split())
    assert Path("b.html").read_text() == "<p>ANT <b>BEE</b> CAT</p><p>as approved</p><p>Vulpes</p>"
    assert "3 segments into b.html, 1 of them from the memory" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "text", "correct"),
    [
        ("a.po", HEADER + '\nmsgid "ant\\nBee"\nmsgstr ""\n', lambda text: text.replace("#, fuzzy\n", "")),
        (
            "a.xlf",
            old('<trans-unit><source>ant <g id="7">bee</g> <x id="8"/></source></trans-unit>'),
            lambda text: text.replace("needs-review-translation", "translated"),
        ),
        ("a.csv", "text,id\nant bee,1\n", lambda text: text.replace("unreviewed", "ok")),
    ],
    ids=["po", "xliff", "csv"],
)
def test_a_file_is_a_memory_once_it_is_corrected(copy_model, name, text, correct):
    lit_seq.translate_file(copy_model, saved(name, text), f"first.{name}")
    draft = Path(f"first.{name}").read_text().replace("ANT", "Formica")
    for memory, is_used in ((draft, False), (correct(draft), True)):
        lit_seq.translate_file(copy_model, name, f"second.{name}", memory=saved(f"memory.{name}", memory))
        assert ("Formica" in Path(f"second.{name}").read_text()) == is_used


def test_a_files_own_markup_is_protected_even_if_nothing_else_is(copy_model):
    lit_seq.translate_file(copy_model, saved("a.md", "ant `x` cat"), "b.md", protect=False)
    assert Path("b.md").read_text() == "ANT `x` CAT"


def test_what_to_review_is_marked_in_the_file_or_else_listed_beside_it(scripted, capfd):
    assert lit_seq.translate_file(scripted, saved("a.po", CATALOG), "b.po", review_below=50) == 1
    assert [entry.tcomment for entry in polib.pofile("b.po")] == ["Review: the expected chrF is 30.0.", ""]
    assert capfd.readouterr().err.splitlines()[-1].endswith("below 50: 1")
    lit_seq.translate_file(scripted, saved("a.csv", "text\nant\nbee cat\n"), "b.csv", review_below=50)
    assert [bool(row["review"]) for row in csv.DictReader(Path("b.csv").read_text().splitlines())] == [True, False]
    lit_seq.translate_file(scripted, saved("a.txt", "bee cat\n=ant\n"), "b.txt", review_below=50)
    assert Path("b.txt.review.tsv").read_text().splitlines()[1:] == ["line 2\t'=ant\t'=ANT\tunreviewed\t40.0"]
    assert list(Path().glob("*.tsv")) == [Path("b.txt.review.tsv")]


def test_a_folder_gives_a_folder_without_hidden_files_and_links(scripted):
    for name in ("in/a.txt", "in/deep/b.MD", "in/deep/c.png", "in/.git/d.txt", "secret.txt"):
        saved(name, "ant")
    Path("in/link.txt").symlink_to(Path("secret.txt").resolve())
    lit_seq.translate_file(scripted, "in", "out")
    written = {path.as_posix(): path.read_text() for path in Path("out").rglob("*.*")}
    assert written == {"out/a.txt": "ANT", "out/deep/b.MD": "ANT", "out/deep/c.png": "ant"}


@pytest.mark.parametrize(
    ("path", "out", "options", "message"),
    [
        ("in/a.txt", "in/a.txt", {}, "also an input"),
        ("in/a.txt", "b.po", {}, "another format"),
        ("in/a.txt", "missing/b.txt", {}, "missing"),
        ("in/a.txt", "b.txt", {"review_below": 101}, "0 to 100"),
        ("in/a.txt", "b.txt", {"nbest": 2}, "nbest"),
        ("in/c.pdf", "b.pdf", {}, r"\.docx"),
        ("in", "in/out", {}, "within"),
        ("in", "out", {}, r"z\.json, line 1"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_translated_or_written(scripted, path, out, options, message):
    files = [Path(saved(name, "ant")) for name in ("in/a.txt", "in/c.pdf", "in/z.json")]
    with pytest.raises(UserError, match=message):
        lit_seq.translate_file(scripted, path, out, **options)
    assert sorted(Path().rglob("*")) == [Path("in"), *files] and not scripted.asked


def test_a_long_file_shows_progress_and_a_line_is_translated_once(scripted, capfd):
    lit_seq.translate_file(scripted, saved("a.txt", "".join(f"a {n}\n" for n in range(1500)) * 2), "b.txt")
    assert "1500/1500" in capfd.readouterr().err and len(scripted.asked) == 1500


def test_a_missing_library_is_named(scripted, monkeypatch):
    monkeypatch.setitem(sys.modules, "markdown_it", None)
    with pytest.raises(UserError, match=r"a\.md: .*markdown_it.*lit-seq\[formats]"):
        lit_seq.translate_file(scripted, saved("a.md", "ant"), "b.md")


def test_the_manuals_own_format_works(scripted, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "how-to" / "documents.md").read_text("utf-8")
    monkeypatch.setitem(lit_seq.DOCUMENT_FORMATS, ".strings", None)  # so that it is taken out again
    exec(manual.rpartition("```python")[2].partition("```")[0], {})
    lit_seq.translate_file(scripted, saved("a.strings", '/* ant */\n"key" = "bee \\"cat\\"";\n'), "b.strings")
    assert Path("b.strings").read_text() == '/* ant */\n"key" = "BEE \\"CAT\\"";\n'


def test_a_corrected_draft_is_kept_when_it_is_written_again(scripted):
    saved("new/a.txt", "ant\n")
    for correction in ("ANT\n", "Formica\n", "Lasius\n"):
        saved("drafts/a.txt", correction)
        lit_seq.translate_file(scripted, "new", "drafts")
    found = {file.name: file.read_text() for file in Path("drafts").iterdir()}
    assert found == {"a.txt": "ANT\n", "a.txt.~1~": "Formica\n", "a.txt.~2~": "Lasius\n"}


@pytest.mark.parametrize("messages", ['{"a": "ant", "b": "bee"}', '{\n  "a": "ant"\n}\n'])
def test_json_messages_among_drafts_are_no_corpus(copy_model, messages):
    saved("drafts/messages.json", messages)
    saved("drafts/pairs.json", '{"source": "ant", "target": "Formica"}\n')
    assert copy_model.translate(["ant"], memory="drafts") == ["Formica"]
