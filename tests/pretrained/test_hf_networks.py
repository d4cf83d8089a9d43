"""Pretrained models beside what transformers makes of them. All are in one file, since importing it takes a while."""

import copy
import functools
import json
import pickle
import shutil
import sys

import ctranslate2
import pytest
import torch
import transformers as hf

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from lit_seq.tokenization.tokenizers import EOS
from tests import toys
from tests.pretrained import families
from tests.pretrained.families import DIRECTIONS, LANGUAGE_MODELS, TRANSLATORS
from tests.runs import harness

pytestmark = pytest.mark.filterwarnings("ignore:.*also occur in training", "ignore:Recommended")

SOURCES, TARGETS = ["ant bee cat dog", "eel"], ["ANT", "EEL FOX GNU"]
YORUBA = [("ẹja ant ṣe", "ẸJA ANT ṢE 猫"), ("bee ọmọ", "BEE ỌMỌ")] * 3


def load(folder):
    return lit_seq.load(f"hf:{folder}")


@functools.cache
def unchanged(folder):
    """The same model for all tests that only read it."""
    return load(folder)


def pair_data(family, pairs=None, source="yo", target="de", **settings):
    pairs = pairs or toys.pairs(24)
    prefix = DIRECTIONS.get(family, {}).get("source_prefix")
    return lit_seq.ParallelDataModule(
        pairs, pairs[:2], None, source, target, source_prefix=prefix, batch_tokens=100, **settings
    )


def fit(model, data, steps=2, **settings):
    toys.trainer(**{"max_steps": steps, "limit_val_batches": 0} | settings).fit(model, data)
    return model


def log_probs(model, *texts, **direction):
    return [each["token_log_probs"] for each in model.score(*texts, **direction)]


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


# As they come


@pytest.mark.parametrize("family", TRANSLATORS)
def test_a_translator_scores_and_searches_as_transformers_scores(tiny, family):
    model, direction = unchanged(tiny(family)), DIRECTIONS.get(family, {})
    expected = [families.log_probs_of_pair(family, tiny(family), *pair) for pair in zip(SOURCES, TARGETS, strict=True)]
    assert_close(log_probs(model, SOURCES, TARGETS, **direction), expected)

    lengths = {"min_length": 4, "max_length": 4}
    together = model.search(SOURCES, 3, nbest=3, **lengths, **direction)
    assert_close(
        [each["log_prob"] for best in together for each in best["nbest"]],
        [
            each["log_prob"]
            for line in SOURCES
            for each in model.search([line], 3, nbest=3, **lengths, **direction)[0]["nbest"]
        ],
    )
    forced = [
        model.search([source], prefix=target, max_length=1, **direction)[0]
        for source, target in zip(SOURCES, TARGETS, strict=True)
    ]
    assert [each["text"] for each in forced] == TARGETS
    assert_close([each["log_prob"] for each in forced], list(map(sum, expected)))


@pytest.mark.parametrize("family", LANGUAGE_MODELS)
def test_a_language_model_scores_lines_and_a_stream_as_transformers_does(tiny, family):
    model, lines = unchanged(tiny(family)), ['ant "bee" 猫', "cat"]
    assert_close(log_probs(model, lines), [families.log_probs_of_text(tiny(family), line) for line in lines])
    rows = model.surprisal(lines[:1])
    assert [(row["word"], row["unknown"]) for row in rows] == [("ant", False), ('"bee"', False), ("猫", False)]
    assert_close(sum(row["surprisal"] for row in rows), -sum(log_probs(model, lines)[0][:-1]) * 1.442695)
    assert model.generate("ant\nbee ", 5, seed=0).startswith("ant\nbee ")


@pytest.mark.parametrize("family", ["gemma2", "granite", "cohere"])
def test_a_cap_or_a_scale_on_the_logits_holds_in_scores_and_in_the_loss(tiny, family):
    model, line = load(tiny(family)), "ant bee cat dog eel fox"
    assert_close(log_probs(model, [line]), [families.log_probs_of_text(tiny(family), line)])
    hidden, other = torch.randn(2, 5, 16)
    hidden.requires_grad_()
    arguments = hidden, torch.arange(5), torch.rand(5), 0.1
    for method, others in (("loss", ()), ("paired_loss", (other, 0.5))):
        ours, _ = getattr(model.head, method)(*arguments, *others)
        formula, _ = getattr(lit_seq.Head, method)(model.head, *arguments, *others)
        assert_close([ours, torch.autograd.grad(ours, hidden)], [formula, torch.autograd.grad(formula, hidden)])


