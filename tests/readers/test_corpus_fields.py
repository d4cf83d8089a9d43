"""Further columns beside the pairs."""

import pytest

from lit_seq.errors import UserError
from lit_seq.readers.corpus import Row, join_cells, open_joined, open_pairs

EXPECTED = [("Hund", ("dog",), ("0.5", "pets")), ("", ("cat",), ("2", ""))]
FILES = {
    "a.tsv": "My words\nde\tdomain\ten\tweight\nHund\tpets\tdog\t0.5\n\t\tcat\t2\n",
    "a.jsonl": '{"de": "Hund", "en": "dog", "domain": "pets", "weight": 0.5}\n{"en": "cat", "weight": 2}\n',
    "p/a.de": "Hund\n\n",
    "p/a.en": "dog\ncat\n",
    "p/a.domain": "pets\n\n",
    "p/a.weight": "0.5\n2\n",
}
SPECS = [
    "a.tsv",
    "a.jsonl",
    "p/a",
    "p",
    ["p/a.de", "p/a.en"],
    {"de": "p/a.de", "en": "p/a.en", "domain": "p/a.domain", "weight": "p/a.weight"},
    {"de": ["Hund", ""], "en": ["dog", "cat"], "domain": ["pets", None], "weight": [0.5, 2]},
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_fields_are_read_in_the_order_asked_and_survive_reversal(spec):
    (corpus,) = open_pairs(spec, "de", "en", fields=["weight", "domain"])
    assert [(row.source, row.targets, row.fields) for row in corpus] == EXPECTED
    assert [(row.targets[0], (row.source,), row.fields) for row in corpus.reversed()] == EXPECTED
    assert corpus.digest() != open_pairs(spec, "de", "en")[0].digest()
    with pytest.raises(UserError, match=r"topic.*domain"):
        list(open_pairs(spec, "de", "en", fields=["topic"])[0])


def test_a_field_is_never_a_reference(tmp_path):
    assert list(open_pairs([("a", "b", "c", "d")], fields=[3])[0]) == [Row(1, "a", ("b", "d"), ("c",))]
    (tmp_path / "r.tsv").write_text("src\tref0\tref1\na\tb\tc\n")
    assert list(open_pairs("r.tsv", "src", "ref", fields=["ref1"])[0]) == [Row(2, "a", ("b",), ("c",))]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("en,weight\ndog,1", "both 'de' and 'en' among 'en', 'weight'"), ("Hund,dog,1", "no header.*'Hund'")],
)
def test_a_table_that_lacks_a_name_is_refused_with_its_first_row(tmp_path, text, cause):
    (tmp_path / "b.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        list(open_pairs("b.csv", "de", "en", fields=["weight"])[0])


def test_a_field_file_must_have_as_many_lines(tmp_path):
    (tmp_path / "p/a.weight").write_text("1\n")
    with pytest.raises(UserError, match=r"a\.weight has 1 line"):
        list(open_pairs("p/a", "de", "en", fields=["weight"])[0])


@pytest.mark.parametrize("spec", ["a.tsv", "p/a"])
def test_a_source_of_several_columns_has_fields_too(spec):
    first, _ = open_joined(spec, ["domain", "de"], 2, "en", None, fields=["weight"])[0]
    assert (first.source, first.targets, first.fields) == (join_cells(["pets", "Hund"]), ("dog",), ("0.5",))
