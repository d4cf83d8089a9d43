"""The examples in the manual of release 0.2.0 run as written, offline and at toy size.

Commands get a budget of a few steps on one CPU. Folders of tiny random models stand in for the `hf:` models.
"""

import ast
import contextlib
import csv
import io
import math
import multiprocessing
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
import torch
import yaml
from lightning import Trainer
from lightning.pytorch.tuner import Tuner

import lit_seq
from lit_seq.cli.main import run
from tests import toys
from tests.pretrained import families
from tests.promises.manual import files
from tests.promises.manual.files import json_lines, read, table, write
from tests.promises.manual.frozen import PAGES, example, results
from tests.promises.manual.shell import command_lines, help_of, run_line, save, setting, shell
from tests.runs import harness

SHAPE = {"dim": 32, "feed_forward": 64, "encoder_layers": 1, "decoder_layers": 1, "heads": 4}
SMALL = " ".join(f"--model.network.{name} {size}" for name, size in SHAPE.items())
GERMAN, ENGLISH = files.parallel(3, seed=2)  # test.de and test.en
STAND_INS = {"distilbert/distilgpt2": "gpt2", "google-t5/t5-small": "t5", "facebook/nllb-200-distilled-600M": "nllb"}

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has used torch")


def commands(name, *flags, steps=2, **placeholders):
    """Run the commands of an example, with more `flags` for the first, and return what each printed."""
    lines = [[placeholders.get(word, word) for word in words] for words in command_lines(example(name))]
    lines[0] += shlex.split(" ".join(flags))
    return [run_line(words, steps) for words in lines]


def python(name, **variables):
    """Run a Python example. Return its variables, with the value of a final expression as `_`."""
    statements = ast.parse(example(name)).body
    scope = {"lit_seq": lit_seq, "Trainer": Trainer} | variables
    last = statements.pop() if isinstance(statements[-1], ast.Expr) else None
    exec(compile(ast.Module(statements, []), name, "exec"), scope)
    if last:
        scope["_"] = eval(compile(ast.Expression(last.value), name, "eval"), scope)
    return scope


def rows_of(text, delimiter=","):
    return list(csv.DictReader(io.StringIO(text), delimiter=delimiter))


def logged(folder):
    """Return the latest value in each column of a run's `metrics.csv`."""
    rows = rows_of(Path(folder, "metrics.csv").read_text("utf-8"))
    return {name: float(value) for row in rows for name, value in row.items() if value}


def scores_in(printed):
    """Return the scores in the table that `test` prints."""
    return {name: float(value) for name, value in re.findall(r"(test_\S+)\W+?(-?\d[\d.e+-]*)", printed.out)}


def recorded(folder, name):
    """Return a setting in a run's `config.yaml`."""
    return setting(yaml.safe_load(Path(folder, "config.yaml").read_text("utf-8")), name)


def prefixed(prefix, names):
    return {prefix + name for name in names}


