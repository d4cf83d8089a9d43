import pytest

from lit_seq import UserError
from tests import toys


def save_xliff(file, approved, unapproved):
    unit = '<trans-unit approved="{}"><source>{}</source><target>{}</target></trans-unit>\n'
    units = [unit.format("no", *pair) for pair in unapproved] + [unit.format("yes", *pair) for pair in approved]
    file.write_text(f"<xliff><file>\n{''.join(units)}</file></xliff>")
    return file


def test_a_folder_has_one_line_and_its_unapproved_pairs_are_counted(summary, tmp_path):
    for name in "abc":
        save_xliff(tmp_path / f"{name}.xlf", toys.pairs(5), [("cat", "WRONG")] * 2)
    (tmp_path / "d.tsv").write_text("ant\tANT\nbee\t\n")
    data = toys.pair_data(train=tmp_path)
    said = summary(data)
    assert f"23 pairs from {tmp_path} (4 files)\n" in said and said.count("Columns") == 1
    assert "16 pairs (dropped: 6 untranslated or not approved, 1 empty)" in said
    assert "WRONG" not in data.tokenizers[0].tokens


def test_unapproved_pairs_are_not_scored_in_either_direction(summary, tmp_path):
    data = toys.pair_data(valid=save_xliff(tmp_path / "a.xlf", [("ant bee", "ANT")], [("cat", "X")]), both_ways=True)
    assert data.examples("valid") == [("ant bee", "ANT"), ("ANT", "ant bee")]
    assert data.subcorpus_numbers("valid").tolist() == [0, 1]
    assert "Validation  2 pairs (dropped: 2 untranslated or not approved)" in summary(data)
    with pytest.raises(UserError, match=r"a\.xlf, line 3"):
        data.refuse_long_pairs("valid", 2)


@pytest.mark.parametrize("split", ["train", "valid"])
def test_a_file_without_an_approved_pair_is_refused(tmp_path, split):
    with pytest.raises(UserError, match=r"not approved\. Approve"):
        toys.pair_data(**{split: save_xliff(tmp_path / "a.xlf", [], toys.pairs(3))}).check("fit")


@pytest.mark.parametrize(
    ("french", "is_seen"),
    [(("un chat", "a cat"), True), (("a cat", "un chat"), True), (("un chat", "one cat"), False)],
)
def test_a_reference_that_another_pair_trains_on_is_an_overlap(summary, french, is_seen):
    pairs = [
        {"source": "de", "target": "en", "train": toys.pairs(9), "valid": [("Katze", "the cat", "a cat")]},
        {"source": "fr", "target": "en", "train": [french], "valid": [("un chien", "a dog")]},
    ]
    said = summary(toys.pair_data(train=None, valid=None, pairs=pairs))
    assert ("1 of the 2 valid sentences also occur in training" in said) == is_seen


@pytest.mark.parametrize(
    ("train", "change", "warns"),
    [
        (toys.pairs(60), str.lower, True),
        (toys.pairs(60), lambda line: f"{line} of another domain".upper(), False),
        ([("teh", "the"), *zip(toys.lines(60), toys.lines(60), strict=True)], lambda line: "teh", False),
    ],
    ids=["source", "target", "one-language"],
)
def test_monolingual_text_in_the_source_language_is_warned_of(summary, train, change, warns):
    data = toys.pair_data(train=train, monolingual=list(map(change, toys.lines(30, seed=5))), source="en", target="de")
    assert ("look like the source language (en)" in summary(data)) == warns
