import bz2
import csv
import gzip
import io
import json
import lzma
import os
import pickle
import sys
from hashlib import sha256
from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonargparse import ArgumentParser

import lit_seq
from lit_seq.errors import UserError
from lit_seq.readers.corpus import CorpusSpec, Row, TextSpec, open_pairs, open_text

PAIRS = [("Ein Hund, läuft.", "A dog; runs."), ('"Ja," sagte er', '<b> & "yes'), ("5 6 7", "猫\u2028😀")]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(files):
    for name, content in files.items():
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def pairs_of(spec, source="de", target="en", encoding=None):
    return [[(row.source, *row.targets) for row in corpus] for corpus in open_pairs(spec, source, target, encoding)]


def forms(pairs):
    """The text of each form of a corpus, by file name."""

    def table(**dialect):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n", **dialect).writerows([("de", "en"), *pairs])
        return text.getvalue()

    unit = '<tu><tuv xml:lang="de-DE"><seg>{}</seg></tuv><tuv xml:lang="en"><seg>{}</seg></tuv></tu>\n'
    return {
        "sides.de": "".join(f"{de}\n" for de, _ in pairs),
        "sides.en": "\n".join(en for _, en in pairs),
        "comma": table(),
        "semicolon": table(delimiter=";"),
        "tab": table(delimiter="\t"),
        "flat": "\n".join(json.dumps({"id": 1, "en": en, "de": de}) for de, en in pairs),
        "nested": "\n".join(json.dumps({"translation": {"de": de, "en": en}}, ensure_ascii=False) for de, en in pairs),
        "memory": f"<tmx><body>{''.join(unit.format(*map(escape, pair)) for pair in pairs)}</body></tmx>",
    }


SPECS = ["sides", ["sides.de", "sides.en"], "comma", "semicolon", "tab", "flat", "nested", "memory"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize(
    ("end", "suffix", "module"), [("\n", "", None), ("\r\n", ".gz", gzip), ("\r", ".bz2", bz2), ("\r\n", ".xz", lzma)]
)
def test_one_corpus_in_every_form_yields_the_same_pairs(encoding, end, suffix, module):
    for name, text in (forms(PAIRS) | {"raw": "\n".join(map("\t".join, PAIRS))}).items():
        data = text.replace("\n", end).encode(encoding)
        save({name + suffix: module.compress(data) if module else data})
    for spec in [*SPECS, "raw"]:
        assert pairs_of(spec, encoding=encoding if encoding == "gb18030" else None) == [PAIRS], spec


characters = st.sampled_from(list("\"',;<&{[\\ ")) | st.characters(categories=["L", "M", "N", "P", "S", "Z"])
texts = st.text(characters, min_size=1, max_size=8).map(str.strip).filter(bool)


@settings(derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=4))
def test_any_pairs_come_back_from_every_form(pairs):
    save(forms(pairs))
    for spec in SPECS:
        assert pairs_of(spec) == [pairs], spec


def test_python_values_yield_the_same_pairs():
    de, en = zip(*PAIRS, strict=True)
    for spec in (PAIRS, [list(pair) for pair in PAIRS], zip(de, en, strict=True), {"en": en, "de": de}):
        assert pairs_of(spec) == [PAIRS]
    assert pairs_of([(" a\r\n b\n", "c", "d")]) == [[("a b", "c", "d")]]


def test_parquet_yields_the_same_pairs():
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    records = [{"de": de, "en": en} for de, en in PAIRS]
    parquet.write_table(pyarrow.Table.from_pylist(records), "flat")
    parquet.write_table(pyarrow.table({"id": [1, 2, 3], "translation": records}), "nested")
    assert pairs_of(["flat", "nested"]) == [PAIRS, PAIRS]
    assert pairs_of("flat", "1", "2") == [PAIRS]
    save({"cut": Path("flat").read_bytes()[:-20]})
    with pytest.raises(UserError, match="cut is damaged"):
        pairs_of("cut")


def test_parquet_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    save({"a": b"PAR1\x15\x04"})
    with pytest.raises(UserError, match=r"lit-seq\[parquet\]"):
        pairs_of("a")


def test_json_fields_may_be_numbers_ids_references_or_missing():
    save({"a": '{"de": 1.50, "en": [5, 6]}\n\n{"de": "a\\nb", "en": ["c", "d"]}\n{"de": null, "en": 7}\n{"de": "e"}'})
    expected = [Row(1, "1.50", ("5 6",)), Row(3, "a b", ("c", "d")), Row(4, "", ("7",)), Row(5, "e", ("",))]
    assert list(open_pairs("a", "de", "en")[0]) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"de": "a", "en": "b"}\n{"de": "a",', "line 2: not valid JSON"),
        ('// pairs\n{"de": "a", "en": "b"}', "line 1: not valid JSON"),
        ('[{"de": "a", "en": "b"}]', "no array"),
        ('[\n  {\n    "de": "a",\n    "en": "b"\n  }\n]', "no array"),
        ('{"de": "a", "fr": "b"}', "among 'de', 'fr'"),
        ('{"de": {"x": 1}, "en": "b"}', "line 1: 'de' holds .* not text"),
        ('{"de": ["a", "b"], "en": ["c", "d"]}', "the source is a list"),
        ('{"de": "\\ud83d", "en": "b"}', "surrogate"),
        ('{"de": ' + "[" * 1_000_000, "line 1: not valid JSON .*recursion"),
    ],
    ids=lambda value: value[:20],
)
def test_faulty_json_is_refused_with_the_cause(text, cause):
    save({"a": text})
    with pytest.raises(UserError, match=cause):
        pairs_of("a")


