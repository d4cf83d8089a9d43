"""Sentence splitting and case handling as settings of a run: measured, shown, overridden and inherited."""

import pytest

import lit_seq
from lit_seq.translation.text.corpus_stats import CorpusStats, stats_of
from tests import toys
from tests.translation.text.test_corpus_stats import CORPORA, foreign

PROSE = CORPORA["prose"][0]
WORD_LIST = [(word.capitalize(), foreign(word)) for word in toys.WORDS] + [("Red ant", "dero tnao"), ("2", "owto")]
ON = {"sentences": "split", "case": "truecase"}


def fitted(model, pairs):
    data = toys.pair_data(train=pairs, valid=pairs[:2], batch_tokens=200)
    toys.trainer(max_steps=1, limit_val_batches=0).fit(model, data)
    return stats_of(model.vocabulary)


@pytest.fixture
def said(capsys):
    return lambda: [line for line in capsys.readouterr().err.splitlines() if line.startswith("Text ")][-1]


@pytest.mark.parametrize("repeats", [40, 400])
def test_a_word_list_beside_a_corpus_changes_nothing(repeats):
    assert CorpusStats.measure(WORD_LIST[:-1] * repeats + PROSE, "en") == CorpusStats.measure(PROSE, "en")


def test_fine_tuning_inherits_the_settings_unless_it_is_given_others(said):
    model = toys.translator(dim=8)
    before = fitted(model, PROSE)
    after = fitted(model, WORD_LIST)
    assert before.settings() == after.settings() == ON
    assert (after.stop, after.follows_ending, after.keeps_numbers) == (".", True, True)
    assert said() == "Text        sentences: split, case: truecase"
    with pytest.warns(UserWarning, match="--model.sentences keep"):
        assert fitted(model, CORPORA["paragraphs"][0]).settings() == ON
    model.case = "keep"
    assert fitted(model, PROSE).settings() == ON | {"case": "keep"}


def test_a_setting_overrides_the_measure_and_the_summary_says_what_is_off(said):
    stats = fitted(lit_seq.Translator(toys.transformer(8), sentences="split"), WORD_LIST)
    assert stats.settings() == ON | {"case": "keep"} and not stats.translates
    assert said() == "Text        sentences: split, case: keep; left to the model: final punctuation"


def test_a_pretrained_model_has_no_settings_of_its_own_until_it_meets_sentences():
    def fine_tuned(pairs):
        return CorpusStats.measure(pairs, "en").inheriting({"translates": True}, pairs).settings()

    assert fine_tuned(WORD_LIST)["sentences"] == "split"
    assert fine_tuned(CORPORA["paragraphs"][0]) == ON | {"sentences": "keep"}
