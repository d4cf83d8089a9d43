import copy
import random
import warnings

import pytest
import sacrebleu
import torch
from lightning import Callback

import lit_seq
from lit_seq import UserError
from lit_seq.tokenization.tokenizers import EOS
from tests import toys

pytestmark = pytest.mark.filterwarnings("ignore:.*also occur in training")


def untrained(end_bias=0.0, **data):
    """A random translator in float64, with its odds of ending a line shifted."""
    model = toys.translator()
    model.set_vocabulary(toys.pair_data(**data).vocabulary)
    model.head.bias.data[EOS] += end_bias
    return model.double()


def approx(value):
    """`pytest.approx` at any depth, to float64's precision."""
    if isinstance(value, dict):
        return {key: approx(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(approx, value))
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


def test_lines_come_back_in_order_and_blank_ones_stay_blank(copy_model):
    lines = ["hen fox dog ant", "", "bee", " \t", "\u200b", "\x00\ufeff", "cat gnu"]
    assert copy_model.translate(lines) == ["HEN FOX DOG ANT", "", "BEE", "", "", "", "CAT GNU"]
    assert copy_model.translate([]) == []


def test_predict_agrees_with_translate(copy_model):
    lines = ["cat dog", "", "\u200b", "hen"]
    predicted = toys.trainer().predict(copy.deepcopy(copy_model), toys.pair_data(predict=lines))
    assert predicted == [["CAT DOG", "", "", "HEN"]]


def test_neither_batch_size_nor_order_changes_a_result():
    model, lines = untrained(), toys.lines(12, seed=5)
    alone = model.search(lines, 3, nbest=3, batch_size=1)
    for size in (2, 64):
        order = random.Random(size).sample(range(12), 12)
        found = model.search([lines[row] for row in order], 3, nbest=3, batch_size=size)
        assert found == approx([alone[row] for row in order])


def test_padding_changes_no_score():
    model, sources, targets = untrained(), toys.lines(9, seed=5), ["", *map(str.upper, toys.lines(8, seed=6))]
    alone = [model.score([source], [target])[0] for source, target in zip(sources, targets, strict=True)]
    assert model.score(sources, targets) == approx(alone)


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_translation_has_its_forced_score(penalty):
    model, lines = untrained(), toys.lines(4, seed=5)
    for line, best in zip(lines, model.search(lines, 4, nbest=4, length_penalty=penalty), strict=True):
        forced = model.score([line] * 4, [each["text"] for each in best["nbest"]])
        scores = [score["log_prob"] / score["tokens"] ** penalty for score in forced]
        assert [each["score"] for each in best["nbest"]] == approx(scores) == sorted(scores, reverse=True)
        assert best["log_prob"] == approx(forced[0]["log_prob"])


def test_a_line_that_never_ends_is_cut_by_its_own_length():
    model = untrained(end_bias=-1e4, train=[("a " * 100, "b " * 100)], batch_tokens=200)
    (alone,), (beside, long) = (model.search(lines, 2) for lines in (["a a"], ["a a", "a " * 100]))
    assert beside == approx(alone)
    assert alone["tokens"] < 30 < 100 < long["tokens"]


def test_a_model_eager_to_end_still_writes_something():
    model = untrained(end_bias=1e4, tokenizer=lit_seq.Characters())
    model.head.bias.data[model.vocabulary.target.tokens.index(" ")] += 100
    assert all(each["text"].strip() for best in model.search(["ant", "bee"], nbest=5) for each in best["nbest"])


def test_a_model_fond_of_line_breaks_writes_none():
    model = untrained(tokenizer=lit_seq.SentencePiece(300))
    model.head.bias.data[model.vocabulary.target.tokens.index("<0x0A>")] += 1e4
    (text,) = model.translate(["ant"])
    assert text.strip() and text.splitlines() == [text]


def test_a_literal_end_of_line_does_not_cut_the_source_short():
    model = untrained(train=[("a </s> b c", "x")])
    first, second = model.score(["a </s> b", "a </s> c"], ["x", "x"])
    assert first["log_prob"] != pytest.approx(second["log_prob"])


def test_a_very_long_line_is_translated_whole_with_a_warning(copy_model, monkeypatch):
    monkeypatch.setattr("lit_seq.translation.engines.SEARCH_TOKENS", 1000)
    line = " ".join(toys.WORDS * 625)
    with pytest.warns(UserWarning, match="split"):
        before, long, after = copy_model.translate(["ant", line, "bee"], beam=1)
    assert (before, after) == ("ANT", "BEE")
    assert sacrebleu.sentence_bleu(long, [line.upper()]).score > 90


def test_a_pair_too_long_to_score_is_refused(copy_model):
    with pytest.raises(UserError, match=r"'bee' has 20,001 tokens .* limit"):
        copy_model.score(["ant", "bee"], ["ANT", "BEE " * 20_000])


def test_inference_ignores_dropout_and_restores_each_mode():
    model = untrained().train()
    model.head.eval()
    modes = [module.training for module in model.modules()]
    assert model.search(["ant bee"]) == model.search(["ant bee"])
    assert model.score(["ant"], ["ANT"]) == model.score(["ant"], ["ANT"])
    with pytest.raises(UserError):
        model.translate(["ant"], beam=0)
    assert [module.training for module in model.modules()] == modes
    assert torch.is_grad_enabled()


def test_logged_scores_are_sacrebleus_on_the_output_of_translate(copy_model):
    sources = [*toys.lines(20, seed=7), "", "ant " * 70]  # one is blank, and one is beyond a batch's budget
    references = [[line.upper().replace(word, "OWL") for line in sources] for word in ("CAT", "DOG")]
    model, data = copy.deepcopy(copy_model), toys.pair_data(test=list(zip(sources, *references, strict=True)))
    (logged,) = toys.trainer().test(model, data, verbose=False)
    with warnings.catch_warnings(action="ignore"):
        output = model.translate(sources, model.test_beam)
    bleu = sacrebleu.BLEU()
    assert 10 < logged["test_bleu"] == pytest.approx(bleu.corpus_score(output, references).score)
    assert logged["test_chrf"] == pytest.approx(sacrebleu.corpus_chrf(output, references).score)
    assert model.signatures["bleu"] == str(bleu.get_signature())


def test_references_are_joined_and_cased_as_the_tokenizer_says(copy_model):
    model = copy.deepcopy(copy_model)
    model.vocabulary.target.marker = "@@"
    data = toys.pair_data(test=[("hen fox dog ant", "H@@ EN FOX D@@ O@@ G ANT")], bleu_tokenizer="none")
    assert toys.trainer().test(model, data, verbose=False)[0]["test_bleu"] == pytest.approx(100)
    assert "tok:none" in model.signatures["bleu"]

    lowering = untrained(tokenizer=lit_seq.Words(lowercase=True))
    toys.trainer().test(lowering, data, verbose=False)
    assert "case:lc" in lowering.signatures["bleu"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.translate("ant"), "list of strings"),
        (lambda model: model.translate(["ant", None]), r"lines\[1\]"),
        (lambda model: model.search(["ant"], 2, nbest=3), "Raise the beam"),
        (lambda model: model.score(["ant"], []), "1 sources but 0 targets"),
        (lambda _: toys.translator().translate(["ant"]), "not trained"),
    ],
)
def test_mistakes_are_refused_with_the_cause(copy_model, call, cause):
    with pytest.raises(UserError, match=cause):
        call(copy_model)