@pytest.mark.parametrize(
    ("de", "en", "expected"),
    [
        ("a\rb\nc\n", "x\ny\n", [("a\rb", "x"), ("c", "y")]),
        ("a\n\nc", "x\ny\nz", [("a", "x"), ("", "y"), ("c", "z")]),
        ("a\n\n \n", "x", [("a", "x")]),
        ("a\tb\n", "x\ty\n\n", [("a\tb", "x\ty")]),
    ],
)
def test_lines_pair_up_by_position(de, en, expected):
    save({"a.de": de, "a.en": en})
    assert pairs_of("a") == pairs_of(["a.de", "a.en"]) == [expected]


def test_unequal_sides_name_both_files_and_counts():
    save({"a.de": "a\u2028b\nc\x85d\ne\x0cf\n", "a.en": "w\nx\ny\n\nz\n"})
    with pytest.raises(UserError, match=r"a\.de has 3 lines, a\.en has 5 lines"):
        pairs_of("a")


def test_a_prefix_finds_numbered_references_and_long_extensions():
    save({"dev.src": "s", "dev.ref0": "a", "dev.ref2.gz": gzip.compress(b"b"), "dev.ref10": "c", "dev.refs": "no"})
    assert pairs_of("dev", "src", "ref") == pairs_of(["dev.src", "dev.ref0", "dev.ref2", "dev.ref10"], None, None)
    assert pairs_of("dev", "src", "ref") == [[("s", "a", "b", "c")]]
    save({"dev.de": "no", "dev.de.bpe": "x@@ y", "dev.en.bpe": "z"})
    assert pairs_of(Path("dev"), "de.bpe", "en.bpe") == [[("x@@ y", "z")]]


def test_lists_name_one_corpus_or_several():
    save({"a.de": "a", "a.en": "x", "b.de": "b", "b.en": "y", "c.txt": "c\tz", "d.txt": "de,en\nd,w", "e.csv": "e,v"})
    a, b, c, d, e = ([pair] for pair in zip("abcde", "xyzwv", strict=True))
    assert pairs_of(["a", "b"]) == pairs_of([["a.de", "a.en"], [Path("b.de"), "b.en"]]) == [a, b]
    assert pairs_of({"de": ["a.de", "b.de"], "en": ["a.en", "b.en"]}) == [a, b]
    assert pairs_of(["c.txt", "d.txt", "e.csv"]) == [c, d, e]
    assert pairs_of(["a", "c.txt", ["b.de", "b.en"], ["d.txt"]]) == [a, c, b, d]
    assert pairs_of({"de": "a.de", "en": "b.en"}) == [[("a", "y")]]


def test_commas_in_sentences_do_not_make_a_table():
    save({"x.txt": "Ja, gut\n" * 30, "y.txt": "Yes, fine\n" * 30, "p.txt": "a,b\n" * 30, "q.txt": "c,d\n" * 30})
    assert pairs_of(["x.txt", "y.txt"]) == [[("Ja, gut", "Yes, fine")] * 30]
    assert pairs_of(["p.txt", "q.txt"]) == [[("a", "b")] * 30, [("c", "d")] * 30]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("nothing", r"nothing: not found as a file, nor as nothing\.de and nothing\.en"),
        ("half", r"half\.en: not found\. Similar files: half\.de"),
        ("blank", r"blank\.en is empty"),
        (["a.de", "."], "is a folder"),
        ("both", "both a file and the prefix"),
        (["a.de", "typo.en"], r"typo\.en: not found"),
        ([["typo.de", "typo.en"]], r"typo\.de: not found"),
        ({"de": ["typo.de"], "en": ["typo.en"]}, r"typo\.de: not found"),
        (["a.en", "a.de"], "List the source file first"),
        (["a.de", "a.en", "both.de", "both.en"], "look like several corpora"),
        (["a.de", "both"], "only both can be read as a table"),
        ({"de": ["x"], "fr": ["y"]}, "among 'de', 'fr'"),
        ({"de": ["a.de", "half.de"], "en": "a.en"}, "same number of files"),
        ([("x", "y"), ("z",)], "Pair 2"),
        ([("x", "y"), ("x", "y", "z")], "Pairs 1 and 2"),
        ([("x", 1.5)], "holds 1.5"),
        ([("x", "y"), {"de": "x", "en": "y"}], "not dict"),
        ([], "empty list"),
    ],
)
def test_mistakes_are_refused_on_opening(spec, cause):
    save(dict.fromkeys(["a.de", "a.en", "half.de", "blank.de", "both.de", "both.en"], "x"))
    save({"blank.en": "\ufeff \n", "both": "x\ty"})
    with pytest.raises(UserError, match=cause):
        open_pairs(spec, "de", "en")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_for_it():
    os.mkfifo("pipe")
    for open_corpus in (open_pairs, open_text):
        with pytest.raises(UserError, match="is a pipe"):
            open_corpus("pipe")


