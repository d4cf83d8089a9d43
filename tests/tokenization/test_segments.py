from pathlib import Path

import pandas
import pyarrow
import pytest

from lit_seq import UserError
from lit_seq.tokenization.tokenizers import as_lines, one_line


def test_no_character_is_left_that_python_takes_for_a_line_break():
    assert len(one_line("".join(map(chr, range(0x3000)))).splitlines()) == 1


@pytest.mark.parametrize("table", [dict, pandas.DataFrame, pyarrow.table])
def test_a_table_is_not_taken_for_its_column_names(table):
    with pytest.raises(UserError, match="column of text"):
        as_lines(table({"id": ["1"], "text": ["a cat"]}))


def test_a_column_is_lines_and_a_path_is_not():
    assert as_lines(pandas.Series(["a cat", "a dog"], index=["columns", "b"])) == ["a cat", "a dog"]
    with pytest.raises(UserError, match="list of strings"):
        as_lines(Path("lines.txt"))
