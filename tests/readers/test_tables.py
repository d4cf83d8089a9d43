import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_seq.errors import UserError
from lit_seq.readers.corpus import open_pairs
from lit_seq.readers.lines import unwrap
from lit_seq.readers.tables import Delimited, _first_rows

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=80)
PAIRS = [("Ein Hund", "A dog"), ("Käse", "cheese")]


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    file = tmp_path_factory.mktemp("tables") / "table.txt"

    def save(text):
        file.write_bytes(text.encode())
        return file

    return save


def read_rows(file):
    delimited = Delimited(file, None)
    return delimited.rows(delimited.delimiter())


def cells_of(file):
    return [list(map(unwrap, cells)) for _, cells in read_rows(file)]


def pairs_of(file, source="de", target="en"):
    return [(row.source, *row.targets) for row in open_pairs(file, source, target)[0]]


@seeded
@given(
    rows=st.lists(st.lists(st.text('a",; \t\n', max_size=6).map("{}b".format), min_size=2, max_size=2), max_size=5),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_spreadsheet_saves_reads_back_as_typed(save, rows, delimiter, quoting):
    rows = [["de", "en"], ['say "b"', "b"], *[["a", "b"]] * 12, *rows]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    typed = [[" ".join(filter(None, map(str.strip, cell.split("\n")))) for cell in row] for row in rows]
    assert cells_of(save(text.getvalue())) == typed


@seeded
@given(st.lists(st.lists(st.sampled_from(["a", '"a', 'a"', '"a"', '"a" b', '"']), min_size=2, max_size=2), max_size=6))
def test_stray_quotes_in_a_tsv_lose_nothing(save, rows):
    rows = [["x", "y"], *rows]
    assert cells_of(save("\n".join(map("\t".join, rows)))) == rows


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a\t"b\nc\td"\n', [["a", '"b'], ["c", 'd"']]),
        ('"Ja, gut"\tb\nc, d\te\n', [['"Ja, gut"', "b"], ["c, d", "e"]]),
        ('"Ja, gut"\tb\nc\te\n', [["Ja, gut", "b"], ["c", "e"]]),
        ('1\t"a"\t"b"\n2\t"c"\t"d"\n', [["1", "a", "b"], ["2", "c", "d"]]),
        ('a\t"b\nc"\nd\te\n', [["a", "b c"], ["d", "e"]]),
        ('1\t"a\tb\n2\tc\td\tx\ty\n', [["1", '"a', "b"], ["2", "c", "d", "x", "y"]]),
        ("Ja, gut;Yes\nSo, so;Well\n", [["Ja, gut", "Yes"], ["So, so", "Well"]]),
        ("a\rb,c\nd,e\n", [["a b", "c"], ["d", "e"]]),
        ("sep=|\na|b,c\n", [["a", "b,c"]]),
    ],
)
def test_delimiter_and_quoting_come_from_the_content(save, text, expected):
    assert cells_of(save(text)) == expected


def test_a_late_stray_quote_decides_for_the_whole_file(save):
    rows = cells_of(save('"a, b"\tc\n' + "d\te\n" * 2000 + '"f\tg\nh\ti\n'))
    assert (len(rows), rows[0][0]) == (2003, '"a, b"')


def test_rows_carry_the_line_on_which_they_start(save):
    assert [line for line, _ in read_rows(save('a,b\n\n"c\nd",e\n,\nf,g\n'))] == [1, 3, 6]


def test_a_cell_may_outgrow_the_default_of_the_csv_module(save):
    assert len(cells_of(save(f"a,{'b' * 200_000}\n"))[0][1]) == 200_000


def test_a_row_of_too_many_columns_is_refused(save):
    with pytest.raises(UserError, match="line 2: over the limit of 20,000 columns"):
        cells_of(save("a\tb\n" + "c\t" * 20_000))


def test_the_sample_of_very_wide_rows_stays_small():
    assert len(_first_rows(iter(["x" * 600_000] * 10), len)) == 2