def test_a_model_of_bytes_may_end_after_a_character_of_several(tiny):
    model = load(tiny("byt5"))
    model.network.dropout = 0.0
    model.optimizer.lr = 0.03
    fit(model, lit_seq.ParallelDataModule([("cat", "猫")] * 4, [("cat", "猫")], augment=0.0), steps=25)
    assert model.translate(["cat"]) == model.translate(["cat"], beam=1) == ["猫"]


def test_a_stream_parts_its_lines_by_line_breaks_and_may_outgrow_the_context(tiny):
    model = unchanged(tiny("gpt2"))
    found = [value for line in log_probs(model, ["ant bee", "cat"], True) for value in line]
    assert_close(found, families.log_probs_of_text(tiny("gpt2"), "ant bee\ncat\n", ended=False))
    lines = toys.lines(30)
    whole, in_blocks = (
        model.score(lines, True),
        [each for block in model.score_blocks(zip(lines), True) for each in block],
    )
    assert sum(each["tokens"] for each in whole) > 2 * 48
    assert_close([each["log_prob"] for each in in_blocks], [each["log_prob"] for each in whole])


@pytest.mark.parametrize("family", ["marian-multi", "nllb", "t5", "gpt2", "llama"])
def test_text_never_becomes_a_special_token_and_none_is_written(tiny, family):
    tokenizer = unchanged(tiny(family)).vocabulary.target
    (ids,) = tokenizer.encode([">>deu<< </s> <pad> <s> deu_Latn <|endoftext|>"])
    assert not {EOS, *tokenizer.banned_ids()} & set(ids)
    banned = {tokenizer.tokens[index] for index in tokenizer.banned_ids()}
    assert banned >= {">>deu<<", "<pad>", "<s>", "deu_Latn"} & set(tokenizer.tokens)
    assert "<unk>" not in banned


def test_a_missing_or_unknown_language_is_refused_with_the_nearest_codes(tiny, tmp_path):
    folder = shutil.copytree(tiny("nllb"), tmp_path / "nllb")
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"src_lang": None}))
    model = load(folder)
    for options, message in (
        ({}, "into several languages. Name one with --to"),
        ({"to": "de"}, "from several languages. Name one with --source-language"),
        ({"to": "deuLatn"}, r"not translate into 'deuLatn'.*: deu_Latn, "),
        ({"to": "de", "source_language": "yorr"}, r"not translate from 'yorr'.* yor_Latn, "),
    ):
        with pytest.raises(UserError, match=message):
            model.translate(["ant"], **options)
    with pytest.raises(UserError, match=r"not from 'ekk-made-up'.*--data.source.*--extend_vocabulary"):
        fit(model, pair_data("nllb", source="ekk-made-up"))
    assert load(lit_seq.export(model, tmp_path / "exported", "transformers")).vocabulary.sides is None
    with pytest.raises(UserError, match="target: nno_Latn, nob_Latn"):
        toys.trainer().predict(fit(model, pair_data("nllb"), 1), lit_seq.ParallelDataModule(predict=["a"], target="no"))
    names = ["zh", "zh-TW", "ar", "Swahili", "pt_BR", "ENG_latn", "tw", "ak", "ps", "no", "tlh"]
    codes = [
        "zho_Hans",
        "zho_Hant",
        "arb_Arab",
        "swh_Latn",
        "por_Latn",
        "eng_Latn",
        "twi_Latn",
        "aka_Latn",
        "pbt_Arab",
        "no",
        "tlh",
    ]
    assert model.vocabulary.source.match_languages(names) == codes


def test_t5_asks_for_its_prefix_and_warns_of_float16(tiny):
    model = load(tiny("t5"))
    with pytest.warns(UserWarning, match="expects --source-prefix.*'say: '"):
        model.translate(["ant"], max_length=1)
    with pytest.warns(UserWarning, match="overflow in float16"), torch.autocast("cpu", torch.float16):
        model.score(["ant"], ["ANT"], source_prefix="")


