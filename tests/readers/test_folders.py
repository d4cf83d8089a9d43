import gzip
import pickle
from pathlib import Path

import pytest

from lit_seq.errors import UserError
from lit_seq.readers.corpus import open_joined, open_pairs, open_text

STRAY = {
    "tm/README.txt": "a\tb",
    "tm/notes.txt": "Sent in May, by mail.",
    "tm/.DS_Store": b"\0" * 100,
    "tm/.git/a.tsv": "no\tno",
    "tm/a.mo": b"\xde\x12\x04\x95",
    "tm/a.pot": 'msgid "no"\nmsgstr ""',
    "tm/a.po~": 'msgid "no"\nmsgstr "no"',
    "tm/~$a.xlsx": b"\x05owner",
    "tm/empty.tsv": "",
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def catalog(word):
    return f'msgid "{word}"\nmsgstr "{word.upper()}"\n'


def sources(spec):
    return ["".join(row.source for row in corpus) for corpus in open_pairs(spec, "en", "de")]


def test_a_folder_is_one_corpus_in_the_order_of_its_paths():
    save(STRAY | {"tm/sub/e.txt": "e\tE", "tm/d.en": "d", "tm/d.DE": "D", "tm/lone.en": "no"})
    save({"tm/c.TSV.GZ": gzip.compress(b"c\tC"), "tm/b.PO": catalog("b").encode("utf-16"), "tm/a.po": catalog("a")})
    save({"tm/a.po.gz": gzip.compress(catalog("a").encode()), "tm/header.po": 'msgid ""\nmsgstr "Language: de\\n"'})
    assert sources("tm/") == sources(Path("tm")) == sources("tm/*") == ["abcde"]
    [corpus] = open_pairs("tm", "en", "de")
    assert corpus.name == "tm (7 files; skipped README.txt, a.mo, a.po.gz and 6 more)"
    assert [row.source for row in pickle.loads(pickle.dumps(corpus.reversed()))] == list("ABCDE")


def test_a_pattern_reads_what_it_matches():
    save({"tm/a.po": catalog("a"), "tm/b.PO": catalog("b"), "tm/c.dat": "c\tC", "tm/sub/d.po": catalog("d")})
    assert sources(["tm/*.po", "tm/*.dat", "tm/**/*.po", "tm/[ac].*", "tm/sub"]) == ["ab", "c", "abd", "a", "d"]
    assert sources([["tm/sub"], ["tm/*.po"]]) == ["d", "ab"]


def test_a_real_name_comes_before_a_pattern_and_a_prefix_before_a_folder():
    save({"a[1].po": catalog("a"), "a1.po": catalog("no"), "tm [old]/b.po": catalog("b"), "tm o/b.po": catalog("no")})
    save({"c.en": "c", "c.de": "C", "c/d.po": catalog("d")})
    assert sources(["a[1].po", "tm [old]", "tm [old]/*.po", "c", "c/"]) == ["a", "b", "b", "c", "d"]


def test_a_folder_has_numbered_references():
    save({"dev/a.src": "s", "dev/a.ref10": "c", "dev/a.ref2": "b"})
    assert [row.targets for row in open_pairs("dev", "src", "ref")[0]] == [("b", "c")]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("void", r"void \(0 files\) holds no corpus"),
        ("tm", "skipped README.txt, .* holds no corpus"),
        ("tm/*.xlf", "not found"),
        ("tm/*.mo", r"a\.mo is not plain text"),
        ("splits", r"several splits: train\.en and val\.en"),
        (["splits/*.en", "splits/*.de"], "but not its other side"),
    ],
)
def test_a_mistake_is_named(spec, cause):
    save(STRAY | {f"splits/{split}.{side}": "a\tb" for split in ("train", "val") for side in ("en", "de")})
    Path("void").mkdir()
    with pytest.raises(UserError, match=cause):
        sources(spec)


def test_source_columns_are_not_joined_across_corpora():
    save(dict.fromkeys(["c/a.lemma", "c/a.form", "c/b.lemma", "c/b.tags", "c/b.form"], "x"))
    with pytest.raises(UserError, match=r"a\.tags: not found"):
        open_joined("c", ["lemma", "tags"], 2, "form", None)


def test_the_digest_follows_the_files_that_are_read():
    digests = []
    for files in ({"tm/a.po": catalog("a")}, STRAY, {"tm/b.po": catalog("b")}, {"tm/b.po": catalog("c")}):
        save(files)
        digests.append(open_pairs("tm")[0].digest())
    assert digests[0] == digests[1] and len(set(digests)) == 3


def test_a_folder_of_text_leaves_out_other_formats():
    save(STRAY | {"tm/b.de": "b\r\n", "tm/c.tsv": "no\tno", "more/c": "c"})
    assert [list(corpus) for corpus in open_text(["tm", "more/"])] == [["b", "Sent in May, by mail."], ["c"]]
    assert list(open_text(["tm/*.de"])[0]) == ["b"]
    assert list(open_text([".", ".."])[0]) == [".", ".."]


@pytest.mark.parametrize(
    "files",
    [
        {f"tm/{code}.po": f'msgid ""\nmsgstr "Language: {code}\\n"\n\n{catalog("dog")}' for code in ("de", "fr")},
        {"tm/a.tsv": "de\ten\nHund\tdog\n", "tm/b.tsv": "English\tGerman\ndog\tHund\n"},
    ],
)
def test_a_folder_of_several_directions_is_refused_unless_one_is_named(files):
    save(files)
    with pytest.raises(UserError, match=r"mixes \w+ → \w+ in .* and \w+ → \w+ in"):
        open_pairs("tm", None, None)


@pytest.mark.parametrize("name", ["newstest2014", "tst2013", "devtest", "eval", "testset"])
def test_a_test_set_in_a_folder_is_refused_beside_train_and_named_beside_other_files(name):
    save(
        {
            "a/train.po": catalog("a"),
            f"a/{name}.po": catalog("b"),
            "b/latest.po": catalog("a"),
            f"b/{name}.po": catalog("b"),
        }
    )
    with pytest.raises(UserError, match="several splits"):
        sources("a")
    with pytest.warns(UserWarning, match=f"{name}.po is named like"):
        sources("b")


def test_the_pairs_that_clean_rejected_are_skipped():
    save({"cl/clean.en": "a\n", "cl/clean.de": "A\n", "cl/clean.rejected.tsv": "2\tcopied\t\tb\tb\n"})
    assert sources("cl") == ["a"]
