import pytest

from lit_seq import UserError
from lit_seq.readers.similarity import read_scored_pairs

ROWS = [('"Open quote', "A dog, running.", 2.5), ("Plain.", 'He said "no', 0.0), ("A cat.", 'Shut" quote', 5.0)]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "main-news\tMSRpar\t2012\t0001\t{2}\t{0}\t{1}"),
        ("", "{0}\t{1}\t{2}"),
        ("", "{2}\t{0}\t{1}"),
        ("", "{0}\t{1}\t{2}\t"),
        ("Scores\nMade\t2020\nleft\tright\tgold\n", "{0}\t{1}\t{2}"),
        ("Scores\nsentence1\tsentence2\tscore\n", "{0}\t{1}\t{2}"),
        ("left\tright\tgold\n", "{0}\t{1}\t{2}"),
        ("id\tScore\tSentence 1\tsentence_2\n", "7\t{2}\t{0}\t{1}"),
    ],
)
def test_each_layout_gives_every_row_whatever_its_quotes(tmp_path, header, row):
    more = "\tnone\ta source" if row.startswith("main") else ""  # some of the benchmark's rows have nine columns
    (file := tmp_path / "sts.csv").write_text(header + "\n".join(row.format(*cells) for cells in ROWS) + more)
    assert list(zip(*read_scored_pairs(file), strict=True)) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tb\t1\nc\td\t2\ne\tf\tnan\n", "line 3"),
        ("a\tb\t1\nc\td\t2\ne\tf\n", "line 3"),
        ("a\tb\t\nc\td\t2\ne\tf\t3\n", "line 1"),
        ("\tb\t1\n\td\t2\n", "line 1"),
        ("a\tb\tn/a\nc\td\t2\ne\tf\t3\n", "line 1"),
        ("a\tb\t1\nc\td\t2\nTotal\t\t3\n", "line 3"),
        ("a\tb\nc\td\n", "not a similarity file"),
        ("a\tb\t1\nc\td\t1\n", "are equal"),
        ("a\tb\t1\n", "at least two"),
    ],
)
def test_faults_are_explained(tmp_path, text, message):
    (file := tmp_path / "sts.tsv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_scored_pairs(file)