def test_a_corpus_can_be_read_again_and_pickled():
    save(forms(PAIRS))
    for spec in [*SPECS, PAIRS]:
        [corpus] = open_pairs(spec, "de", "en")
        assert list(corpus) == list(corpus) == list(pickle.loads(pickle.dumps(corpus))) != []


def test_the_digest_follows_content_and_settings_but_not_paths():
    def digest(*arguments):
        return open_pairs(*arguments)[0].digest()

    save({"a.de": "x", "a.en": "y", "b.de": "x", "b.en": "y", "c.de": "x", "c.en": "z", "t": "de,en\nx,y"})
    assert digest("a", "de", "en") == digest(["b.de", "b.en"])
    different = [("a", "de", "en"), ("a", "en", "de"), ("c", "de", "en"), ("a", "de", "en", "cp1252")]
    different += [("t", "de", "en"), ("t", "en", "de"), ([("x", "y z")],), ([("x y", "z")],)]
    assert len({digest(*arguments) for arguments in different}) == len(different)


@pytest.mark.parametrize(
    ("spec", "settings"),
    [("a", ["aligned", None]), ("t", ["table", "de", "en", None]), ([("x", "y")], [])],
)
def test_the_digest_is_what_checkpoints_hold(spec, settings):
    save({"a.de": "x", "a.en": "y", "t": "de,en\nx,y"})
    [corpus] = open_pairs(spec, "de", "en")
    content = b"".join(sha256(file.read_bytes()).digest() for file in corpus.files) or b'[1, "x", ["y"]]'
    assert corpus.digest() == sha256(json.dumps(settings).encode() + content).hexdigest()


def test_a_prefix_is_read_by_three_files():
    save({"a.de": "x", "a.en": "y"})
    called = set()
    sys.setprofile(lambda frame, *_: called.add(Path(frame.f_code.co_filename)))
    try:
        [corpus] = open_pairs("a", "de", "en")
        assert corpus.digest() and list(corpus)
    finally:
        sys.setprofile(None)
    ours = {file.name for file in called if file.is_relative_to(Path(lit_seq.__file__).parent)}
    assert ours == {"corpus.py", "lines.py", "errors.py"}


def test_a_no_break_space_within_a_cell_is_kept():
    pairs = [("10\u00a0km, weit", "10\u00a0\u00a0km"), ("a\u00a0!", "b \u00a0c")]
    save(forms(pairs))
    for spec in [*SPECS, pairs]:
        assert pairs_of(spec) == [pairs], spec


def test_text_comes_from_files_or_lines_with_blank_ones_kept():
    save({"a.txt.gz": gzip.compress(b"a\n\n b \n"), "b": "c\td", "empty": ""})
    assert [list(corpus) for corpus in open_text(["a.txt", "b"])] == [["a", "", " b "], ["c\td"]]
    assert open_text("a.txt")[0].files == (Path("a.txt.gz"),)
    [corpus] = open_text(["one\r\n", "", "two\nthree", "x" * 5000, "see example.com"])
    assert (list(corpus)[:3], corpus.files) == (["one", "", "two three"], ())
    for spec, cause in [("typo", "not found"), (["b", "typo"], "not found"), (["data/x", "y.txt"], "not found")]:
        with pytest.raises(UserError, match=cause):
            open_text(spec)
    for spec in ("empty", ["", " "]):
        with pytest.raises(UserError, match=r"is empty|no text"):
            open_text(spec)


@pytest.mark.parametrize(
    ("kind", "typed", "expected"),
    [
        (CorpusSpec, "corpus/train", "corpus/train"),
        (CorpusSpec, "2024", "2024"),
        (CorpusSpec, "[a.de, a.en]", ["a.de", "a.en"]),
        (CorpusSpec, "[[a.de, a.en], b]", [["a.de", "a.en"], "b"]),
        (CorpusSpec, "{de: a, en: [b]}", {"de": "a", "en": ["b"]}),
        (TextSpec, "007", "007"),
        (TextSpec, "[a, b]", ["a", "b"]),
    ],
)
def test_specs_parse_from_the_command_line_and_yaml(kind, typed, expected):
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--train", type=kind | None)
    parsed = parser.parse_args(["--train", typed])
    assert parsed.train == parser.parse_string(parser.dump(parsed)).train == expected
