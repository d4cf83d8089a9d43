import pytest

from lit_seq.readers.tables import warn_if_table


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("stimuli.CSV", "sentence\nA cat sat.\n"),
        ("in", 'item,sentence\n1,"Well, a cat sat."\n'),
        ("in", "1;A cat sat.\n2;A dog ran.\n"),
        ("in", "Eine Katze\tA cat\nEin Hund\tA dog\n"),
    ],
)
def test_a_table_among_lines_gets_a_warning(name, text):
    with pytest.warns(UserWarning, match=f"{name} looks like a table"):
        warn_if_table(text.splitlines(), name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", ["Well, yes.\nOh, no.\n", "\tA cat\n\tA dog\n", "1,000 cats\nA dog\n", "a\tb\n", ""])
def test_prose_gets_no_warning(text):
    warn_if_table(text.splitlines(), "in")


@pytest.mark.parametrize(
    ("name", "text", "kind"), [("a.srt", "1\nHallo", "srt"), ("in", 'msgid "a"\nmsgstr "b"', "po")]
)
def test_another_format_gets_a_warning_that_names_it(name, text, kind):
    with pytest.warns(UserWarning, match=f"looks like a .{kind} file"):
        warn_if_table(text.splitlines(), name)
