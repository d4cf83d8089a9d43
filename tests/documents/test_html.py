import cProfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.documents.engines import job_of, shout, translated

FRAGMENTS = ["a", "b. ", " ", "\n", "\r", "\t", "<p>", "</p>", "<b>", "</b>", "<i\n id='>'>", "</i>", "&lt;", "<br>"]
PAGES = st.lists(st.sampled_from([*FRAGMENTS, "<code>", "</code>", "{x1}", "<script>", "<!--"])).map("".join)


def lines_of(page):
    return job_of("a.html", page).lines


def page_from(page, translate=shout):
    return translated("a.html", page, translate)


@given(PAGES)
def test_a_model_that_copies_changes_nothing_and_another_only_the_words(page):
    assert page_from(page, str) == page
    assert "".join(page_from(page).lower().split()) == "".join(page.split())


def test_a_link_on_a_line_of_its_own_ends_no_sentence():
    page = '<p>\n  Read the\n  <a href="x">Manual</a>\n  first.\n</p>'
    assert lines_of(page) == ["Read the <g1>Manual</g1> first."]
    assert page_from(page) == '<p>\n  READ THE\n  <a href="x">MANUAL</a>\n  FIRST.\n</p>'


@pytest.mark.parametrize(
    "kept",
    [
        "<code>ls <b>-l</b></code>",
        "<SPAN TRANSLATE=NO>a <span>b</span> c</SPAN>",
        '<i class="a notranslate">b</i>',
        "<svg><title>icon</title></svg>",
    ],
)
def test_what_is_kept_within_a_sentence_is_one_word_of_it(kept):
    assert lines_of(f"<p>Run {kept} now.</p>") == ["Run {x1} now."]
    assert page_from(f"<p>Run {kept} now.</p>", lambda _: "{x1} jetzt.") == f"<p>{kept} jetzt.</p>"


@pytest.mark.parametrize(
    "kept",
    [
        '<div translate="no"><div>a</div> b</div>',
        '<p translate="no">a<p>',
        '<div><p translate="no">a</div>',
        '<li translate="no"><p>a<li>',
        "<svg/><p>",
        '<hr translate="no"><p>',
        '<p title="a < b > c"\n>',
        '<script>x = "<p>a</p>" < 2</script>',
        "<pre><code>a</code></pre>",
        "<textarea><p>a</textarea>",
        "<!-- <p>a -->",
        "<!DOCTYPE html><?xml a?>",
        "<![if IE]><![unknown]><![ ]>",
        f'<p title="&#{"9" * 5000};">',
    ],
    ids=lambda kept: kept[:20],
)
def test_what_is_no_text_is_kept_to_the_byte_and_what_follows_is_translated(kept):
    assert page_from(f"one{kept}two") == f"ONE{kept}TWO"


def test_an_unknown_element_is_inline_whatever_its_name_starts_with():
    assert page_from("<code-block>a</code-block> b<p>c") == "<code-block>A</code-block> B<p>C"


def test_translate_yes_holds_within_translate_no():
    page = '<div translate="no">a<p translate="yes">{}</p>c</div>'
    assert page_from(page.format("b")) == page.format("B")


@pytest.mark.parametrize("end", ["<!-- a", "<script>a", "<a href='b", "<a " * 9])
def test_what_never_ends_is_kept(end):
    assert page_from(f"one {end}") == f"ONE {end}"


def test_the_model_reads_entities_decoded_and_no_tags_around_the_whole():
    assert lines_of("<li><a href='?a&b'><b>caf&eacute; &amp; tea</b></a> <img src=x>") == ["café & tea"]


def test_a_model_can_write_no_markup():
    written = page_from("<i>a</i> b", lambda _: "<img src=y> &\x07 <g1>z</g1>")
    assert written == "&lt;img src=y&gt; &amp; <i>z</i>"


@pytest.mark.parametrize("broken", ["x", "</g1>x<g1>", "<g1>x</g1></g1>", "<g7>x"])
def test_tags_that_a_translation_lost_or_crossed_keep_their_order(broken):
    assert page_from("<i>a</i> longer", lambda _: broken) == "<i></i>x"


def test_a_page_keeps_its_declared_encoding():
    page = '<meta charset="windows-1252"><p>café</p>'
    assert job_of("a.html", page.encode("cp1252")).lines == ["café"]
    written = translated("a.html", page.encode("cp1252"), lambda _: "thé 茶")
    assert written == page.replace("café", "thé &#33590;").encode("cp1252")


@pytest.mark.parametrize("unit", ["{ a\n", "{a}\n{", "{a\nb} ", "<b>a ", "</b>a ", "<br> ", "a\n"])
def test_the_number_of_function_calls_is_linear_in_a_paragraphs_length(unit):
    def count_calls(repeats):
        with cProfile.Profile() as profile:
            page_from(f"a {unit * repeats} a", lambda line: f"{line}!")
        return sum(function.callcount for function in profile.getstats())

    assert count_calls(4000) < 8 * count_calls(1000)  # a ratio of 4 is linear, and 16 quadratic


def test_the_links_of_a_menu_are_translated_apart():
    menu = '<nav><a href="a">Men</a> | <a href="b"><b>Young</b> women</a></nav>'
    assert [line.strip(" |") for line in lines_of(menu)] == ["<g1>Men</g1>", "<g1><g2>Young</g2> women</g1>"]
    assert len(lines_of('<p><a href="a">Men</a> and <a href="b">women</a></p>')) == 1
