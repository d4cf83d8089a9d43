"""What the model reads for a sentence in mixed case."""

import numpy as np
import pytest

import lit_seq
from lit_seq.translation.text.casing import Case, Truecaser

TEXT = [
    "two dogs play outside in the green park with us",
    "a brown dog met the man and it can play",
    "ein Hund spielt beim Essen und Laufen im Park",
    "wir essen und laufen mit der LED und led",
]
TOKENIZER = lit_seq.SentencePiece(420)
TOKENIZER.fit(TEXT * 20)
TRUECASER = Truecaser(TOKENIZER, np.bincount(np.concatenate(TOKENIZER.encode(TEXT * 20)), minlength=len(TOKENIZER)))


def truecased(sentence):
    return TRUECASER.for_sentence(sentence)(sentence)


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Two Dogs Play Outside", "two dogs play outside"),
        ("Two Dogs Play Outside with Mr. Brown in the US", "two dogs play outside with Mr. Brown in the US"),
        ("Dogs Play With Yusuf", "dogs play with Yusuf"),
        ("Ein Hund Spielt", "ein Hund spielt"),
        ("Two DOGS play OUTSIDE.", "Two dogs play outside."),
        ("Ein HUND spielt.", "Ein Hund spielt."),
    ],
)
def test_a_headline_or_a_word_in_capitals_is_read_in_the_usual_case(sentence, expected):
    assert truecased(sentence) == expected


@pytest.mark.parametrize(
    "sentence",
    [
        "The UNESCO man met the BBC in the US, and IT can play with a LED.",
        "Play with MAX_DOGS, DOGS.txt or --with=DOGS.",
        "Tom met Bill Brown and Mary Green.",
        "Angela Dorothea Merkel",
        "Ein Hund beim Essen und Laufen",
    ],
)
def test_acronyms_names_and_german_nouns_stay(sentence):
    assert truecased(sentence) == sentence


def test_a_sharp_s_leaves_a_sentence_in_capitals():
    assert Case.of("KINDER SPIELEN FUßBALL") is Case.UPPER
    assert Case.of("Kinder spielen Fußball") is Case.USUAL
