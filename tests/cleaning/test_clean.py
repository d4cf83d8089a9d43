import csv
import gzip
import itertools
import json
import os
import random

import numpy as np
import pytest
import torch

import lit_seq
from lit_seq import UserError
from lit_seq.cleaning import misaligned_pairs
from lit_seq.cleaning.misaligned_pairs import choose_threshold, in_shifted_runs, scores_are_separable
from lit_seq.cli.main import run
from tests import languages

SMALL = [
    (" Ein\tHund ", "A dog  "),
    ("", "Nothing"),
    ("Hallo, Welt!", "hallo welt"),
    ("Ein Hund", "A dog"),
    ("Ja", "Yes"),
]
too_small = pytest.mark.filterwarnings("ignore:.*too small")


@pytest.fixture(autouse=True)
def _narrow(monkeypatch):
    monkeypatch.setattr(misaligned_pairs, "_DIM", 64)
    monkeypatch.setattr(misaligned_pairs, "_RANDOM_PAIRINGS", 2000)
    monkeypatch.setattr(misaligned_pairs, "_BATCH", 128)


def write(prefix, pairs):
    for extension, lines in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
        prefix.with_suffix(f".{extension}").write_text("".join(f"{line}\n" for line in lines))
    return prefix


def lines_of(file):
    return file.read_text().split("\n")[:-1]


def reasons(cleaned):
    return {int(line) - 1: reason for line, reason, *_ in (row.split("\t") for row in lines_of(cleaned.files[2]))}


def test_every_kind_of_fault_is_found_and_named(tmp_path):
    sources, targets = map(list, zip(*languages.pairs(2000), strict=True))
    expected = {}

    def spoil(side, rows, lines, reason):
        for row in rows:
            side[row], expected[row] = lines[row], reason

    spoil(targets, range(100, 160), targets[1:], "misaligned")
    spoil(targets, range(200, 2000, 10), targets[::-1], "misaligned")
    spoil(targets, range(201, 2000, 20), sources, "copied")
    # True translations, which an embedder would learn to like.
    spoil(targets, range(202, 2000, 10), languages.sentences("three", 2000), "wrong-language")
    spoil(sources, range(203, 2000, 20), languages.sentences("four", 2000), "wrong-language")
    spoil(targets, [5, 50], languages.sentences("one", 51, seed=9), "wrong-language")
    pairs = list(zip(sources, targets, strict=True))

    cleaned = lit_seq.clean(write(tmp_path / "dirty", pairs), "de", "en", out=tmp_path / "new" / "clean")
    found = reasons(cleaned)
    assert sum(found.get(row) != reason for row, reason in expected.items()) <= 5
    assert found[5] == found[50] == "wrong-language"
    assert len(found.keys() - expected.keys()) <= 10
    kept = [pair for row, pair in enumerate(pairs) if row not in found]
    assert list(zip(*map(lines_of, cleaned.files[:2]), strict=True)) == kept
    assert (cleaned.kept, sum(cleaned.rejected.values())) == (len(kept), len(found))


def test_a_sound_corpus_stays_whole(tmp_path):
    assert lit_seq.clean(languages.pairs(1000), out=tmp_path / "clean").kept == 1000


def test_numbered_repeats_of_a_misaligned_pair_do_not_vouch_for_each_other(tmp_path):
    pairs = languages.pairs(700)
    pairs[::20] = [
        (source, other) for (source, _), other in zip(pairs[::20], languages.sentences("two", 35, 5), strict=True)
    ]
    repeated = [(f"{number} {source}", target) for number in range(6) for source, target in pairs]
    found = reasons(lit_seq.clean(repeated, out=tmp_path / "clean"))
    assert sum(row in found for row in range(0, 4200, 20)) > 180


def test_the_result_does_not_depend_on_the_number_of_threads(tmp_path):
    pairs, listed = list(zip(languages.sentences("one", 510), languages.sentences("two", 510, 1), strict=True)), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            listed.append(lines_of(lit_seq.clean(pairs, out=tmp_path / "clean", threshold=1).files[2]))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(1)
    assert listed[0] == listed[1] != []


def test_unrelated_sides_are_not_judged_unless_a_threshold_is_given(tmp_path):
    pairs = list(zip(languages.sentences("one", 600), languages.sentences("two", 600, seed=1), strict=True))
    with pytest.warns(UserWarning, match="too noisy"):
        cleaned = lit_seq.clean(pairs, out=tmp_path / "clean")
    assert (cleaned.kept, cleaned.threshold) == (600, None)
    assert 100 < lit_seq.clean(pairs, out=tmp_path / "clean", threshold=0.75).kept < 300


def test_a_small_corpus_gets_the_rules_alone_and_keeps_its_spaces(tmp_path):
    with pytest.warns(UserWarning, match="too small"):
        run(["clean", str(write(tmp_path / "in", SMALL)), "--source=de", "--target=en", f"--out={tmp_path / 'out'}"])
    assert lines_of(tmp_path / "out.de") == [" Ein\tHund ", "Ja"]
    assert lines_of(tmp_path / "out.en") == ["A dog  ", "Yes"]
    assert lines_of(tmp_path / "out.rejected.tsv") == [
        "2\tempty\t\t\tNothing",
        "3\tcopied\t\tHallo, Welt!\thallo welt",
        "4\tduplicate\t\tEin Hund\tA dog",
    ]


@too_small
def test_the_columns_that_are_read_and_left_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr("lit_seq.data.summary.say", (said := []).append)
    (tmp_path / "a.tsv").write_text("id\tEnglish\tGerman\n1\tYes\tJa\n")
    lit_seq.clean(tmp_path / "a.tsv", "de", "en", out=tmp_path / "out")
    assert said[0].endswith("3 ('German') → 2 ('English'); unused: 1 ('id'); line 1 was taken for a header")


