import argparse

import pytest

from lit_seq.cli.streams import input_blocks


def read(path, text):
    path.write_text(text)
    return [line for block in input_blocks(argparse.Namespace(input=str(path), encoding=None)) for line in block]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("stimuli.CSV", "sentence\nA cat sat.\n"),
        ("in", 'item,sentence\n1,"Well, a cat sat."\n'),
        ("in", "1;A cat sat.\n2;A dog ran.\n"),
        ("in", "Eine Katze\tA cat\nEin Hund\tA dog\n"),
    ],
)
def test_a_table_is_read_as_lines_with_a_warning(tmp_path, name, text):
    with pytest.warns(UserWarning, match=f"{name} looks like a table"):
        assert read(tmp_path / name, text) == text.splitlines()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", ["Well, yes.\nOh, no.\n", "\tA cat\n\tA dog\n", "1,000 cats\nA dog\n", "a\tb\n", ""])
def test_prose_gets_no_warning(tmp_path, text):
    assert read(tmp_path / "in", text) == text.splitlines()


@pytest.mark.parametrize(
    ("text", "kind"), [("1\n00:00:01,000 --> 00:00:02,000\nHallo\n", "SubRip"), ('msgid "a"\nmsgstr "b"\n', "gettext")]
)
def test_another_format_is_read_as_lines_with_a_warning_that_names_it(tmp_path, text, kind):
    with pytest.warns(UserWarning, match=f"looks like a {kind}"):
        assert read(tmp_path / "in", text) == text.splitlines()
