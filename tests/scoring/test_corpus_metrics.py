import math

import pytest
import sacrebleu
import torch

import lit_seq
from lit_seq import UserError
from lit_seq.scoring.corpus_metrics import (
    bleu_tokenizer_for,
    make_bleu,
    score_translations,
    string_score,
    string_statistics,
)
from lit_seq.scoring.likelihood import TokenTotals


def test_totals_weigh_tokens_and_not_batches():
    totals = TokenTotals()
    totals.update(torch.tensor([4.0]), torch.tensor([False]))
    totals.update(torch.zeros(0), torch.zeros(0, dtype=torch.bool))
    totals.update(torch.zeros(3), torch.ones(3, dtype=torch.bool))
    assert totals.compute() == pytest.approx({"loss": 1, "perplexity": math.e, "accuracy": 0.75, "tokens": 4})


def test_a_huge_loss_gives_an_infinite_perplexity():
    totals = TokenTotals()
    totals.update(torch.tensor([1e4]), torch.tensor([False]))
    assert totals.compute()["perplexity"] == math.inf


@pytest.mark.parametrize(
    ("text", "tokenizer"),
    [
        ("The sign for a cat is 猫.", "13a"),
        ("고양이가 잔다.", "13a"),
        ("我们在用Python写程序。", "zh"),
        ("猫が寝ている。", "char"),
        ("แมวกำลังนอน", "char"),
        ("", "13a"),
    ],
)
def test_the_bleu_tokenizer_suits_the_script(text, tokenizer):
    assert bleu_tokenizer_for([text]) == tokenizer


def test_several_references_score_as_in_sacrebleu():
    hypotheses = ["the cat sat on the mat.", "A dog runs in the park"]
    first, second = ["a cat sat on a mat.", "a dog ran in a park"], ["The cat sat on the rug.", "dogs run in the park"]
    scores = score_translations(hypotheses, list(zip(first, second, strict=True)), "none", lowercase=True)
    assert scores.bleu == sacrebleu.corpus_bleu(hypotheses, [first, second], tokenize="none", lowercase=True).score
    assert scores.chrf == sacrebleu.CHRF(lowercase=True).corpus_score(hypotheses, [first, second]).score
    assert scores.signature.startswith("nrefs:2|case:lc|eff:no|tok:none")


def test_lines_may_differ_in_their_number_of_references():
    scores = score_translations(["a b c d", "e f g h"], [["x", "a b c d"], ["e f g h"]], None, lowercase=False)
    assert scores.bleu == pytest.approx(100)


def test_an_unknown_bleu_tokenizer_is_refused_with_the_choices():
    with pytest.raises(UserError, match="13a"):
        make_bleu("14b")


@pytest.mark.parametrize("blank", ["", " \t", "\u200b"])
def test_a_blank_reference_is_absent(blank):
    output, reference = "a b c d", "a b c d e f g h i j k l"
    alone = score_translations([output], [[reference]], None, lowercase=False)
    assert alone.bleu == pytest.approx(100 * math.exp(1 - 12 / 4))
    for references in ([reference, blank], [blank, reference]):
        assert score_translations([output], [references], None, lowercase=False) == alone
    with pytest.warns(UserWarning, match="left out"):
        assert score_translations([output, "x y"], [[reference], [blank, blank]], None, lowercase=False) == alone


def test_a_blank_first_reference_does_not_hide_the_script():
    assert "tok:zh" in score_translations(["我们写程序"], [["", "我们写程序"]], None, lowercase=False).signature


@pytest.mark.parametrize("reference", ["a b c d", ""])
def test_empty_outputs_score_nothing(reference):
    assert score_translations([""], [[reference]], None, lowercase=False)[:2] == (0, 0)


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
