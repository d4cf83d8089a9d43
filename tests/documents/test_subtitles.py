import pytest
import srt

from lit_seq import UserError
from tests.documents.engines import job_of, translated


def subrip(*texts, apart=2):
    cues = enumerate(texts, 1)
    return "".join(f"{n}\n00:00:{n * apart:02},000 --> 00:00:{n * apart + 1:02},500\n{text}\n\n" for n, text in cues)


def test_a_sentence_over_lines_and_cues_is_translated_whole_and_broken_again():
    before = subrip("Ask Dr.\nLee about the", "<i>red dog.</i>\nNow!", "- Why\n- Because", "[barking]", "Good")
    assert job_of("a.srt", before, source="en").lines == [
        *("Ask Dr. Lee about the red dog.", "Now!", "Why", "Because", "[barking]", "Good")
    ]
    after = subrip("ASK DR.\nLEE ABOUT THE", "<i>RED DOG.</i>\nNOW!", "- WHY\n- BECAUSE", "[BARKING]", "GOOD")
    assert translated("a.srt", before, source="en") == after


def test_a_line_of_codes_or_signs_is_no_part_of_a_sentence():
    before = subrip("{\\an1}\n\\h\\hone two", "---", "three")
    assert job_of("a.srt", before).lines == ["one two", "three"]


def test_a_long_pause_ends_a_sentence():
    assert job_of("a.srt", subrip("One", "Two", apart=9)).lines == ["One", "Two"]


@pytest.mark.parametrize(
    ("translation", "cues"),
    [
        ("Yes, we said so to them.", ["Yes,\nwe said", "so to them."]),
        ("我们已经告诉他们了。", ["我们\n已经告", "诉他们了。"]),
        ("Yes.", ["Yes.", "…"]),
    ],
)
def test_no_cue_is_left_empty(translation, cues):
    assert translated("a.srt", subrip("aaaa\nbbbb bb", "cccc ccccc."), lambda _: translation) == subrip(*cues)


def test_a_tag_that_now_spans_two_cues_is_closed_in_each():
    written = translated(
        "a.srt", subrip("one <b>two</b>", "three four five."), lambda _: "aaa <g1>bbb cccc</g1> dddddd eee"
    )
    assert written == subrip("aaa <b>bbb</b>", "<b>cccc</b> dddddd eee")


def test_webvtt_keeps_all_but_its_text():
    text = (
        "WEBVTT - title\r\n\r\nSTYLE\r\n::cue {{ color: red }}\r\n\r\nNOTE one\r\n\r\n"
        "intro\r\n00:01.000 --> 00:02.000 align:start\r\n<v Ann>{} &amp; <c.red>{}</c>.\r\n\r\nNOTE two\r\n\r\n"
        "00:03.000 --> 00:04.000\r\n{} <00:03.200>{} <00:03.500>{}"
    )
    words = ["one", "two", "three", "four", "five"]
    assert translated(
        "a.vtt",
        text.format(*words),
    ) == text.format(*map(str.upper, words))


def test_a_model_writes_no_cue_and_no_tag():
    written = "<b>a\n\n2\n00:00:05,000 --> 00:00:06,000"
    (cue,) = srt.parse(translated("a.srt", subrip("a"), lambda _: written))
    assert "<" not in cue.content and "-->" not in cue.content
    assert translated("a.vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\na", lambda _: "<b> -->").endswith("&lt;b&gt; --&gt;")


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.srt", subrip("a", "b").replace("04,000 -->", "04,000 ->"), 6),
        ("a.srt", subrip("a", "b").replace("00:00:05,500", "soon"), 6),
        ("a.srt", subrip("a") + "2\n00:00:0", 6),
        ("a.srt", "Just text.", 1),
        ("a.srt", "\n" + "1" * 99, 2),
        ("a.vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\na\n\n00:03.000 --> 4\nb", 6),
        ("a.vtt", "00:01.000 --> 00:02.000\na", 1),
    ],
)
def test_a_damaged_file_is_refused_with_its_line(name, text, line):
    with pytest.raises(UserError, match=f"{name}, line {line}:"):
        job_of(name, text)
