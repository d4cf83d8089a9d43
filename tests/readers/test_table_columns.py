import json

import pytest

from lit_seq.errors import UserError
from lit_seq.readers.table_columns import is_text


@pytest.mark.parametrize(
    "cell",
    ["Ja", "run", "I", "don't", "E-Mail", "我有3个苹果。", "Ẹ káàárọ̀", "%1$s of { $n } files", "5 6 7", "AE1 B"],
)
def test_words_of_any_kind_are_text(cell):
    assert is_text([cell, "", "{0}", cell])


@pytest.mark.parametrize(
    "cell",
    [
        *[
            "msg_0",
            "menu.file.open",
            "saveButton",
            "about-logins-title",
            "3f2a9c1e",
            "17",
            "0.93",
            "V;PST",
            "ann@x.org",
        ],
        *["https://example.com/a", "https://example.com/Käse", "2020-01-31 12:00", "20200131~120000", "DE-DE", "de"],
    ],
)
def test_keys_addresses_numbers_dates_and_codes_are_not(cell):
    assert not is_text([cell, "", "a word", cell])


@pytest.mark.parametrize(
    ("row", "numbers"),
    [
        ("msg_{0}\tHallo {0}\tHello {0}", (2, 3)),
        ("https://example.com/de/{0}\thttps://example.com/en/{0}\tHallo {0}\tHello {0}", (3, 4)),
        ("2020-01-31\tann\tDE-DE\tHallo {0}\tEN-US\tHello {0}", (4, 6)),
        ("de\ten\tHallo {0}\tHello {0}", (3, 4)),
        ("news\tHallo {0}\tHello {0}", (2, 3)),
    ],
)
def test_columns_that_are_not_text_are_refused_until_the_user_chooses(pairs, row, numbers):
    text = "\n".join(map(row.format, range(25)))
    for sides in [("de", "en"), (None, None)]:
        with pytest.raises(UserError, match=r"does not look like text.*'Hallo 0'.*Set `source` and `target`"):
            pairs(text, *sides)
    assert pairs(text, *numbers) == [(f"Hallo {number}", f"Hello {number}") for number in range(25)]


@pytest.mark.parametrize(
    ("text", "sides"),
    [("1+1\t2\n2+2\t4", (None, None)), ("1+1\t2\tx\n2+2\t4\ty", (1, 2)), ("sum\tis\tx\n1+1\t2\ty", ("sum", "is"))],
)
def test_with_no_other_choice_or_by_the_users_own_they_are_read_with_a_warning(opened, text, sides):
    corpus = opened(text, *sides)
    assert next((row.source, *row.targets) for row in corpus) == ("1+1", "2")
    assert "does not look like text" in corpus.column_reports()[0].doubt


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("go\twent\tV;PST\ngo\tgoes\tV;PRS", "1 ('go') → 2 ('went'); unused: 3 ('V;PST'); no header"),
        ("question\tanswer\na\tb", "1 ('question') → 2 ('answer'); unused: none; line 1 was taken for a header"),
        (
            "Words\n\nid,target,source,\n1,a,b,",
            "3 ('source') → 2 ('target'); unused: 1 ('id'); line 3 was taken for a header; "
            "the lines above line 3 were skipped",
        ),
        ('{"id": 1, "src": "a", "tgt": "b"}', "'src' → 'tgt'; unused: 'id'"),
    ],
)
def test_the_account_names_what_is_read_left_and_taken_for_a_header(opened, text, columns):
    assert [account[1:] for account in opened(text, None, None).column_reports()] == [(columns, "")]


@pytest.mark.parametrize(
    ("header", "source", "target"),
    [
        ("Suomi\tSvenska", "sv", "fi"),
        ("Luganda\tYorùbá", "yor", "lg"),
        ("Englisch\t中文", "cmn", "en"),
        ("English (US)\tGerman text", "de", "en"),
        ("Target (en)\tSource (de)", "German", "English"),
        ("Portuguese\tBrazilian Portuguese", "pt-BR", "pt"),
        ("target_text\tsource_text", None, None),
    ],
)
def test_a_header_may_name_its_languages_in_any_way(pairs, header, source, target):
    assert pairs(f"{header}\na\tb", source, target) == [("b", "a")]


def test_only_whole_names_of_languages_make_a_header(pairs):
    assert pairs("Luganda\tYoruba\na\tb", None, None) == [("a", "b")]
    assert pairs("en1\ten2\na\tb", None, None) == [("a", "b")]
    for first in [
        ("hundert", "Element"),
        ("Day", "Even"),
        ("Albania", "Albanien"),
        ("German is hard", "English is easy"),
    ]:
        assert pairs("\t".join(first) + "\na\tb") == [first, ("a", "b")]
    with pytest.raises(UserError, match="cannot find both"):
        pairs("Suomi\tKäännös\na\tb", "sv", "fi")


def test_a_repeated_header_is_no_pair(pairs):
    assert pairs("de\ten\na\tb\n" * 2) == [("a", "b")] * 2


def test_a_language_and_its_variety_are_two_columns(pairs):
    records = "\n".join(map(json.dumps, [{"en": "a", "pt": "b", "pt-BR": "c"}, {"en": "d", "pt-BR": "e"}]))
    assert pairs(records, "pt", "pt-BR") == [("b", "c"), ("", "e")]
    assert pairs(records, "en", "pt") == [("a", "b"), ("d", "")]
    with pytest.raises(UserError, match="cannot find both"):
        pairs("en\tpt-BR\na\tb", "pt", "pt-BR")