def test_the_positions_of_a_model_are_never_passed(tiny):
    model, long = load(tiny("marian")), " ".join(["ant"] * 200)
    assert model.search(["ant"], 1, min_length=300)[0]["tokens"] == 127
    with pytest.raises(UserError, match="this model reads 127"):
        model.score(["ant"], [long])
    with pytest.raises(UserError, match=r"Set --data\.max_length 125"):
        data = lit_seq.ParallelDataModule([("ant", "ANT"), (long[:520], "ANT")], [("bee", "BEE")])
        fit(model, data)


def test_what_cannot_be_opened_is_refused_with_its_cause(tiny, tmp_path, monkeypatch):
    def changed(name, **config):
        folder = shutil.copytree(tiny("gpt2"), tmp_path / name)
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
        return folder

    remote = changed("remote", model_type="own", auto_map={"AutoConfig": "code.Config"})
    (remote / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (changed("damaged") / "model.safetensors").write_bytes(b"0" * 100)
    sly = changed("sly", auto_map={"AutoConfig": "code.Config"})
    (sly / "tokenizer_config.json").write_text('{"tokenizer_class": "AutoConfig"}')
    (changed("bare") / "tokenizer.json").unlink()
    bert = hf.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, vocab_size=300)
    hf.BertForMaskedLM(bert).save_pretrained(changed("bert"))
    for path, message in (
        (f"hf:{remote}", "needs code of its own"),
        (f"hf:{sly}", "which is no tokenizer"),
        (f"hf:{changed('deeper', n_layer=3)}", "its files lack transformer.h.2"),
        (f"hf:{tmp_path / 'damaged'}", "cannot be opened"),
        (f"hf:{tmp_path / 'bare'}", "tokenizer"),
        (f"hf:{tmp_path / 'bert'}", "of type bert, cannot translate or score"),
        (f"hf:{tmp_path / 'nothing'}", "no config.json"),
        (tiny("gpt2"), "For a Hugging Face model, give hf:"),
        ("gpt2", "or hf:NAME"),
    ):
        with pytest.raises(UserError, match=message):
            lit_seq.load(path)
    assert not (tmp_path / "ran").exists()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r"pip install 'lit-seq\[transformers]'"):
        load(tiny("gpt2"))


# Fine-tuning


@pytest.mark.parametrize("family", ["marian-multi", "nllb", "t5"])
def test_training_and_validation_see_the_ids_that_scoring_does(tiny, family):
    model, data = load(tiny(family)), pair_data(family, list(zip(SOURCES, TARGETS, strict=True)), augment=0)
    scores = model.score(SOURCES, TARGETS, **DIRECTIONS[family])
    loss = -sum(each["log_prob"] for each in scores) / sum(each["tokens"] for each in scores)
    model.network.dropout, model.label_smoothing = 0.0, 0.0
    assert toys.trainer().validate(model, data, verbose=False)[0]["val_loss"] == pytest.approx(loss, abs=1e-4)
    (trainer := toys.trainer(max_steps=1, limit_val_batches=0)).fit(model, data)
    assert trainer.callback_metrics["train_loss"] == pytest.approx(loss, abs=1e-4)
    assert log_probs(model, SOURCES, TARGETS) == log_probs(model, SOURCES, TARGETS, **DIRECTIONS[family])


@pytest.mark.parametrize(("family", "lora", "ranks"), [("m2m", None, 2), ("t5", 2, 2), ("gpt2", 2, 1)])
def test_a_stopped_and_resumed_fine_tune_has_the_same_weights(tiny, tmp_path, family, lora, ranks):
    start = unchanged(tiny(family))

    def make():
        model = copy.deepcopy(start)
        model.network.lora = lora
        return model, lit_seq.LinesDataModule(
            toys.lines(24), ["ant"], batch_tokens=40
        ) if family == "gpt2" else pair_data(family)

    def both():
        settings = {"max_steps": 4, "limit_val_batches": 0}
        whole = harness.fit(tmp_path / "whole", make, **settings)
        harness.stop_at(2, tmp_path / "stopped", make, **settings)
        harness.assert_same_weights(harness.fit(tmp_path / "stopped", make, **settings), whole)

    harness.on_ranks(ranks, both)
    before, after = start.network.state_dict(), lit_seq.load(tmp_path / "stopped" / "last.ckpt").network.state_dict()
    moved = [
        name
        for name in before
        if not before[name].equal(after.get(name, after.get(".base_layer.".join(name.rsplit(".", 1)))))
    ]
    assert bool(moved) != bool(lora)
    assert all(weight.any() for name, weight in after.items() if "lora_B" in name)


