import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_seq.serving.documents import Document

FRAGMENTS = ["a", "b. ", " ", "\n", "\r", "\t", "<p>", "</p>", "<b>", "<i\n id='>'>", "&lt;", "<script>", "<!--"]


def lines_of(page):
    return [piece.line for piece in Document(page, True, "en").pieces]


def translated(page, translate=str):
    document = Document(page, True, "en")
    return document.translated([{"text": translate(piece.line)} for piece in document.pieces])


@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join))
def test_a_model_that_copies_changes_only_runs_of_spaces(page):
    assert translated(page).replace(" ", "") == page.replace(" ", "")


@pytest.mark.parametrize(
    "kept",
    [
        '<div translate="no"><div>a</div> b</div>',
        "<SPAN class=x TRANSLATE=NO>a <b>b</b></SPAN>",
        '<p translate="no">a<p>',
        "<svg/>",
        '<hr translate="no">',
        '<p title="a < b > c"\n>',
        '<script>x = "<p>a</p>" < 2</script>',
        "<textarea><p>a</textarea>",
        "<!-- <p>a -->",
        "<!DOCTYPE html><?xml a?>",
        "<![if IE]><![unknown]><![ ]>",
        f'<p title="&#{"9" * 5000};">',
    ],
    ids=lambda kept: kept[:20],
)
def test_what_is_no_text_is_kept_to_the_byte_and_what_follows_is_translated(kept):
    assert translated(f"one{kept}two", str.upper) == f"ONE{kept}TWO"


@pytest.mark.parametrize("end", ["<!-- a", "<script>a", "<a href='b", "<a " * 9])
def test_what_never_ends_is_kept(end):
    assert translated(f"one {end}", str.upper) == f"ONE {end}"


def test_an_unknown_element_is_inline_whatever_its_name_starts_with():
    assert lines_of("<code-block>a</code-block> b<p>c") == ["<code-block>a</code-block> b", "c"]


def test_an_inline_tag_comes_back_as_it_was_written():
    tag = '<a href="?a&eacute;b"\n   class="x  y">'
    assert lines_of(f"caf&eacute; &amp; {tag}tea</a>") == ['café &amp; <a href="?a&eacute;b" class="x y">tea</a>']
    assert translated(f"one {tag}two</a>") == f"one {tag}two</a>"


def test_a_model_cannot_make_a_tag_of_the_sources_own_brackets():
    assert translated("a <\n<b>1 &lt; 2</b>", lambda line: f"{line}img src=x>").count("<") == 2


def test_line_breaks_return_between_words_and_never_within_a_tag():
    page = "one\n  two\nthree <a id='a b'>x</a>"
    assert translated(page, lambda _: "<a id='a b'>w</a> x y z") == "<a id='a b'>w</a>\n  x\ny z"
    assert translated("one\ntwo", lambda _: "一二") == "一二\n"
