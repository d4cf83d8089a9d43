import csv
import io
import re

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_seq.csv_writer import format_row
from lit_seq.training.run_folder import MetricsFile


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("a \"',;#\\=+-@\t\r\n\0\u2028"), min_size=1), st.sampled_from("\t,"), st.booleans())
def test_rows_read_back_with_numbers_as_numbers_and_no_formula(texts, separator, quote_all):
    table = "".join(f"{format_row([-1.5, text, text], separator, quote_all=quote_all)}\n" for text in texts)
    rows = list(csv.reader(io.StringIO(table), delimiter=separator))
    frame = pandas.read_csv(io.StringIO(table), sep=separator, header=None, keep_default_na=False)
    assert frame.to_numpy().tolist() == [[-1.5, *row[1:]] for row in rows]
    for text, (_, cell, _) in zip(texts, rows, strict=True):
        assert not cell.lstrip().startswith(tuple("=+-@"))
        assert re.sub(r"^'(?='*\s*[-+=@])", "", cell) == re.sub("[\t\r\n\0\u2028]", " ", text)


def test_ordinary_cells_are_bare():
    assert format_row([3, None, 0.5, True, "It's a dog, a-ha"]) == "3\t\t0.5000\tTRUE\tIt's a dog, a-ha"


@pytest.mark.parametrize(("name", "column"), [("=1+1", "'=1+1"), ('"größe,\nb', '"größe, b')])
def test_a_metrics_name_stays_one_column_of_text_across_a_resume(tmp_path, name, column):
    for step in (1, 2):
        MetricsFile(tmp_path / "metrics.csv", step - 1).add(step, {name: -step})
    assert pandas.read_csv(tmp_path / "metrics.csv").to_dict("list") == {"step": [1, 2], column: [-1, -2]}
