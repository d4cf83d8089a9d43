import csv
import io
import itertools
import json
import math

import pandas as pd
import pytest
import torch

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from tests import toys


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("model"), ["ant bee cat", "dog eel"] * 40
    torch.manual_seed(0)
    toys.trainer(max_steps=40, callbacks=[lit_seq.RunFolder(folder)]).fit(
        toys.language_model(), toys.text_data(train=lines)
    )
    return str(folder)


class Pieces(lit_seq.Tokenizer):
    """Spells each word in one way: a space goes with the letter after it, and a first word has one if `spaced`."""

    has_unknown = False
    tokens = ("</s>", "<unk>", "a", "b", " a", " b")

    def __init__(self, spaced):
        super().__init__()
        self.spaced = spaced

    def encode(self, lines, threads=1):
        texts = (" " * self.spaced + line for line in lines)
        return [
            [self.tokens.index(" " * (text[at - 1 : at] == " ") + c) for at, c in enumerate(text) if c != " "]
            for text in texts
        ]

    def decode(self, ids):
        return "".join(self.tokens[index] for index in ids).removeprefix(" " * self.spaced)

    def fit(self, lines, threads=1): ...

    def load_state_dict(self, state): ...

    def state_dict(self):
        return {}


@pytest.mark.parametrize("spaced", [False, True])
@pytest.mark.parametrize("context", ["", "ab ba "])
def test_with_the_trailing_space_the_probabilities_of_all_words_sum_to_one(spaced, context):
    model = toys.language_model().double()
    model.set_vocabulary(lit_seq.Vocabulary([Pieces(spaced)], [1] * 6, 9))
    with torch.no_grad():
        model.head.bias[:] = torch.tensor([0, -50, -1.5, -1.5, 0, 0])  # a word seldom goes on
    words = ["".join(letters) for size in range(1, 9) for letters in itertools.product("ab", repeat=size)]

    def total(trailing_space):
        rows = model.surprisal([context + word for word in words], trailing_space=trailing_space)
        return sum(2 ** -row["surprisal"] for row in rows if row["position"] == len(context.split()) + 1)

    read = torch.tensor([[0, *model.vocabulary.target.encode([context.strip()])[0]]])
    probs = model.head.log_probs(model.eval().read(read, None).hidden[:, -1])[0].exp().tolist()
    ending = probs[0] / (probs[0] + sum(probs[4:] if spaced or context else probs[2:4]))  # the line ends instead
    assert total(True) + ending == pytest.approx(1, abs=1e-6) and total(False) + ending != pytest.approx(1, abs=1e-3)


def test_a_table_of_stimuli_keeps_its_columns(saved, tmp_path, capsys):
    (file := tmp_path / "stimuli.csv").write_text("item,word,text\n-1,=A1,ant bee cat\n2,x,\n3,y,dog eel\n")
    model = lit_seq.load(saved)
    run(["score", saved, "-i", str(file), "--column", "text"])
    words = pd.read_csv(io.StringIO(capsys.readouterr().out), sep="\t")
    assert words.item.tolist() == [-1, -1, -1, 3, 3] and words.input_word.tolist() == ["=A1"] * 3 + ["y"] * 2
    expected = pd.DataFrame(model.surprisal(["ant bee cat", "", "dog eel"]))
    pd.testing.assert_frame_equal(words[expected.columns], expected, atol=1e-5)
    frame = model.surprisal(pd.read_csv(file), column="text")
    pd.testing.assert_frame_equal(frame.drop(columns="input_word"), words.drop(columns="input_word"), atol=1e-5)

    run(["score", saved, "-i", str(file), "--column", "text", "--per", "sentence", "--format", "jsonl"])
    first, blank, _ = map(json.loads, capsys.readouterr().out.splitlines())
    assert (first["words"], blank["words"], blank["item"]) == (3, 0, "2")
    assert first["surprisal"] == pytest.approx(expected.surprisal[:3].sum(), abs=1e-5)
    assert first["log_prob"] == pytest.approx(model.score(["ant bee cat"])[0]["log_prob"], abs=1e-5)


def test_minimal_pairs_by_group(saved, tmp_path, capsys):
    pairs = [("ant bee cat", "cat bee ant", "order"), ("eel dog", "dog eel", "order"), ("dog zzz", "dog qqq", "new")]
    records = [dict(zip(("sentence_good", "sentence_bad", "UID"), pair, strict=True)) for pair in pairs]
    (file := tmp_path / "blimp.jsonl").write_text("\n".join(map(json.dumps, records)))
    run(["minimal-pairs", saved, "-i", str(file), "--group", "UID"])
    header, *rows = csv.reader(capsys.readouterr().out.splitlines(), delimiter="\t")
    assert header == ["group", "pairs", "correct", "ties", "unknown", "accuracy"]
    assert [" ".join(row) for row in rows] == [
        "order 2 1 0 0 0.500000",
        "new 1 0 1 1 0.000000",
        "(all) 3 1 1 1 0.333333",
    ]
    with pytest.raises(UserError, match="Pair 1 lacks a sentence"):
        lit_seq.load(saved).minimal_pairs([{"a": "ant", "b": ""}], "a", "b")


def test_a_score_names_its_tokens_and_warns_of_unknown_ones(saved):
    with pytest.warns(match="outside the vocabulary"):
        (score,) = lit_seq.load(saved).score(["ant xqzzy"])
    assert score["token_texts"] == ["ant", "<unk>", "</s>"] and score["token_unknown"] == [False, True, False]
    assert math.isfinite(score["log_prob"])
