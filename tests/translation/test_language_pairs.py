import dataclasses
import statistics

import pytest
import torch

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from lit_seq.tokenization.tokenizers import Direction
from lit_seq.translation.language_pairs import for_direction, locale_of
from lit_seq.translation.text.corpus_stats import stats_of
from tests import toys
from tests.runs import harness

CHANGES = {"de": str.upper, "fr": str.title}
LINES = ["cat dog", "hen ant eel"]


def pairs_into(language, count, seed=0):
    return [(line, CHANGES[language](line)) for line in toys.lines(count, seed, longest=4)]


def data(**settings):
    pairs = [
        {"source": "en", "target": name, "train": pairs_into(name, 400), "valid": pairs_into(name, 8, seed=1)}
        for name in CHANGES
    ]
    return toys.pair_data(**{"train": None, "valid": None, "pairs": pairs, "batch_tokens": 400} | settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    harness.fit(folder, lambda: (toys.translator(dim=32, dropout=0.0), data()), max_steps=200, val_check_interval=200)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return lit_seq.load(folder)


@pytest.mark.parametrize(
    ("to", "language"), [("de", "de"), ("fr", "fr"), ("FR", "fr"), ("German", "de"), ("deu", "de")]
)
def test_the_same_source_goes_into_the_language_asked_for(model, to, language):
    assert model.translate(LINES, to=to) == list(map(CHANGES[language], LINES))


def languages_of(vocabulary, **direction):
    stats = stats_of(for_direction(vocabulary, Direction(**direction)))
    return stats.language, stats.target_language


@pytest.mark.parametrize(
    ("locale", "names"),
    {
        "de": ["de", "deu_Latn", "German", "Deutsch", "de.bpe", "tok.de", "de.tok.bpe", "en-de.de", "text_de"],
        "pt_BR": ["pt-br", "pt_BR"],
        "zh_Hant": ["zho_Hant"],
        "ar": ["arb_Arab"],
        "hsb": ["hsb", "Upper Sorbian", "hsb.tok"],
        "": ["", "source", "src", "2", "lemma", "bpe", "de+nl"],
    }.items(),
)
def test_a_sides_name_gives_its_locale(locale, names):
    assert list(map(locale_of, names)) == [locale] * len(names)


def test_a_direction_knows_its_two_languages(model, copy_model):
    assert languages_of(model.vocabulary, to="French") == ("en", "fr")
    plain = copy_model.vocabulary
    assert languages_of(plain) == ("", "")
    assert languages_of(plain, source_prefix="translate English to German: ") == ("en", "de")
    assert languages_of(dataclasses.replace(plain, languages={"en.bpe": {"sources": ["deu_Latn"]}})) == ("de", "en")
    mixed = dataclasses.replace(plain, languages={"en": {"sources": ["de", "fr"]}})
    assert languages_of(mixed) == ("", "en")
    assert languages_of(mixed, source_language="fr") == ("fr", "en")


def test_an_export_and_an_ensemble_have_the_languages_too(model, tmp_path):
    for other in (lit_seq.load(lit_seq.export(model, tmp_path / "out")), lit_seq.Ensemble([model, model])):
        for to, change in CHANGES.items():
            assert other.translate(LINES, to=to) == list(map(change, LINES))
            assert other.align(["cat dog"], [change("cat dog")], to) == [[(0, 0), (1, 1)]]


def test_scores_and_attention_follow_the_language(model):
    found = model.search(LINES, to="fr", confidence=True)
    right, wrong = (model.score(LINES, [each["text"] for each in found], to=to) for to in ("fr", "de"))
    assert [each["log_prob"] for each in right] == pytest.approx([each["log_prob"] for each in found], abs=1e-4)
    assert wrong[0]["log_prob"] < right[0]["log_prob"] - 2
    assert model.attention("cat", "Cat", "fr").source == ["cat", "<to fr>"]


def test_a_language_that_is_missing_or_unknown_is_refused_with_the_choices(model, copy_model):
    with pytest.raises(UserError, match=r"several languages.*de, fr"):
        model.translate(LINES)
    with pytest.raises(UserError, match=r"not translate into 'es'.*de, fr"):
        model.translate(LINES, to="es")
    with pytest.raises(UserError, match="Leave out --to"):
        copy_model.translate(LINES, to="de")


def test_the_commands_take_the_language(folder, tmp_path, capsys):
    (source := tmp_path / "in").write_text("cat dog\n")
    (target := tmp_path / "out").write_text("Cat Dog\n")
    run(["translate", str(folder), "-i", str(source), "--to", "fr"])
    run(["align", str(folder), "-i", str(source), "--target", str(target), "--to", "fr"])
    run(["score", str(folder), "-i", str(source), "--target", str(target), "--to", "fr"])
    run(["predict", f"--ckpt_path={folder}", f"--data.predict={source}", "--data.source=en", "--data.target=de"])
    translation, links, score, prediction = capsys.readouterr().out.splitlines()
    assert (translation, links, prediction) == ("Cat Dog", "0-0 1-1", "CAT DOG") and '"log_prob": -0.' in score


def test_each_direction_and_each_named_set_has_the_scores_that_it_would_have_alone(model):
    def scores(**settings):
        return toys.trainer().validate(model, data(**settings), verbose=False)[0]

    sets = {"good": pairs_into("fr", 8, seed=1), "bad": [(line, "Cat Dog Hen") for line in toys.lines(5, longest=3)]}
    named, both = scores(valid=sets, source="en", target="fr"), scores()
    for name, pairs in sets.items():
        assert named[f"val_{name}_chrf"] == scores(valid=pairs, source="en", target="fr")["val_chrf"]
    assert named["val_chrf"] == pytest.approx(statistics.fmean([named["val_good_chrf"], named["val_bad_chrf"]]))
    assert both["val_en-fr_chrf"] == named["val_good_chrf"] > named["val_bad_chrf"] and both["val_en-de_chrf"] > 90


def test_both_ways_goes_forwards_unless_told_and_is_judged_by_that(tmp_path):
    torch.manual_seed(0)
    model, folder = toys.translator(dim=32, dropout=0.0), lit_seq.RunFolder(tmp_path, monitor="val_de-en_chrf")
    both = toys.pair_data(500, both_ways=True, source="en", target="de", batch_tokens=400)
    toys.trainer(max_steps=150, val_check_interval=150, callbacks=[folder]).fit(model, both)
    assert model.translate(["cat dog"]) == model.translate(["cat dog"], to="de") == ["CAT DOG"]
    assert model.translate(["CAT DOG"], to="en") == model.translate(["CAT DOG"], to="source") == ["cat dog"]
    last = harness.rows(tmp_path)[-1]
    assert last["val_chrf"] == last["val_en-de_chrf"] and folder.best[0][1] == pytest.approx(
        float(last["val_de-en_chrf"])
    )


def test_fine_tuning_on_one_pair_uses_its_tag_and_keeps_the_other_language(folder):
    model = lit_seq.load(folder)
    one = toys.pair_data(train=pairs_into("fr", 40), valid=pairs_into("fr", 2, seed=1), source="en", target="French")
    toys.trainer(max_steps=3, val_check_interval=3).fit(model, one)
    assert [model.translate(["cat dog"], to=to) for to in CHANGES] == [["CAT DOG"], ["Cat Dog"]]
    with pytest.raises(UserError, match=r"not into 'es'.*--extend_vocabulary"):
        toys.trainer(max_steps=1).fit(model, toys.pair_data(source="en", target="es"))


def test_the_command_takes_pairs_and_named_sets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in CHANGES:
        (tmp_path / f"{name}.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs_into(name, 40)))
    small = ["--trainer.max_steps=1", "--trainer.devices=1", "--data.tokenizer=Words"]
    pairs = "[{source: en, target: de, train: de.tsv}, {source: en, target: fr, train: fr.tsv}]"
    run(["fit", "--config=translation/multilingual", "--data.pairs", pairs, "--out=all", *small])
    assert {"val_en-de_bleu", "val_en-fr_bleu"} < harness.rows(tmp_path / "all")[-1].keys()
    sets = [
        "--data.valid={new: fr.tsv, old: [de.tsv]}",
        "--monitor=val_old_chrf",
        "--data.source=en",
        "--data.target=fr",
    ]
    run(["fit", "--init_from=all", "--data.train=fr.tsv", *sets, "--out=one", *small[:2]])
    assert {"val_new_bleu", "val_old_chrf"} < harness.rows(tmp_path / "one")[-1].keys()


@pytest.mark.parametrize(
    ("targets", "tags"), [(["twi", "fat"], ["twi", "fat"]), (["de", "DE"], [None] * 2), (["a_src", "a_tgt"],) * 2]
)
def test_names_that_differ_in_one_run_are_different_languages(targets, tags):
    pairs = [{"source": "en", "target": name, "train": toys.pairs(30)} for name in targets]
    assert data(pairs=pairs).languages("train") == tags


def test_a_set_named_after_a_language_is_refused_with_that_cause():
    with pytest.raises(UserError, match="name none after a language"):
        toys.pair_data(valid={"english": "a.tsv", "old": "b.tsv"}, source="de", target="en").subcorpora("valid")
