from hypothesis import given
from hypothesis import strategies as st

from lit_seq.translation.sentences import split_to_fit


@given(st.text("ab .,。！\t猫", max_size=200), st.integers(1, 30))
def test_parts_fit_and_hold_the_whole_line_in_order(line, longest):
    parts = split_to_fit(line, lambda part: len(part) <= longest)
    assert all(0 < len(part) <= longest for part in parts)
    assert "".join("".join(parts).split()) == "".join(line.split())


def test_a_line_is_cut_at_sentences_then_clauses_then_words():
    parts = split_to_fit("Go on. One two, three four five. Alpha beta gamma delta", lambda part: len(part) <= 16)
    assert parts == ["Go on.", "One two,", "three four five.", "Alpha beta", "gamma delta"]


def test_an_abbreviation_ends_no_sentence():
    assert split_to_fit("Ask Dr. Lee. He knows.", lambda part: True) == ["Ask Dr. Lee.", "He knows."]
