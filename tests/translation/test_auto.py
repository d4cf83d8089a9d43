"""`translation/auto`: its rule, what it measures, and its use from the command line and from Python."""

import random
import shlex

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import lit_seq
from lit_seq.cli.main import run
from lit_seq.part import build
from lit_seq.training.loop import max_time_seconds
from lit_seq.translation.auto import announced, as_config, measure
from lit_seq.translation.auto_rule import CorpusFacts, Limits, choose
from tests import toys

FIT = ["fit", "--config=translation/auto", "--data.train=pairs.tsv", "--trainer.accelerator=cpu", "--trainer.devices=1"]
SOUNDS = {"a": "a", "e": "ɛ", "i": "iː", "k": "kʰ", "m": "m", "s": "ʃ", "t": "t", "x": "k s"}


def sentences(count):
    return [(f"The {line} runs.", f"La {line[::-1]} kuras.") for line in toys.lines(count)]


def words(count):
    rng = random.Random(0)
    return ["".join(rng.choices(list(SOUNDS), k=rng.randint(3, 8))) for _ in range(count)]


def pronunciations(count):
    return [(word, " ".join(map(SOUNDS.get, word))) for word in words(count)]


def chosen(corpus, limits):
    return announced(choose(corpus, limits), {})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in sentences(60)))
    return tmp_path


def printed(capsys, *flags):
    with pytest.raises(SystemExit):
        run([*FIT, *flags, "--print_config"])
    return yaml.safe_load(capsys.readouterr().out)


sizes = st.integers(0, 9).map(lambda power: 3 * 10**power)
corpora = st.builds(CorpusFacts, st.just(1000), sizes, is_word_list=st.booleans(), is_monotonic=st.booleans())


@given(corpora, st.integers(1, 10**6), st.sampled_from([1, 2.4, 400]))
def test_more_time_or_text_never_gives_a_smaller_network(corpus, seconds, speed):
    dim = chosen(corpus, Limits(speed, seconds))["model.network.dim"]
    assert chosen(corpus, Limits(speed, 10 * seconds))["model.network.dim"] >= dim
    assert chosen(corpus._replace(tokens=10 * corpus.tokens), Limits(speed, seconds))["model.network.dim"] >= dim


@given(
    corpora, st.sampled_from([Limits(1), Limits(1, 1), Limits(400, 10**5), Limits(2, batches=5), Limits(2, epochs=3)])
)
def test_every_choice_is_a_valid_setting_and_a_budget_is_chosen_only_if_there_is_none(corpus, limits):
    config = as_config(chosen(corpus, limits))
    lit_seq.ParallelDataModule(**build(config["data"]["init_args"]))
    config["model"]["init_args"]["network"]["init_args"] |= {"dim": 8, "feed_forward": 8}  # to be quick
    lit_seq.Translator(**build(config["model"]["init_args"]))
    assert ("trainer" in config) == (limits == Limits(1))


def test_a_faster_machine_or_a_larger_budget_of_any_kind_gets_a_larger_network():
    corpus = CorpusFacts(60_000, 1_100_000)
    small = [Limits(1, 600), Limits(1, batches=500), Limits(1, epochs=1)]
    large = [Limits(8, 600), Limits(1, batches=5000), Limits(1, epochs=10)]
    assert [chosen(corpus, limits)["model.network.dim"] for limits in small + large] == [128] * 3 + [192] * 3


def test_words_are_told_from_sentences_and_only_aligned_ones_are_spliced(tmp_path):
    def facts(pairs):
        return measure(lit_seq.ParallelDataModule(pairs))

    assert not facts(sentences(100)).is_word_list
    assert facts(toys.tables(tmp_path, sentences(100), pronunciations(2000))) == facts(sentences(100))
    assert not facts([(source, "yes") for source, _ in sentences(100)]).is_word_list
    assert facts([(" ".join(word), sounds) for word, sounds in pronunciations(100)]).is_word_list
    cyrillic = {code: code + 0x3CF for code in range(ord("a"), ord("z") + 1)}
    assert (
        facts([(one, other.translate(cyrillic)) for one, other in sentences(100)]).tokens
        == facts(sentences(100)).tokens
    )
    assert not facts([(f"我今天很想吃{n}。", f"I want {n} today.") for n in range(100)]).is_word_list
    spoken, backwards = facts(pronunciations(200)), facts([(word, word[::-1]) for word in words(200)])
    assert spoken.is_word_list and spoken.is_monotonic and list(spoken.spaced) == [False, True]
    assert backwards.is_word_list and not backwards.is_monotonic and list(backwards.spaced) == [False, False]