def log_probs(scores):
    return [score["log_prob"] for score in scores]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A folder for the models that several pages use. Tests change only their copies."""
    folder = tmp_path_factory.mktemp("manual")
    with contextlib.chdir(folder):
        files.write_common()
    return folder


@pytest.fixture(autouse=True)
def _working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files.write_common()


@pytest.fixture(scope="module")
def translator_tested(shared):
    """Train `runs/de-en` until it translates the toy language, and return what `test` printed."""
    with contextlib.chdir(shared):
        files.write_pairs("corpus/train", 400)
        quick = "--data.batch_tokens 256 --data.augment 0 --model.network.dropout 0.05"
        two_kept = "--keep 2 --trainer.val_check_interval 50"
        return commands("translation/train", SMALL, quick, two_kept, steps=100)[1]


@pytest.fixture
def translator(shared, translator_tested):
    return lit_seq.load(shutil.copytree(shared / "runs/de-en", "runs/de-en"))


@pytest.fixture(scope="module")
def language_model_tested(shared):
    """Train `runs/lm`, and return what `test` printed."""
    with contextlib.chdir(shared):
        return commands("language-models/train", "--model.network.dim 16 --data.batch_size 4", steps=10)[1]


@pytest.fixture
def language_model(shared, language_model_tested):
    return lit_seq.load(shutil.copytree(shared / "runs/lm", "runs/lm"))


@pytest.fixture
def stand_ins():
    """`hf:NAME` opens a folder of that name before it asks the hub."""
    for name, family in STAND_INS.items():
        Path(name).parent.mkdir()
        families.make(family, Path(name))
    write("test.en", ["ant bee", "cat"])


# README.md


def test_readme_commands():
    download, fit, translate, compare = command_lines(example("README/commands"))
    assert download[2] in help_of(download[1])
    run_line([*fit, *SMALL.split()])
    run_line(translate)
    comparison = run_line(compare)
    assert read("test.en") == lit_seq.load("runs/de-en").translate(GERMAN)
    assert "BLEU" in comparison.out
    assert "test.en" in comparison.out


def test_readme_python():
    scope = python("README/python")
    assert scope["model"].trainer.current_epoch == 5
    (translation,) = scope["_"]
    assert translation.strip()


# checkpoints.md


def test_loading_a_run_and_overriding_a_setting(translator):
    shutil.move("runs/de-en", "runs/x")
    model = python("checkpoints/load")["model"]
    assert model.translate(GERMAN) == translator.translate(GERMAN)
    assert model.label_smoothing == 0 < translator.label_smoothing


# cleaning.md


@pytest.mark.filterwarnings("ignore:.*distinct sources")
def test_cleaning():
    write("corpus/train.de", [*GERMAN, "", "Gleich", GERMAN[0]])
    write("corpus/train.en", [*ENGLISH, "Alone", "Gleich", ENGLISH[0]])
    counts = python("cleaning/python")["_"]
    assert read("corpus/clean.de") == GERMAN
    assert counts.kept == 3
    assert [counts.rejected[reason] for reason in results("cleaning/reasons")] == [1, 1, 1, 0, 0]

    Path("corpus/clean.en").unlink()
    commands("cleaning/clean")
    assert read("corpus/clean.en") == ENGLISH
    rejected = [line.split("\t")[:2] for line in read("corpus/clean.rejected.tsv")]
    empty, copied, duplicate, *_ = results("cleaning/reasons")
    assert rejected == [["4", empty], ["5", copied], ["6", duplicate]]


# clusters.md


@needs_fork
def test_two_ranks_in_a_notebook():
    def cell():
        sys.ps1 = ">>> "
        torch.cuda._is_in_bad_fork = lambda: False  # unlike a notebook, this is a fork, which CUDA builds notice
        model = toys.language_model()
        python("clusters/notebook", model=model, data=toys.text_data(20), Trainer=toys.trainer)
        return log_probs(model.score(["ant bee", "ant zebra"]))

    seen, unseen = harness.in_new_process(cell)
    assert seen > unseen


# data.md and files.md


def labels_of(summary):
    return {line.split()[0] for line in summary.splitlines() if line.strip()}


def test_text_that_is_already_split_into_subwords():
    for language in ("de", "en"):
        lines = [re.sub(r"(\w{3})(\w{2})", r"\1@@ \2", line) for line in read(f"corpus/train.{language}")]
        write(f"train.{language}.bpe", lines)
    (printed,) = commands("data/subwords", SMALL)
    assert "@@" in printed.err
    (folder,) = Path("runs").iterdir()
    (translation,) = lit_seq.load(folder).translate(read("train.de.bpe")[:1], min_length=8)
    assert "@@" not in translation


def test_the_summary_of_a_table(capsys):
    german, english = files.parallel(20)
    rows = [f"{number},{english[number]},{german[number]}" for number in range(20)]
    write("words.csv", ["id,English,German", *rows])
    data = lit_seq.ParallelDataModule("words.csv", source="de", target="en", tokenizer=lit_seq.Words())
    toys.trainer(max_steps=1).fit(toys.translator(), data)
    summary = capsys.readouterr().err
    assert labels_of(example("data/summary")) <= labels_of(summary)
    assert example("files/summary") in summary


def pairs_in(corpus):
    """Return the number of training pairs in an epoch."""
    valid = [("Hund", "Dog")]
    data = lit_seq.ParallelDataModule(corpus, valid, source="de", target="en", tokenizer=lit_seq.Words())
    data.prepare_data()
    data.setup("fit")
    return sum(len(batch.rows) for batch in data.train_dataloader())


@pytest.fixture
def corpora():
    for prefix in ("a", "news"):
        files.write_pairs(prefix, 3, seed=2)
    for name in ("a.txt", "b.txt", "german.txt"):
        write(name, GERMAN)
    for name in ("c.txt", "d.txt", "english.txt"):
        write(name, ENGLISH)
    for name in ("pairs.tsv", "a.tsv"):
        write(name, table(GERMAN, ENGLISH))
    write("b.csv", [line.replace("\t", ",") for line in read("a.tsv")])
    unit = '<tu><tuv xml:lang="de"><seg>Ein Hund</seg></tuv><tuv xml:lang="en"><seg>A dog</seg></tuv></tu>'
    write("talks.tmx", [f'<tmx version="1.4"><header/><body>{unit}</body></tmx>'])


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("files/prefix", 40),
        ("files/table", 3),
        ("files/two-files", 3),
        ("files/several", 7),
        ("files/sides", 6),
        ("files/two-texts", 3),
        ("files/three-corpora", 9),
    ],
)
def test_naming_a_corpus(corpora, name, count):
    assert pairs_in(yaml.safe_load(example(name))) == count


def test_an_ambiguous_list_is_refused_and_inner_brackets_decide(corpora):
    with pytest.raises(lit_seq.UserError, match=r"a\.tsv"):
        pairs_in(yaml.safe_load(example("files/ambiguous")))
    assert pairs_in(python("files/one-corpus", A="german.txt", B="english.txt")["_"]) == 3
    assert pairs_in(python("files/two-corpora", A="a.tsv", B="b.csv")["_"]) == 6


def test_pairs_in_python():
    pair, _ = python("files/python")["_"]
    assert pairs_in([pair, ("Welt", "World")]) == 2


@pytest.mark.parametrize(
    ("name", "start", "argument"),
    [("data/help", "", "max_length"), ("networks/help", "", "positions"), ("runs/help", "lit-seq fit ", "test_beam")],
)
def test_help_on_a_class(name, start, argument):
    (printed,) = shell(start + example(name))
    assert argument in printed.out


# decoding.md


def test_ensembles_and_averaging(translator):
    shutil.copytree("runs/de-en", "runs/b")
    shutil.move("runs/de-en", "runs/a")
    commands("decoding/ensemble")
    expected = translator.translate(GERMAN)
    assert read("test.en") == expected
    first, second = (lit_seq.load(file).network for file in Path("runs/a").glob("step-*.ckpt"))
    for name, weight in lit_seq.load("average.ckpt").network.named_parameters():
        torch.testing.assert_close(weight, (first.get_parameter(name) + second.get_parameter(name)) / 2)
    assert python("decoding/python-ensemble", models=[translator, translator])["_"].translate(GERMAN) == expected


def test_confidence(translator):
    translated, scored = commands("decoding/confidence")
    expected = python("decoding/python-confidence", model=translator, lines=GERMAN)["_"]
    figures, texts = zip(*(line.split("\t") for line in translated.out.splitlines()), strict=True)
    assert list(texts) == expected
    assert list(map(float, figures)) == pytest.approx([text.confidence for text in expected], abs=0.01)
    assert [word["text"] for word in expected[0].words] == expected[0].split()
    score, *_ = json_lines(scored.out)
    assert set(results("decoding/confidence")) <= score.keys()
    assert set(results("decoding/word")) <= score["words"][0].keys()
    assert 0 < score["confidence"] <= 1


def test_each_flag_of_the_search_is_an_argument_in_python(translator):
    values = {"prefix": "A", "length_penalty": 0.5, "min_ratio": 0.5, "top_p": 0.5, "max_length": 20}
    flags = [phrase.split()[0] for phrase in PAGES["decoding"]["flags"]["translate"]]
    for name in {flag[2:].replace("-", "_") for flag in flags} - {"prefixes", "format"}:
        options = {name: values.get(name, 2), "sample": name in ("temperature", "top_k", "top_p")}
        assert translator.search(GERMAN[:1], **options)[0]["text"], name
    forced = translator.translate(GERMAN[:2], prefix=["Two", "Red"])
    assert [text.split()[0] for text in forced] == ["Two", "Red"]
    assert translator.search(GERMAN[:1], min_length=30)[0]["tokens"] >= 30


def test_comparing_systems():
    write("baseline.en", reversed(ENGLISH))
    write("new.en", ENGLISH)
    (printed,) = commands("decoding/compare")
    assert re.search(r"^new\.en +100\.0", printed.out, re.M)
    assert not re.search(r"^baseline\.en +100\.0", printed.out, re.M)
    comparison = python("decoding/python-compare", lines=ENGLISH, references=ENGLISH)["_"]
    assert comparison.systems["new"]["bleu"].score == pytest.approx(100)


# embeddings.md


def test_embedding_mining_and_testing():
    german, english = files.GERMAN, files.ENGLISH
    write("corpus/train.de", [*read("corpus/train.de"), *german * 20])
    write("corpus/train.en", [*read("corpus/train.en"), *english * 20])
    write("english.txt", english)
    write("german.txt", reversed(german))
    commands("embeddings/commands", "--model.network.dim 32", steps=10)
    model = lit_seq.load("runs/vectors")
    assert np.load("vectors.npy") == pytest.approx(model.embed(read("sentences.txt")), abs=1e-5)
    assert set(results("embeddings/metrics")) <= logged("runs/vectors").keys()

    mined = python("embeddings/python-mine", model=model, sources=english, targets=german[::-1])["_"]
    rows = [line.split("\t") for line in read("pairs.tsv")]
    assert len(rows) == len(mined) > 0
    for _, first, second, source, target in rows:
        assert [source, target] == [english[int(first) - 1], german[-int(second)]]

    write("tatoeba.deu-eng.deu", german)
    write("tatoeba.deu-eng.eng", english)
    rows = [f"{english[0]},{line},{score}" for score, line in enumerate(english[:5])]
    write("sts-test.csv", [",".join(results("embeddings/similarity")), *rows])
    (printed,) = commands("embeddings/test")
    assert prefixed("test_", results("embeddings/scores")) <= scores_in(printed).keys()


def test_embedding_in_python(capsys):
    scope = python("embeddings/python")
    assert np.linalg.norm(scope["dog"]) == pytest.approx(1)
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(scope["dog"] @ scope["hund"])


# export.md


def test_exporting_to_ctranslate2(translator, capsys):
    commands("export/ctranslate2")
    assert read("test.en") == translator.translate(GERMAN)
    assert python("export/python-load", folder="exported/de-en")["_"].translate(GERMAN) == read("test.en")
    python("export/python-ctranslate2")
    assert set(capsys.readouterr().out.lower().replace(".", "").split()) <= set(files.ENGLISH)


def test_exporting_a_checkpoint_and_its_tokenizers_with_a_model_card(translator):
    commands("export/export", MODEL="runs/de-en", FORM="tokenizers", DIR="tokenizers")
    assert set(results("export/tokenizers")) <= {file.name for file in Path("tokenizers").iterdir()}
    python("export/python-export", model=translator, folder="given", to="checkpoint")
    assert lit_seq.load("given").translate(GERMAN) == translator.translate(GERMAN)
    (printed,) = commands("export/info", MODEL="runs/de-en")
    for card in (printed.out, python("export/python-info", model=translator)["_"]):
        assert "German" in card
        assert "bleu" in card.lower()


# extending.md


def test_a_network_for_a_translator():
    save(example("extending/attentive.py"))
    commands("extending/attentive")
    assert recorded("runs/attentive", "model.network.dim") == 64
    assert len(read("val.en")) == 2


def test_a_network_for_a_language_model():
    save(example("extending/gated.py"))
    save(example("extending/gated.yaml"))
    *_, generated = commands("extending/gated")
    assert recorded("runs/gated", "model.network")["class_path"] == "gated.Gated"
    assert set(generated.out.split()) & set(files.ENGLISH)


def test_a_penalty():
    save(example("extending/even.py"))
    commands("extending/even", SMALL)
    assert logged("runs/even")["unevenness"] > 0


def test_token_weights():
    save(example("extending/focal.py"))
    commands("extending/focal")
    assert 0 < logged("runs/focal")["easiness"] < 1


def test_a_task():
    save(example("extending/classifier.py"))
    save(example("extending/classifier.yaml"))
    commands("extending/classifier", steps=40)
    expected = [line.split("\t")[1] for line in read("labels.tsv")]
    assert np.mean(np.array(read("text.labels")) == expected) > 0.9
    assert logged("runs/labels")["val_loss"] > 0


# few-pairs.md


def test_few_pairs_with_back_translation():
    german, english = files.parallel(30)
    write("pairs.tsv", table(english, german))
    write("text.yo", files.parallel(10, seed=5)[0])
    commands("few-pairs/low-resource", SMALL, example("few-pairs/monolingual"))
    assert set(results("few-pairs/scores")) <= logged("runs/en-yo").keys()
    assert recorded("runs/en-yo", "data.monolingual") == "text.yo"
    model = lit_seq.load("runs/en-yo")
    assert model.score(GERMAN, ENGLISH, to="en") != model.score(GERMAN, ENGLISH)


def test_several_language_pairs():
    files.write_pairs("en-de/train", 20)
    files.write_pairs("en-de/valid", 2, seed=1)
    write("cmn.tsv", table(files.parallel(20)[1], ["一只狗。", "两个孩子。"] * 10))
    write("cmn-valid.tsv", table(ENGLISH, ["狗。", "孩子。", "一个。"]))
    write("input.en", ENGLISH)
    _, translated = commands("few-pairs/multilingual", SMALL)
    assert translated.out.splitlines() == lit_seq.load("runs/many").translate(ENGLISH, to="zh")
    assert {"val_en-de_bleu", "val_en-zh_bleu"} <= logged("runs/many").keys()


def test_the_keys_of_a_language_pair(capsys):
    write("pairs.tsv", table(ENGLISH, GERMAN))
    values = ["de", "en", "pairs.tsv", "pairs.tsv", "pairs.tsv", [2, 1]]
    data = lit_seq.ParallelDataModule(pairs=[dict(zip(results("few-pairs/pair"), values, strict=True))])
    toys.trainer(max_steps=1, limit_val_batches=0).fit(toys.translator(), data)
    assert f"{GERMAN[0]!r} → {ENGLISH[0]!r}" in capsys.readouterr().err


def test_extending_the_vocabulary(translator):
    def tokens_of(model):
        return model.score(["Ein Hund."], ["ẹẹọọ"])[0]["tokens"]

    german, english = files.parallel(30)
    write("pairs.tsv", table([line.replace("e", "ẹ").replace("o", "ọ") for line in german], english))
    commands("few-pairs/extend")
    in_bytes = tokens_of(translator)
    assert tokens_of(lit_seq.load("runs/yo-en")) < in_bytes
    python("few-pairs/python-extend", model=translator, data=lit_seq.ParallelDataModule("pairs.tsv"))
    assert tokens_of(translator) < in_bytes


def test_comparing_seeds(translator):
    write("test.yo", ENGLISH)
    for seed in (1, 2, 3):
        write(f"p{seed}.yo", [*ENGLISH[: seed - 1], *GERMAN[seed - 1 :]])
        write(f"b{seed}.yo", ENGLISH)
        shutil.copytree("runs/de-en", f"runs/p{seed}")
        shutil.copytree("runs/de-en", f"runs/b{seed}")
    compared, _ = commands("few-pairs/seeds")
    assert re.search(r"^back-translated .*100\.0", compared.out, re.M)
    assert "back-translated" in Path("report.html").read_text("utf-8")


# language-model-methods.md


def test_words_made_of_parts():
    write("train.txt", [*read("train.txt"), *["child childish laughing laughed"] * 5])
    commands("language-model-methods/composed", "--model.network.dim 16 --out runs/parts")
    unseen = ["childrens", "laughs"]
    first, second = python("language-model-methods/python-vectors", model=lit_seq.load("runs/parts"), words=unseen)["_"]
    assert first.tolist() != second.tolist()


def test_outlier_exposure(language_model):
    write("other.txt", ["dog dog dog red red red"] * 30)
    write("strange.txt", ["two two two a a a"] * 30)
    write("test.txt", files.plain_lines(30, seed=2))
    write("lines.txt", ["a red dog", "dog dog"])
    _, tests, scored = commands("language-model-methods/outliers", "--model.add_ons.valid strange.txt")
    assert set(results("language-model-methods/exposure")) <= logged("runs/exposed").keys()
    for score in results("language-model-methods/anomaly"):
        assert {f"test_{name}/{score}" for name in results("language-model-methods/detection")} <= scores_in(
            tests
        ).keys()
        assert [math.isfinite(line["anomaly"][score]) for line in json_lines(scored.out)] == [True, True]


def test_joint_tagging():
    words = ["1\ta\t_\tDET", "2\tdog\t_\tNOUN"]
    sentence = [*(word + "\t_" * 6 for word in words), ""]
    for split in ("train", "dev", "test"):
        write(f"{split}.conllu", sentence * 3)
    commands("language-model-methods/tagging", "--model.network.dim 16 --out runs/tags", steps=10)
    assert prefixed("val_", results("language-model-methods/tagging")) <= logged("runs/tags").keys()
    tags = python("language-model-methods/python-tag", model=lit_seq.load("runs/tags"), lines=["a dog"])["_"]
    assert tags == [["DET", "NOUN"]]


def test_learning_at_test_time(language_model):
    write("test.txt", ["two children laugh"] * 20)
    (printed,) = commands("language-model-methods/adaptations")
    scores = scores_in(printed)
    for name in results("language-model-methods/adaptations"):
        assert scores[name] < scores["test_perplexity"]


# language-models.md


def test_training_and_testing_a_language_model(language_model, language_model_tested):
    assert prefixed("val_", results("language-models/scores")) <= logged("runs/lm").keys()
    scores = scores_in(language_model_tested)
    assert prefixed("test_", results("language-models/scores")) <= scores.keys()
    total = sum(log_probs(language_model.score(read("test.txt"), stream=True)))
    assert scores["test_perplexity"] == pytest.approx(math.exp(-total / scores["test_tokens"]), rel=1e-3)


def test_the_scores_of_a_character_model():
    write("lexicon.txt", files.ENGLISH[1:])
    data = lit_seq.BPTTDataModule("train.txt", test="test.txt", tokenizer=lit_seq.Characters(), lexicon="lexicon.txt")
    model = toys.language_model()
    toys.trainer(max_steps=1).fit(model, data)
    (scores,) = toys.trainer().test(model, data, verbose=False)
    assert prefixed("test_", results("language-models/characters")) <= scores.keys()


def test_a_language_model_in_python():
    scope = python("language-models/python")
    assert scope["_"].startswith("the company said")
    assert set(scope["_"].split()) & set(files.ENGLISH)


def test_generating(language_model):
    (printed,) = commands("language-models/generate")
    assert printed.out.strip() == language_model.generate("the company said", top_p=0.9, seed=1).strip()


# networks.md and optimization.md


def test_the_network_of_vaswani_et_al():
    network = python("networks/vaswani")["_"]
    assert sum(weight.numel() for weight in network.parameters()) == pytest.approx(44e6, rel=0.01)


def test_what_halting_logs():
    network = lit_seq.UniversalTransformer(dim=16, heads=2, feed_forward=16, halting=lit_seq.Halting())
    model = lit_seq.Translator(network)
    toys.trainer(max_steps=1, callbacks=[lit_seq.RunFolder("run")]).fit(model, toys.pair_data(valid=toys.pairs(1)))
    assert set(results("networks/halting")) <= logged("run").keys()
    assert set(results("networks/score")) <= model.score(["ant"], ["ANT"])[0].keys()


def test_the_tuner_sets_the_learning_rate():
    model = lit_seq.LanguageModel(lit_seq.LSTM(8), optimizer=python("optimization/python")["optimizer"])
    assert model.optimizer.lr == 1e-3
    variables = {"Tuner": Tuner, "trainer": toys.trainer(max_steps=100), "model": model, "data": toys.text_data(600)}
    finder = python("optimization/tuner", **variables)["_"]
    assert model.optimizer.lr == finder.suggestion() != 1e-3


# output.md


def test_a_formula_is_written_behind_an_apostrophe(language_model):
    write("formula.txt", ["a =1+1"])
    shell("lit-seq score runs/lm -i formula.txt --format csv -o words.csv")
    written = pd.read_csv("words.csv")
    assert written["word"].tolist() == ["a", "'=1+1"]
    assert python("output/apostrophe", table=written)["words"].tolist() == ["a", "=1+1"]


def test_translating_a_column_of_a_data_frame(translator):
    frame = pd.DataFrame({"sentence": GERMAN})
    assert python("output/python-column", model=translator, table=frame)["_"] == translator.translate(GERMAN)


# pretrained.md


def test_using_pretrained_models(stand_ins):
    scored, by_t5, by_nllb = commands("pretrained/use")
    assert [row["word"] for row in rows_of(scored.out, "\t")] == " ".join(read("sentences.txt")).split()
    t5 = lit_seq.load("hf:google-t5/t5-small")
    assert by_t5.out.splitlines() == t5.translate(read("test.en"), source_prefix="translate English to German: ")
    assert len(by_nllb.out.splitlines()) == 2


@pytest.fixture
def t5_corpus(stand_ins):
    sources, targets = zip(*toys.pairs(20), strict=True)
    write("corpus/train.en", sources)
    write("corpus/train.de", targets)


def test_fine_tuning_and_exporting_a_pretrained_model(t5_corpus):
    commands("pretrained/fine-tune")
    commands("pretrained/export")
    original, tuned, exported = (
        log_probs(lit_seq.load(name).score(["ant"], ["ANT"], source_prefix="translate English to German: "))
        for name in ("hf:google-t5/t5-small", "runs/t5", "hf:exported/t5")
    )
    assert exported == pytest.approx(tuned, abs=1e-4)
    assert tuned != pytest.approx(original, abs=1e-4)


def test_lora_in_python(t5_corpus):
    model = python("pretrained/python", ParallelDataModule=lit_seq.ParallelDataModule)["model"]
    trained = [name for name, weight in model.named_parameters() if weight.requires_grad]
    assert trained
    assert all("lora" in name for name in trained)
    assert model.trainer.current_epoch == 3


def test_distillation(stand_ins):
    write("text.en", ["ant", "bee", "cat"])
    teach, learn = command_lines(example("pretrained/distil"))
    run_line([*teach, "--max-length", "5"])
    assert len(read("generated.de")) == 3
    run_line([*learn, *SMALL.split()])
    assert logged("runs/student")["val_loss"] > 0


# real-text.md


def test_markup_placeholders_and_case(translator):
    typed, _ = example("real-text/markup").splitlines()
    (printed,) = shell(typed.removeprefix("$ "))
    assert re.fullmatch(r"[^<%]*<b>[^<]+</b>[^<%]*%s[^<%]* [A-Z ]+\n", printed.out)


def test_what_is_carried_over(translator):
    spans = [*results("real-text/carried-over"), "SKU-7"]
    lines = [f"Ein hund spielt mit {span} kinder." for span in spans]
    translations = translator.translate(lines, beam=1, protect_pattern=[example("real-text/pattern")])
    assert [span for span, text in zip(spans, translations, strict=True) if text.count(span) != 1] == []


def test_a_glossary(translator):
    write("terms.tsv", ["Hund\thound"])
    write("manual.de", ["Ein roter Hund spielt."])
    (printed,) = commands("real-text/glossary")
    assert "hound" in printed.out.lower()  # it is capitalised if it starts the sentence
    assert printed.out.splitlines() == translator.translate(read("manual.de"), glossary={"Hund": "hound"})


def test_word_alignment_and_attention(translator):
    (printed,) = commands("real-text/align")
    links = python("real-text/python-align", model=translator, sources=GERMAN, targets=ENGLISH)["_"]
    assert printed.out.splitlines() == [" ".join(f"{source}-{target}" for source, target in line) for line in links]
    assert all(links)
    attention = python("real-text/python-attention", model=translator, source=GERMAN[0], target=ENGLISH[0])["_"]
    source, target, weights = (getattr(attention, name) for name in results("real-text/attention"))
    assert weights.shape == (1, 4, len(target), len(source))


# runs.md


def test_the_run_folder_and_a_repeat_of_the_run(language_model):
    shutil.move("runs/lm", "runs/x")
    assert set(results("runs/folder")) <= {file.name for file in Path("runs/x").iterdir()}
    assert set(results("runs/metrics")) <= logged("runs/x").keys()
    commands("runs/repeat", steps=10)
    assert logged("runs/y")["val_loss"] == pytest.approx(logged("runs/x")["val_loss"])


def test_a_run_folder_and_an_assigned_setting_in_python():
    model = toys.language_model()
    python("runs/python-assign", model=model)
    python("runs/python", model=model, data=toys.text_data(10))
    assert lit_seq.load("runs/x").optimizer.lr == 1e-4
    assert len(harness.validated_steps(Path("runs/x"))) == 5


def test_reports(translator):
    shutil.copytree("runs/de-en", "runs/a")
    shutil.copytree("runs/de-en", "runs/b")
    commands("runs/report")
    for page in (Path("report.html").read_text("utf-8"), python("runs/python-report")["_"]):
        assert [word for word in ("runs/a", "runs/b", "val_bleu", "<svg") if word not in page] == []


def test_resuming():
    settings = "--config lm/tiny --model.network.dim 16 --data.train text.txt"
    start, resume = command_lines(example("runs/resume").replace("...", settings))
    run_line(start, steps=2)
    run_line(resume, steps=4)
    assert harness.validated_steps(Path("runs/x")) == [2, 4]


def test_fine_tuning(translator):
    shutil.move("runs/de-en", "runs/x")
    files.write_pairs("other/train", 20, seed=6)
    commands("runs/fine-tune")
    assert recorded("runs/y", "model.optimizer.lr") == pytest.approx(recorded("runs/x", "model.optimizer.lr") / 4)
    assert logged("runs/y")["val_accuracy"] > 0.5


def test_fine_tuning_on_a_mix_with_named_validation_sets(translator):
    shutil.move("runs/de-en", "runs/x")
    for seed, prefix in enumerate(("new/train", "old/train", "new/valid", "old/valid")):
        files.write_pairs(prefix, 3, seed)
    commands("runs/mix")
    assert set(results("runs/mixed")) <= logged("runs/y").keys()


def test_testing_and_predicting(translator, translator_tested):
    shutil.move("runs/de-en", "runs/x")
    write("input.de", GERMAN)
    printed, _ = commands("runs/test")
    assert scores_in(printed) == pytest.approx(scores_in(translator_tested))
    assert read("output.en") == translator.translate(GERMAN)


# self-paced.md


def test_selective_pacing():
    commands("self-paced/train", SMALL, "--model.pacing.overfit null --model.pacing.consistency.start 0")
    assert {*results("self-paced/selective"), *results("self-paced/weights")} <= logged("runs/paced").keys()


def test_self_pacing_in_a_language_model():
    variables = {"LanguageModel": lit_seq.LanguageModel, "SelfPacing": lit_seq.SelfPacing}
    model = python("self-paced/python-language-model", **variables)["_"]
    toys.trainer(max_steps=1, callbacks=[lit_seq.RunFolder("run")]).fit(model, toys.text_data())
    assert set(results("self-paced/weights")) <= logged("run").keys()


# serving.md


@contextlib.contextmanager
def serving(start):
    """Call `start` in a forked process, and yield the address that it prints."""
    reading, writing = os.pipe()

    def serve():
        sys.stdout = sys.stderr = os.fdopen(writing, "w", buffering=1)
        start()

    process = multiprocessing.get_context("fork").Process(target=serve)
    process.start()
    os.close(writing)
    with os.fdopen(reading) as log:
        try:
            printed = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+", printed)):
                line = log.readline()
                assert line, printed
                printed += line
            yield address[0]
        finally:
            process.terminate()
            process.join(60)
            process.kill()


@pytest.fixture
def client():
    with requests.Session() as session:
        session.trust_env = False  # a proxy has no part in this
        yield session


@needs_fork
def test_serving_two_models(translator, client):
    backwards = lit_seq.ParallelDataModule("corpus/train", "corpus/val", source="en", target="de")
    toys.trainer(max_steps=1, callbacks=[lit_seq.RunFolder("runs/en-de")]).fit(toys.translator(), backwards)
    (command,) = command_lines(example("serving/serve"))
    ((_, url, *options),) = command_lines(example("serving/request"))
    form = dict(option.split("=") for option in options[1::2])
    translate, languages, health = results("serving/routes")
    values = [f"<p>{GERMAN[0]}</p>", "de", "en", "html", 1, "key", True]
    full = dict(zip(results("serving/request"), values, strict=True))

    with serving(lambda: run([*command[1:], "--port", "0"])) as address:
        answer = client.post(url.replace("http://127.0.0.1:5000", address), form, timeout=60).json()
        assert answer == {"translatedText": translator.translate([form["q"]])[0]}
        assert set(results("serving/answer")) <= client.post(address + translate, json=full, timeout=60).json().keys()
        listed = client.get(address + languages, timeout=60).json()
        found = sorted([language[key] for key in results("serving/language")] for language in listed)
        assert found == [["de", "German", ["en"]], ["en", "English", ["de"]]]
        assert client.get(address + health, timeout=60).json() == {"status": "ok"}


@needs_fork
def test_serving_from_python(translator, client):
    on_a_free_port = example("serving/python").removesuffix(")") + ", port=0)"
    with serving(lambda: exec(on_a_free_port, {"lit_seq": lit_seq, "model": translator})) as address:
        answer = client.post(f"{address}/translate", json={"q": GERMAN, "source": "de", "target": "en"}, timeout=60)
    assert answer.json()["translatedText"] == translator.translate(GERMAN)


# strings.md


def test_word_to_word():
    write("words.tsv", table(files.VERBS, [verb.upper() for verb in files.VERBS]))
    commands("strings/words", SMALL)
    assert prefixed("val_", results("strings/scores")) <= logged("runs/words").keys()


def test_several_columns():
    shown = ["\t".join(line.split()) for line in example("strings/forms.tsv").splitlines()]
    write("forms.tsv", [*shown, *(f"{verb}\tV;PST\t{verb}ed" for verb in files.VERBS[1:])])
    write("new.tsv", ["lemma\ttags", "jump\tV;PST"])
    commands("strings/forms", SMALL)
    (form,) = python("strings/python")["_"]
    (column,) = results("strings/table")
    assert rows_of(Path("filled.tsv").read_text("utf-8"), "\t") == [{"lemma": "jump", "tags": "V;PST", column: form}]


def test_source_factors():
    labels = [["NOUN" if word == "hund" else "X" for word in line.split()] for line in read("corpus/train.de")]
    write("corpus/train.pos", map(" ".join, labels))
    commands("strings/factors", SMALL)
    model = lit_seq.load("runs/factored")
    first, second = log_probs(model.score([("ein hund", "X NOUN"), ("ein hund", "X X")], ["A dog."] * 2))
    assert first != pytest.approx(second)


# surprisal.md


def test_surprisal(language_model):
    stimuli = pd.DataFrame({"item": [1, 2], "sentence": ["a red dog", "two children"]})
    stimuli.to_csv("stimuli.csv", index=False)
    commands("surprisal/surprisal", MODEL="runs/lm")
    written = pd.read_csv("surprisal.csv")
    assert {"item", *results("surprisal/word")} <= set(written.columns)
    assert written["word"].tolist() == ["a", "red", "dog", "two", "children"]
    rows = python("surprisal/python-surprisal", model=language_model, stimuli=stimuli)["rows"]
    assert rows["surprisal"].tolist() == pytest.approx(written["surprisal"].tolist(), abs=1e-3)

    commands("surprisal/surprisal", example("surprisal/per-sentence"), MODEL="runs/lm")
    written = pd.read_csv("surprisal.csv")
    assert set(results("surprisal/sentence")) <= set(written.columns)
    assert written["surprisal"].sum() == pytest.approx(rows["surprisal"].sum(), abs=1e-2)


def test_minimal_pairs(language_model):
    pairs = pd.DataFrame({"sentence_good": ["a dog"], "sentence_bad": ["a dog " * 20], "UID": ["length"]})
    pairs.to_json("blimp.jsonl", orient="records", lines=True)
    (printed,) = commands("surprisal/minimal-pairs", MODEL="runs/lm")
    rows = rows_of(printed.out, "\t")
    assert [[float(row[name]) for name in results("surprisal/minimal-pairs")] for row in rows] == [[1, 1, 1, 0, 0]] * 2
    variables = {"table": pairs, "good": "sentence_bad", "bad": "sentence_good", "group": "UID"}
    swapped = python("surprisal/python-minimal-pairs", model=language_model, **variables)["_"]
    assert [row["correct"] for row in swapped] == [0, 0]


def test_scoring_lines(language_model):
    (printed,) = commands("surprisal/score", MODEL="runs/lm")
    scores = json_lines(printed.out)
    assert set(results("surprisal/score")) <= scores[0].keys()
    expected = python("surprisal/python-score", model=language_model, lines=read("sentences.txt"))["_"]
    assert log_probs(scores) == pytest.approx(log_probs(expected), abs=1e-3)


# translation.md


def test_training_and_testing_a_translator(translator, translator_tested):
    assert prefixed("val_", results("translation/scores")) <= logged("runs/de-en").keys()
    scores = scores_in(translator_tested)
    assert prefixed("test_", results("translation/scores")) <= scores.keys()
    assert scores["test_bleu"] > 50


def test_translating(translator):
    commands("translation/translate")
    assert read("test.en") == python("translation/python-translate", lines=GERMAN)["_"]
    model = python("translation/python-load", path="runs/de-en", device="cpu")["_"]
    found = eval("model" + example("translation/python-search"), {"model": model, "lines": GERMAN})
    assert [line["text"] for line in found] == read("test.en")
    (full,) = model.search(GERMAN[:1], nbest=2, confidence=True, alignment=True)
    assert set(results("translation/search")) <= full.keys()


def test_scoring_pairs(translator):
    (printed,) = commands("translation/score")
    expected = python("translation/python-score", model=translator, sources=GERMAN, targets=ENGLISH)["_"]
    assert log_probs(json_lines(printed.out)) == pytest.approx(log_probs(expected), abs=1e-3)
    assert sum(log_probs(expected)) > sum(log_probs(translator.score(GERMAN, ENGLISH[::-1])))
