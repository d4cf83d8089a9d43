import pytest

from lit_seq.errors import UserError

BOOKS = {
    "README": "a",
    "Books.de-en.en": "A dog\r\ncheese",
    "Books.de-en.de": "Ein Hund\nKäse\n",
    "Books.de-en.ids": "1",
}


def test_the_two_sides_are_read_by_their_extensions(pairs, opened):
    assert pairs(BOOKS) == pairs(BOOKS, None, None) == [("Ein Hund", "A dog"), ("Käse", "cheese")]
    assert pairs(BOOKS | {"__MACOSX/._Books.de-en.de": ""}, "en", "de")[0] == ("A dog", "Ein Hund")
    [account] = opened(BOOKS).column_reports()
    assert account.columns == "'Books.de-en.de' → 'Books.de-en.en'"


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"deu.txt": "a\tb"}, "a zip archive of 'deu.txt', not of one file for each side. Unpack it"),
        (BOOKS | {"more.de": "a"}, "not of one file for each side"),
        (BOOKS | {"Books.de-en.de": "a"}, "Books.de-en.de in .* has 1 lines"),
    ],
)
def test_other_archives_are_refused(pairs, members, cause):
    with pytest.raises(UserError, match=cause):
        pairs(members)


def test_a_damaged_archive_is_refused(opened, pairs):
    whole = opened(BOOKS).files[0].read_bytes()
    start = whole.index(b"Books.de-en.de") + len("Books.de-en.de")
    for damaged in (whole[:-30], whole[: start + 3] + b"x" + whole[start + 4 :]):
        with pytest.raises(UserError, match=r"damaged|cannot be read"):
            pairs(damaged)