def test_the_run_records_plain_values_and_is_resumed_and_repeated_with_them(folder, monkeypatch, capsys):
    quick = ["--model.add_ons=[]", "--trainer.val_check_interval=100"]
    run([*FIT, *quick, "--out=run", "--trainer.max_steps=1"])
    said = capsys.readouterr().err
    assert "--monitor val_chrf" in said and "Advice      " in said
    first = yaml.safe_load((folder / "run/config.yaml").read_text())
    assert first["monitor"] == "val_chrf" and first["data"]["init_args"]["tokenizer"]["init_args"]["size"] == 2000

    monkeypatch.setattr("lit_seq.translation.auto_rule.choose", None)
    run(["fit", "--config=run/config.yaml", "--out=again"])
    assert (lit_seq.load("again").embeddings.target.weight == lit_seq.load("run").embeddings.target.weight).all()
    run([*FIT, *quick, "--out=run", "--trainer.max_steps=2", "--ckpt_path=last", "--trainer.callbacks+=GradientNorms"])
    resumed = yaml.safe_load((folder / "run/config.yaml").read_text())
    assert all(resumed[part] == first[part] for part in ("model", "data", "monitor"))
    assert "Advice      " in capsys.readouterr().err.partition("Next ")[2]
    with pytest.raises(lit_seq.UserError, match="--init_from brings its own"):
        run([*FIT, "--init_from=run", "--out=tuned"])


def test_a_flag_or_a_file_wins_and_leaves_the_other_choices(folder, capsys):
    usual = printed(capsys)
    assert usual["trainer"]["max_time"] == "1m" and usual["data"]["init_args"]["both_ways"]

    (folder / "own.yaml").write_text("model: {init_args: {network: {class_path: Transformer, init_args: {dim: 32}}}}")
    own = printed(capsys, "--config=own.yaml", "--data.tokenizer=Words", "--model.optimizer=SGD", "--monitor=val_loss")
    network, usual_network = (found["model"]["init_args"]["network"]["init_args"] for found in (own, usual))
    assert network == usual_network | {"dim": 32} and own["monitor"] == "val_loss"
    assert own["model"]["init_args"]["optimizer"] == lit_seq.SGD().describe()
    assert own["data"]["init_args"]["subword_dropout"] == 0 < usual["data"]["init_args"]["subword_dropout"]
    assert own["model"]["init_args"]["add_ons"][0]["init_args"]["no_repeat"] is None
    small_batches = printed(capsys, "--data.batch_tokens=20", "--trainer.max_steps=100")
    assert not small_batches["data"]["init_args"]["both_ways"]


class OwnSharing(lit_seq.NGramSharing):
    pass


@pytest.mark.parametrize("name", ["lit_seq.NGramSharing", f"{__name__}.OwnSharing"])
def test_an_appended_add_on_replaces_the_chosen_one_of_its_class_alone(folder, capsys, name):
    config = printed(capsys, f"--model.add_ons+={name}", "--model.add_ons.strength=0")
    tuning, sharing = config["model"]["init_args"]["add_ons"]
    assert tuning["class_path"] == "lit_seq.SearchTuning"
    assert sharing == {"class_path": name, "init_args": {"strength": 0}}


def test_the_printed_choices_are_flags_that_give_the_same_settings(folder, capsys):
    with pytest.raises(SystemExit):
        run([*FIT, "--print_config"])
    config, said = capsys.readouterr()
    flags = [word for line in said.splitlines() if line.lstrip().startswith("--") for word in shlex.split(line)]
    assert "--model.add_ons+" in flags and printed(capsys, *flags) == yaml.safe_load(config)


def test_python_gets_the_same_model_as_the_command(folder, capsys):
    config = printed(capsys, "--trainer.precision=32-true")
    model, data = lit_seq.auto(trainer := toys.trainer(), train="pairs.tsv")
    assert model.describe() == build(config["model"]).describe() and model.monitor == config["monitor"]
    assert data.settings() == lit_seq.ParallelDataModule(**config["data"]["init_args"]).settings()
    assert max_time_seconds(trainer) == 60


def test_a_stock_trainer_learns_a_word_list_and_given_settings_win():
    pairs = pronunciations(330)
    trainer = toys.trainer(max_steps=100, val_check_interval=100)
    network = toys.transformer(32, dropout=0.0)
    model, data = lit_seq.auto(trainer, {"network": network}, train=pairs[:300], batch_tokens=300)
    trainer.fit(model, data)
    assert model.network is network and data.batch_tokens == 300 and data.splice > 0
    sources, targets = zip(*pairs[300:], strict=True)
    assert sum(map(str.__eq__, model.translate(sources), targets)) >= 10