@too_small
def test_a_reason_can_be_kept(tmp_path):
    assert reasons(lit_seq.clean(SMALL, out=tmp_path / "out", keep=["copied"])) == {1: "empty", 3: "duplicate"}


@too_small
def test_a_table_is_numbered_by_its_own_lines(tmp_path):
    records = [json.dumps({"translation": {"en": target, "de": source}}) for source, target in SMALL]
    (table := tmp_path / "in.jsonl.gz").write_bytes(gzip.compress("\n".join(["", *records]).encode()))
    cleaned = lit_seq.clean(table, "de", "en", out=tmp_path / "out")
    assert reasons(cleaned) == {2: "empty", 3: "copied", 4: "duplicate"}
    assert lines_of(tmp_path / "out.en") == ["A dog", "Yes"]


@pytest.mark.parametrize("out", ["in", "link", "packed"])
def test_the_input_is_never_overwritten_or_hidden(tmp_path, out):
    write(tmp_path / "in", SMALL)
    (tmp_path / "link.en").symlink_to(tmp_path / "in.de")
    for side in ("de", "en"):
        (tmp_path / f"packed.{side}.gz").write_bytes(gzip.compress((tmp_path / f"in.{side}").read_bytes()))
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(UserError, match="place of the input"):
        lit_seq.clean(tmp_path / out.replace("link", "in"), "de", "en", out=tmp_path / out)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("corpus", "settings", "message"),
    [
        (SMALL, {"threshold": 99}, "threshold"),
        (SMALL, {"keep": ["ugly"]}, "keep"),
        (SMALL, {"source": "en", "target": "en"}, "Both sides"),
        ([("a b", "c d", "e f")], {}, "several targets"),
    ],
)
def test_mistakes_are_explained(tmp_path, corpus, settings, message):
    with pytest.raises(UserError, match=message):
        lit_seq.clean(corpus, out=tmp_path / "out", **settings)


def test_the_threshold_follows_the_share_of_misaligned_pairs():
    rng = np.random.default_rng(0)
    sound = rng.beta(8, 0.02, 20_000)
    none, few, many = (choose_threshold(np.r_[sound, rng.random(count)]) for count in (0, 200, 10_000))
    assert none < few < many and np.mean(sound < none) < 0.001 and many > 0.9
    assert scores_are_separable(np.r_[sound, rng.random(20_000)])
    assert not scores_are_separable(rng.beta(2, 0.5, 20_000))


def test_only_a_run_at_one_shift_counts_as_shifted():
    prefers_neighbour, rng = np.zeros((100, 4), bool), random.Random(0)
    prefers_neighbour[:20, 1] = True
    prefers_neighbour[9, 1] = False
    for row in range(40, 100):
        prefers_neighbour[row, rng.randrange(4)] = True
    assert np.flatnonzero(in_shifted_runs(prefers_neighbour)).tolist() == [row for row in range(20) if row != 9]


@too_small
def test_rejected_texts_stay_text_and_kept_ones_stay_as_they_are(tmp_path):
    texts = ['"open', "=1+1", "@SUM(A1)", 'shut"']
    kept = '=a "\x1b[0m'
    files = lit_seq.clean([(kept, "b"), *((text, text) for text in texts)], out=tmp_path / "out").files
    with files[2].open(newline="") as file:
        assert [row[3] for row in csv.reader(file, delimiter="\t")] == ['"open', "'=1+1", "'@SUM(A1)", 'shut"']
    assert files[0].read_bytes() == f"{kept}\n".encode()


@too_small
@pytest.mark.parametrize(("call", "failing"), [*(("fsync", n) for n in range(3)), *(("replace", n) for n in range(6))])
def test_whichever_write_fails_all_earlier_files_stay(tmp_path, monkeypatch, call, failing):
    lit_seq.clean([("alt", "old"), ("x", "x")], out=tmp_path / "out")
    earlier = {path: path.read_bytes() for path in tmp_path.iterdir()}
    real, calls = getattr(os, call), itertools.count()

    def fail_once(*arguments):
        if next(calls) == failing:
            raise OSError(28, "No space left on device")
        real(*arguments)

    monkeypatch.setattr(os, call, fail_once)
    with pytest.raises(lit_seq.RunError, match="No space left"):
        lit_seq.clean([("neu", "new")], out=tmp_path / "out")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == earlier
    files = lit_seq.clean([("neu", "new")], out=tmp_path / "out").files
    assert [file.read_text() for file in files] == ["neu\n", "new\n", ""] and set(tmp_path.iterdir()) == set(files)


@too_small
def test_a_duplicate_repeats_both_sides_and_another_translation_is_none(tmp_path):
    pairs = [("Ja", "Yes"), ("Ja", "Yeah"), ("Jawohl", "Yes"), ("Ja", "Yes")]
    assert reasons(lit_seq.clean(pairs, out=tmp_path / "out")) == {3: "duplicate"}


def test_a_folder_of_two_tables_is_not_taken_for_two_sides(tmp_path):
    (tmp_path / "tm").mkdir()
    (tmp_path / "tm" / "a.tsv").write_text("ein Hund\ta dog\n")
    (tmp_path / "tm" / "b.tsv").write_text("eine Katze\ta cat\n")
    with pytest.warns(UserWarning, match="too small"):
        sources, targets, _ = lit_seq.clean(tmp_path / "tm", out=tmp_path / "clean")[3]
    assert (lines_of(sources), lines_of(targets)) == (["ein Hund", "eine Katze"], ["a dog", "a cat"])