def test_a_huge_validation_pair_is_refused_by_its_line_and_never_held_out(tmp_path):
    huge = " ".join(["ant"] * 20_000)
    (tmp_path / "valid.tsv").write_text(f"source\ttarget\nant\tANT\n\nbee\t{huge}\n")
    with pytest.raises(UserError, match=r"valid\.tsv, line 4: 20,001 tokens.*16,384"):
        toys.trainer(max_steps=1).fit(toys.translator(), toys.pair_data(valid=tmp_path / "valid.tsv"))
    data = toys.pair_data(
        train=[(f"{line} {n}", huge if n % 2 else "X") for n, line in enumerate(toys.lines(200))], valid=None
    )
    assert {target for _, target in data.training_text.held_out_examples()} == {huge, "X"}
    assert {target for _, target in data.examples("valid")} == {"X"}


def test_validation_translates_with_the_weights_that_a_callback_has_put_in(copy_model):
    class Swapping(Callback):
        """As Lightning's own `WeightAveraging` does."""

        def on_validation_epoch_end(self, trainer, task):
            torch.nn.init.zeros_(task.embeddings.target.weight)

    data = toys.pair_data()
    plain, swapped = (
        toys.trainer(callbacks=callbacks, enable_checkpointing=False).validate(copy.deepcopy(copy_model), data)[0]
        for callbacks in ([], [Swapping()])
    )
    assert swapped["val_chrf"] == plain["val_chrf"] > 50