@pytest.mark.parametrize(
    "text",
    [
        "Ein Hund\tA dog\nKäse\tcheese",
        "Ein Hund\tA dog\tby Ann\nKäse\tcheese\tby Bo\n\n",
        "My words\n\nEin Hund\tA dog\n \nKäse\tcheese\n\t\n",
        "My words\t\n\t\nEin Hund\tA dog\nKäse\tcheese\n",
        "Ein Hund,A dog,\nKäse,cheese,\n",
        "id, EN ,De\n1, A dog, Ein Hund\n2, cheese, Käse\n",
        "My words;\nExported;2020\n;\nde;en\nEin Hund;A dog\n;\nKäse;cheese\n",
        "en_US,de-DE\nA dog,Ein Hund\ncheese,Käse\n",
        "target,source\nA dog,Ein Hund\ncheese,Käse\n",
    ],
)
def test_layouts_give_the_same_pairs(save, text):
    assert pairs_of(save(text)) == PAIRS


def test_columns_by_number_allow_ragged_rows_and_skip_a_header(save):
    assert pairs_of(save("id\tEnglish\tGerman\n1\tA dog\tEin Hund\tx\n2\tcheese\tKäse\n"), 3, "2") == PAIRS


def test_a_first_row_with_an_empty_side_is_a_pair(save):
    assert pairs_of(save("Maus\t\nEin Hund\tA dog\nKäse\tcheese\n")) == [("Maus", ""), *PAIRS]


def test_a_header_of_two_columns_needs_no_names(save):
    assert pairs_of(save("German,English\nEin Hund,A dog\nKäse,cheese\n"), None, None) == PAIRS


def test_numbered_columns_are_references_and_a_missing_cell_is_empty(save):
    assert pairs_of(save("src\tref0\tref1\na\tb\tc\nd\te\n"), "src", "ref") == [("a", "b", "c"), ("d", "e", "")]


@pytest.mark.parametrize(
    ("text", "sides", "cause"),
    [
        ("Ein Hund\nJa, gut\nKäse\n", ("de", "en"), "is not a table"),
        ('a,b\rc,d\re,f\rg,"h\ni"\r', ("de", "en"), "end its rows with CR, but also holds LF"),
        ("a,b;c\nd,e;f\n", ("de", "en"), "both commas and semicolons"),
        ("de,en\na,b\nJa, gut,Yes\n", ("de", "en"), "line 3: 3 cells in a table of 2"),
        ("a\tb\nc\td\ne\tf\tg\n", ("de", "en"), "line 3: 3 cells in a table of 2"),
        ('de,en\na,b\n"c,d\ne,f\n', ("de", "en"), "line 3: a quoted cell"),
        ("English,French\na,b\n", ("de", "en"), "cannot find both 'de' and 'en' among 'English', 'French'"),
        ("de,yo\na,b\n", ("de", "en"), "cannot find both"),
        ("a,b\nc,d\n", ("Frage", "Antwort"), "cannot find both"),
        ("id,de,en\n1,a,b\n", (None, None), "cannot tell the source from the target"),
        ("1,a,b\n2,c,d\n", ("de", "en"), "column 1 .* does not look like text"),
        ("de,en-US,en-GB\na,b,c\n", ("de", "en"), "could mean 'en-US' or 'en-GB'"),
        ("de,de,en\na,b,c\n", ("de", "en"), "could mean"),
        ("a,b\n", ("0", "1"), "counted from 1"),
        ("a,b\n", ("1", "3"), "has 2 columns"),
        ("de,en\n", ("de", "en"), "holds no pairs"),
    ],
)
def test_ambiguous_tables_are_refused_with_the_cause(save, text, sides, cause):
    with pytest.raises(UserError, match=cause):
        pairs_of(save(text), *sides)


@pytest.mark.parametrize(
    "text", ["de,en\nHund,dog\nMaus,mouse", '{"de": "Hund", "en": "dog"}\n{"de": "Maus", "en": "mouse"}']
)
def test_a_markdown_fence_around_a_table_is_no_row(pairs, text):
    assert pairs(f"```text\n{text}\n```\n") == [("Hund", "dog"), ("Maus", "mouse")]
