from hypothesis import given
from hypothesis import strategies as st

from lit_seq.tokenization.segments import one_line, split_to_fit


@given(st.text("ab .,。！\t猫", max_size=200), st.integers(1, 30))
def test_parts_fit_and_hold_the_whole_line_in_order(line, longest):
    parts = split_to_fit(line, lambda part: len(part) <= longest)
    assert all(0 < len(part) <= longest for part in parts)
    assert "".join("".join(parts).split()) == "".join(line.split())


def test_a_line_is_cut_at_sentences_then_clauses_then_words():
    parts = split_to_fit("Go on. One two, three four five. Alpha beta gamma delta", lambda part: len(part) <= 16)
    assert parts == ["Go on.", "One two,", "three four five.", "Alpha beta", "gamma delta"]


def test_no_character_is_left_that_python_takes_for_a_line_break():
    assert len(one_line("".join(map(chr, range(0x3000)))).splitlines()) == 1
