import pytest

import lit_seq
from lit_seq.scoring.corpus_metrics import string_score, string_statistics


def test_exact_match_and_character_errors_count_the_nearest_reference():
    references = [("sitting",), ("went", "goed"), (), ("a b",)]
    counts = string_statistics(["kitten", "goed", "unscored", " a  b "], references, lowercase=False).sum(0)
    assert string_score("exact", counts) == 2 / 3 and string_score("cer", counts) == 3 / (7 + 4 + 3)
    assert [string_statistics(["Ab"], [("aB",)], lower)[0, 0] for lower in (False, True)] == [0, 1]


def test_compare_tells_systems_of_single_words_apart():
    words = [f"word{number}" for number in range(100)]
    worse = [word if number % 4 else word[1:] for number, word in enumerate(words)]
    systems, _ = lit_seq.compare({"worse": worse, "right": words}, [words], samples=200)
    assert systems["right"]["bleu"].score == 0 and systems["right"]["exact"].p_value < 0.01
    assert [each["exact"].score for each in systems.values()] == [0.75, 1]
    assert systems["worse"]["cer"].score == pytest.approx(25 / sum(map(len, words)))