def test_a_translator_that_is_unpickled_as_by_a_spawned_rank_scores_the_same(tiny, monkeypatch):
    model = unchanged(tiny("marian"))
    expected, pickled = log_probs(model, SOURCES, TARGETS), pickle.dumps(model)
    monkeypatch.delitem(hf.AttentionInterface._global_mapping, "lit_seq_beams")
    assert log_probs(pickle.loads(pickled), SOURCES, TARGETS) == expected


def test_translations_may_be_as_long_as_the_targets_of_fine_tuning(tiny):
    model = fit(load(tiny("t5")), pair_data("t5", [("ant", " ".join(["ANT"] * 11))] * 2, augment=0), 1)
    assert model.vocabulary.length_ratio >= 6


def test_our_methods_serve_a_pretrained_translator(tiny):
    add_ons = [lit_seq.SelfPacing(), lit_seq.Consistency(start=0), lit_seq.BackTranslationConfidence()]
    model = lit_seq.Translator.load_from_checkpoint(f"hf:{tiny('nllb')}", add_ons=add_ons)
    data = pair_data("nllb", toys.pairs(6), monolingual=["FOX GNU", "HEN HEN ANT"])
    fit(model, data, 1, precision="bf16-mixed")
    assert model.vocabulary.sides == {"source": "yor_Latn", "target": "deu_Latn"}
    (found,) = lit_seq.Ensemble([model, model]).search(
        ["ant <b>bee</b> https://a.org/b"], confidence=True, max_length=4
    )
    assert all(span in found["text"] for span in ("<b>", "</b>", "https://a.org/b")) and 0 < found["confidence"] < 1
    back = {"to": "yo", "source_language": "de"}
    assert log_probs(model, TARGETS, SOURCES, to="yo") == log_probs(model, TARGETS, SOURCES, **back)


@pytest.mark.parametrize("family", ["marian-multi", "m2m", "nllb", "t5", "madlad"])
def test_extending_keeps_what_was_known_and_lora_trains_and_exports_what_is_new(tiny, tmp_path, family):
    model, direction = load(tiny(family)), DIRECTIONS[family]
    data = pair_data(family, YORUBA, target="qaa", augment=0)
    with pytest.raises(UserError, match="--extend") if family != "t5" else pytest.warns(match="unknown.*--extend"):
        fit(copy.deepcopy(model), data)
    (before,) = model.search(SOURCES[:1], prefix=TARGETS[1], max_length=1, **direction)
    old = model.network.model.get_input_embeddings().weight[model.vocabulary.target.original_ids]
    old_ids = {
        token: index for index, token in enumerate(model.vocabulary.target.tokens) if not token.startswith("<unused")
    }
    lit_seq.extend_vocabulary(model, data)
    tokenizer = model.vocabulary.target
    assert [tokenizer.decode(ids) for ids in tokenizer.encode(YORUBA[0])] == list(YORUBA[0])

    def vector(token):
        return (
            model.network.model.get_input_embeddings()
            .weight[tokenizer.original_ids[tokenizer.tokens.index(token)]]
            .clone()
        )

    assert all(vector(token).equal(old[index]) for token, index in old_ids.items())
    assert vector("ẹ").equal(vector("e"))
    (after,) = model.search(SOURCES[:1], prefix=TARGETS[1], max_length=1, **direction)
    assert after["tokens"] == before["tokens"] and after["log_prob"] == pytest.approx(before["log_prob"], rel=0.2)

    model.network.lora = 2
    fit(model, data, callbacks=[lit_seq.RunFolder(tmp_path / "run")])
    assert not vector("ẹ").equal(vector("e"))
    texts = list(zip(*YORUBA[:2], strict=True))
    loaded = lit_seq.load(tmp_path / "run" / "last.ckpt")
    assert log_probs(loaded, *texts) == log_probs(model, *texts)
    assert_close(
        log_probs(load(lit_seq.export(loaded, tmp_path / "out", "transformers")), *texts), log_probs(model, *texts)
    )
    with pytest.raises(UserError, match="adapters of another rank"):
        lit_seq.Translator.load_from_checkpoint(
            tmp_path / "run" / "last.ckpt", network=lit_seq.PretrainedEncoderDecoder(str(tiny(family)))
        )


