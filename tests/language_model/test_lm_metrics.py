import csv
import math

import pytest
import torch

import lit_seq
from lit_seq.cli.main import run
from lit_seq.data.datamodule import Shard
from lit_seq.language_model.lm_metrics import lexicon_scores
from lit_seq.language_model.surprisal import ScoredLine, word_scores
from tests import toys

TOKENIZERS = [lit_seq.Words(), lit_seq.Characters(), lit_seq.SentencePiece(285)]


def untrained(**settings):
    model, data = toys.language_model(), toys.text_data(**settings)
    model.set_vocabulary(data.vocabulary)
    return model.eval(), data


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_words_surprisals_and_the_end_sum_to_the_lines(tokenizer):
    model, _ = untrained(tokenizer=tokenizer)
    rows, (score,) = model.surprisal(["", "ant Zebra bee"]), model.score(["ant Zebra bee"])
    assert [(row["line"], row["position"], row["word"]) for row in rows] == [
        (2, 1, "ant"),
        (2, 2, "Zebra"),
        (2, 3, "bee"),
    ]
    assert [row["unknown"] for row in rows] == [False, model.vocabulary.target.has_unknown, False]
    assert sum(row["surprisal"] for row in rows) == pytest.approx(-sum(score["token_log_probs"][:-1]) / math.log(2))


def test_the_worked_example_of_surprisal_and_entropy():
    model, _ = untrained(train=["a"] * 9)
    model.head.weight.data.zero_()
    model.head.bias.data = torch.tensor([0.5, 0.25, 0.25]).log()
    (row,) = model.surprisal(["a"])
    assert (row["surprisal"], row["entropy"], row["entropy_reduction"]) == pytest.approx((2, 1.5, 0))
    entropies = torch.tensor([3.0, 1, 2, 0]) * math.log(2)
    words = word_scores(model.vocabulary.target, ScoredLine([2, 2, 2, 0], *[entropies] * 5))
    assert [word.entropy_reduction for word in words] == pytest.approx([0, 2, 0])


@pytest.mark.parametrize(("form", "separator"), [("tsv", "\t"), ("csv", ",")])
def test_the_table_reads_back_with_any_word(form, separator, tmp_path):
    trainer = toys.trainer(max_steps=1)
    trainer.fit(toys.language_model(), toys.text_data())
    trainer.save_checkpoint(tmp_path / "model")
    (tmp_path / "in").write_text(line := "ant \" a,b # it's =1+1")
    run(["score", f"{tmp_path}/model", "-i", f"{tmp_path}/in", "-o", f"{tmp_path}/out", "--format", form])
    rows = list(csv.DictReader((tmp_path / "out").read_text().splitlines(), delimiter=separator))
    assert [row["word"] for row in rows] == line.replace("=", "'=").split()
    assert [row["unknown"] for row in rows[:2]] == ["FALSE", "TRUE"] and float(rows[0]["surprisal"]) > 0


def test_a_uniform_character_model_has_log2_v_bits_and_a_lexicon_of_one_word_no_doubt():
    model, data = untrained(tokenizer=lit_seq.Characters(), test=["ant bee", "ant"], lexicon=["ant"])
    model.head.weight.data.zero_()
    model.head.bias.data.zero_()
    (scores,), size = toys.trainer().test(model, data, verbose=False), len(model.vocabulary.target)
    assert scores["test_bits_per_character"] == pytest.approx(math.log2(size))
    assert scores["test_word_perplexity"] == pytest.approx(size ** (12 / 5), rel=1e-5)
    assert (scores["test_lexicon_perplexity"], scores["test_unlisted_words"]) == (1, 1)


def test_a_lexicons_words_count_their_closing_separator():
    model, _ = untrained(tokenizer=lit_seq.Characters())
    words = ["be", "bee", "cat"]

    def closed(word):
        ended, spaced = model.score([f"ant {word}", f"ant {word} "])
        return math.exp(ended["log_prob"]) + math.exp(sum(spaced["token_log_probs"][:-1]))

    expected = sum(map(closed, words)) / closed("bee")
    assert lexicon_scores(model, words, ["ant bee"])["lexicon_perplexity"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("stride", [1, 3, 8])
def test_sliding_windows_score_each_token_once_with_all_the_context_they_can(stride, ranks):
    data, scored = (
        toys.text_data(valid=[" ".join(map(str, range(28)))], train=[" ".join(map(str, range(28)))], stride=stride),
        [],
    )
    for rank in range(ranks):
        length, make = data.evaluation_batches("valid", Shard(rank, ranks))
        for batch in map(make, range(length)):
            scored += zip(batch.targets[batch.mask].tolist(), batch.mask.nonzero()[:, 1].tolist(), strict=True)
    assert sorted(token for token, _ in scored) == [0, *range(2, 30)]
    assert all(place >= min(token - 2, 8 - stride) for token, place in scored)


def test_variable_chunks_cover_the_columns_in_a_fixed_number_and_random_windows_carry_no_state():
    fixed, varied = (list(toys.text_data(300, variable_bptt=each).train_dataloader()) for each in (False, True))
    assert len(fixed) == len(varied) and len({batch.rate for batch in varied}) > 3
    assert torch.equal(*(torch.cat([batch.targets for batch in each], 1) for each in (fixed, varied)))
    assert all(batch.rate == batch.targets.shape[1] / 8 for batch in varied)
    data = toys.text_data(300, random_windows=True)
    text = data.train_stores[0].ids.astype("uint8").tobytes()
    for batch in data.train_dataloader():
        assert not batch.continues and all(bytes(row.tolist()) in text for row in batch.targets)
