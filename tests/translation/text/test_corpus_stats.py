import random

import pytest

from lit_seq.translation.text.corpus_stats import CorpusStats
from tests import toys

RANDOM = random.Random(0)
LINES = [f"{line} {RANDOM.choice(toys.WORDS)}" for line in toys.lines(200)]


def foreign(line):
    return " ".join(word[::-1] + "o" for word in line.split())


def sentence(line):
    return f"{line.capitalize()}."


CORPORA = {
    "prose": ([(sentence(line), sentence(foreign(line))) for line in LINES], {"follows_case", "capitalizes", "stop"}),
    "tokenised": ([(f"{line} .", f"{foreign(line)} .") for line in LINES], {"follows_case", "stop"}),
    "paragraphs": (
        [
            (f"{sentence(line)} {sentence(line)}", f"{sentence(foreign(line))} {sentence(foreign(line))}")
            for line in LINES
        ],
        {"follows_case", "capitalizes", "stop", "several_sentences"},
    ),
    "speech": ([(line, sentence(foreign(line))) for line in LINES], set()),
    "correction": ([(line, sentence(line)) for line in LINES], set()),
}


@pytest.mark.parametrize("name", CORPORA)
def test_what_a_model_was_trained_to_change_is_left_to_it(name):
    pairs, expected = CORPORA[name]
    stats = CorpusStats.measure(pairs, "en")
    acts = {"follows_case", "capitalizes", "several_sentences"} | ({"stop"} if stats.follows_ending else set())
    assert {name for name in acts if getattr(stats, name)} == expected
    assert stats.follows_ending == ("stop" in expected)
    assert stats.stop == (" ." if name == "tokenised" else ".") or not expected


def test_words_numbers_and_tags_that_a_model_rewrites_reach_it_untouched():
    words = CorpusStats.measure([(word, word.upper()) for word in toys.WORDS], "en")
    assert words.several_sentences and not (words.follows_case or words.follows_ending)
    assert not CorpusStats.measure([(str(number), "many") for number in range(50)], "en").needs_letters
    assert not CorpusStats.measure([(f"{word} <PL>", f"{word}s") for word in toys.WORDS], "en").keeps_markup