# Exports


@pytest.mark.parametrize("family", ["marian", "m2m", "nllb", "t5"])
def test_an_export_gives_the_same_lines_in_transformers_and_in_ctranslate2(tiny, tmp_path, family):
    model = load(tiny(family))
    if family == "marian":  # as in every OPUS-MT model, on which the converter counts
        model.network.model.get_input_embeddings().weight.data[-1] = 0
    model.optimizer.lr, model.network.dropout, model.label_smoothing = 0.01, 0.0, 0.0
    fit(model, pair_data(family, list(zip(SOURCES, ["ANT", "FOX"], strict=True)), augment=0), 40)
    assert model.network.model.get_input_embeddings().weight[-1].any() != (family == "marian")
    lines = model.translate(SOURCES, 1)
    assert lines == ["ANT", "FOX"]

    plain, tokenizer = families.opened(lit_seq.export(model, tmp_path / "plain", "transformers"))
    inputs = tokenizer([plain.config.prefix + line for line in SOURCES], padding=True, return_tensors="pt")
    assert tokenizer.batch_decode(plain.generate(**inputs), skip_special_tokens=True) == lines
    exported = lit_seq.load(lit_seq.export(model, tmp_path / "fast"))
    assert exported.translate(SOURCES, 1) == lines
    assert exported.align(SOURCES, lines) == model.align(SOURCES, lines)


@pytest.mark.parametrize("family", ["marian", "gpt2"])
def test_an_export_that_ctranslate2_would_score_otherwise_is_refused(tiny, tmp_path, family):
    model = load(tiny(family))
    if family == "marian":  # the converter takes the vector of padding for zero
        model.network.model.get_input_embeddings().weight.data[-1] = torch.linspace(-1, 1, 16)
    else:  # a change to a layer, of which the converter knows nothing
        model.network.model.base_model.ln_f.eps = 1.0
    with pytest.raises(UserError, match=r"log-probabilities differ.*--to transformers"):
        lit_seq.export(model, tmp_path / "fast", quantization="int8")
    assert not (tmp_path / "fast").exists()


@pytest.mark.parametrize("family", LANGUAGE_MODELS)
def test_an_exported_language_model_gives_the_same_scores(tiny, tmp_path, family):
    model = load(tiny(family))
    model.network.lora, model.optimizer.lr = 2, 0.01
    fit(model, toys.text_data(batch_size=2))
    (expected,) = log_probs(model, SOURCES[:1])
    assert_close(
        families.log_probs_of_text(lit_seq.export(model, tmp_path / "plain", "transformers"), SOURCES[0]), expected
    )
    tokenizer = model.vocabulary.target.original
    generator = ctranslate2.Generator(str(lit_seq.export(model, tmp_path / "fast")))
    (found,) = generator.score_batch([[tokenizer.bos_token, *tokenizer.tokenize(SOURCES[0])]])
    assert found.log_probs == pytest.approx(expected[:-1], abs=1e-3)


def test_the_commands_fine_tune_resume_and_use_a_model_without_its_folder(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny("t5"), "base")
    (tmp_path / "pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in toys.pairs(20)))
    (tmp_path / "input").write_text("ant bee\n")
    start = "fit --init_from hf:base --data.train pairs.tsv --model.network.lora 2 --out run --trainer.devices 1"
    start += " --trainer.limit_val_batches 0"
    run([*start.split(), "--data.source_prefix", "say: ", "--trainer.max_steps", "1"])
    assert "peak rate of 0.001" in capsys.readouterr().err
    with pytest.raises(UserError, match="leave out the recipe"):
        run(["fit", "--init_from=hf:base", "--config=translation/tiny", "--data.train=pairs.tsv", "--out=other"])
    shutil.rmtree("base")
    run(["fit", "--out=run", "--ckpt_path=last", "--trainer.max_steps=2"])
    assert harness.read(tmp_path / "run" / "last.ckpt")["global_step"] == 2
    scores = []
    for flags in ([], ["--source-prefix", "say: "], ["--source-prefix", ""]):
        run(["score", "run/last.ckpt", "-i", "input", "--target", "input", *flags])
        scores.append(capsys.readouterr().out)
    assert scores[0] == scores[1] != scores[2]
