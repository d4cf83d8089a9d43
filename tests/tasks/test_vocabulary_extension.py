import warnings

import pytest
import torch

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from lit_seq.tasks.vocabulary_extension import extended_tokenizer
from tests import toys
from tests.runs import harness

GREEK = str.maketrans("acdefghnotuxbl", "ακδεφγηνοτυξβλ")
NEW = [(source.translate(GREEK), target) for source, target in toys.pairs(60)]


def trained(model=None, **settings):
    model = model or toys.translator()
    toys.trainer(max_steps=2, limit_val_batches=0).fit(model, toys.pair_data(**settings))
    return model


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
def test_new_pieces_spell_the_new_text_briefly_and_lose_nothing(algorithm):
    (old := lit_seq.SentencePiece(300, algorithm)).fit(toys.lines(100))
    lines = [source for source, _ in NEW]
    new, spellings = extended_tokenizer(old, [*lines, "catδογ " * 6])
    assert new.tokens[: len(old)] == old.tokens and len(spellings) == len(new) - len(old)
    assert [len(ids) for ids in new.encode(lines)] == [len(line.split()) for line in lines]
    assert new.encode(toys.lines(20)) == old.encode(toys.lines(20))
    assert new.decode(new.encode(["κατ 猫 catδογ"])[0]) == "κατ 猫 catδογ"
    assert [old.decode(ids).strip() for ids in spellings] == [token.lstrip("▁") for token in new.tokens[len(old) :]]


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenizer": lit_seq.SentencePiece(300)},
        {"tokenizer": lit_seq.Characters()},
        {"target_tokenizer": lit_seq.Words()},
        {"both_ways": True},
    ],
)
def test_an_extended_model_ranks_old_tokens_as_before_and_has_no_unknown_ones(settings):
    model = trained(**settings)
    batch = next(toys.pair_data(**settings).some_training_batches())
    known = len(getattr(model.vocabulary.target, "plain", model.vocabulary.target))
    added = len(model.vocabulary.source)

    def log_probs(shift):
        batch.source[batch.source >= known] += shift * bool(settings.get("both_ways"))  # the tags have moved up
        return model.eval().head.log_probs(model(batch).hidden[batch.mask])[:, :known].log_softmax(1)

    before = log_probs(0)
    lit_seq.extend_vocabulary(model, toys.pair_data(train=NEW, **settings))
    torch.testing.assert_close(log_probs(len(model.vocabulary.source) - added), before)
    assert (
        1 not in model.vocabulary.source.encode([NEW[0][0]])[0] and model.head.weight is model.embeddings.target.weight
    )


def test_a_new_piece_starts_from_the_mean_of_its_spelling():
    model = trained(tokenizer=lit_seq.SentencePiece(300))
    old, vectors = model.vocabulary.source, model.embeddings.target.weight.detach().clone()
    lit_seq.extend_vocabulary(model, toys.pair_data(train=NEW))
    ((piece,),) = model.vocabulary.source.encode(["κατ"])
    torch.testing.assert_close(model.embeddings.target.weight[piece], vectors[old.encode(["κατ"])[0]].mean(0))


def test_a_model_of_one_direction_gains_another_and_still_has_its_own(copy_model):
    (model := toys.translator(dim=32, dropout=0.0)).load_state_dict(copy_model.state_dict())
    both = toys.pair_data(both_ways=True, source="en", target="de")
    with pytest.raises(UserError, match="--extend_vocabulary"):
        toys.trainer(max_steps=1).fit(model, both)
    lit_seq.extend_vocabulary(model, both)
    assert model.translate(["cat dog"], to="de") == ["CAT DOG"]
    toys.trainer(max_steps=1).fit(model, both)
    assert list(model.vocabulary.languages) == ["de", "en"]


def test_a_language_model_is_extended_too():
    model, data = toys.language_model(), toys.text_data(train=[source for source, _ in NEW])
    toys.trainer(max_steps=1).fit(model, toys.text_data())
    lit_seq.extend_vocabulary(model, data)
    toys.trainer(max_steps=1).fit(model, data)
    assert {"cat", "κατ"} < set(model.vocabulary.target.tokens)


def test_a_head_that_is_laid_out_by_counts_is_refused():
    model = trained(lit_seq.Translator(toys.transformer(), head=lit_seq.AdaptiveSoftmax(cutoffs=[4])))
    with pytest.raises(UserError, match="cannot take more tokens"):
        lit_seq.extend_vocabulary(model, toys.pair_data(train=NEW))


def test_the_command_names_the_flag_and_with_it_extends_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    harness.fit(
        tmp_path / "base",
        lambda: (toys.translator(), toys.pair_data(tokenizer=lit_seq.SentencePiece(300))),
        max_steps=1,
    )
    (tmp_path / "new.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in NEW))
    command = [
        "fit",
        "--init_from=base",
        "--data.train=new.tsv",
        "--trainer.devices=1",
        "--trainer.limit_val_batches=0",
    ]
    with pytest.warns(UserWarning, match=r"\d\d\.\d% → 0\.0% of the training tokens are bytes.*--extend_vocabulary"):
        run([*command, "--trainer.max_steps=1", "--out=bytes"])
    sizes = []
    for steps in (1, 2):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*are bytes")
            run([*command, f"--trainer.max_steps={steps}", "--extend_vocabulary=true", "--out=run", "--ckpt_path=last"])
        sizes.append(len(lit_seq.load("run/last.ckpt").vocabulary.source))
    assert sizes[0] == sizes[1] > len(lit_seq.load("base").vocabulary.source)
    with pytest.raises(UserError, match="needs --init_from"):
        run(["fit", "--config=translation/tiny", "--data.train=new.tsv", "--extend_vocabulary=true", "--out=none"])


def test_a_new_language_becomes_the_default_and_the_old_ones_still_work():
    model = trained(both_ways=True, source="de", target="en")
    greek = toys.pair_data(train=[pair[::-1] for pair in NEW], source="en", target="el")
    lit_seq.extend_vocabulary(model, greek)
    toys.trainer(max_steps=1, limit_val_batches=0).fit(model, greek)
    into = {to: model.score(["cat"], ["dog"], to=to) for to in (None, "target", "source", "el", "en", "de")}
    assert into[None] == into["target"] == into["el"] != into["en"] == into["source"] != into["de"]
    assert len(model.translate(["cat", "Dog"], to="de", confidence=True)) == 2
