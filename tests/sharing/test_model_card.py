import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

import lit_seq
from lit_seq.cli.main import run
from tests import toys
from tests.runs import harness

RELEASED = Path(__file__).parents[1] / "promises" / "format-1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    (folder / "words").write_text("\n".join([*toys.WORDS, *map(str.upper, toys.WORDS)]))
    (folder / "vectors").write_text(f"ant{' 0.5' * 16}\n")
    (folder / "pairs.tsv").write_text("de\t<b>en|\n" + "".join(f"{a}\t{b}\n" for a, b in toys.pairs(50)))
    model = lit_seq.Translator(toys.transformer(), embeddings=lit_seq.Embeddings(vectors=folder / "vectors"))
    data = lit_seq.ParallelDataModule(
        folder / "pairs.tsv",
        toys.pairs(7, 1),
        source="de",
        target="<b>en|",
        tokenizer=lit_seq.Words(file=folder / "words"),
    )
    toys.trainer(max_steps=3, val_check_interval=3, callbacks=[lit_seq.RunFolder(folder / "run")]).fit(model, data)
    return folder / "run"


@pytest.mark.parametrize("form", ["checkpoint", "ctranslate2", "tokenizers"])
def test_every_export_has_the_card_that_info_prints_and_none_of_the_trainers_paths(trained, form, tmp_path, capsys):
    run(["export", str(trained), "--to", form, "--out", str(out := tmp_path / "out")])
    run(["info", str(out)])
    card = capsys.readouterr().out
    assert card == (out / "README.md").read_text()
    (out / "README.md").write_text(card + "Licence: CC0\n")
    assert lit_seq.info(out).endswith("CC0\n")
    assert card.partition("## Use")[0] == lit_seq.info(trained).partition("## Use")[0]
    assert r"German (de) → \<b\>en\|" in card and "50 pairs" in card and "7 pairs" in card
    assert f"| chrf | {float(harness.rows(trained)[-1]['val_chrf']):.4g} | nrefs:1\\|case:mixed\\|eff:yes" in card
    contents = [file.read_bytes() for file in out.iterdir()]
    if form == "checkpoint":
        contents += map((archive := zipfile.ZipFile(out / "best.ckpt")).read, archive.namelist())
    assert b"private" in (trained / "best.ckpt").read_bytes() and not any(b"private" in each for each in contents)


def test_a_shared_checkpoint_is_the_same_model_without_the_run(trained, tmp_path):
    model = lit_seq.load(trained)
    shared = lit_seq.load(out := lit_seq.export(model, tmp_path / "out", "checkpoint"))
    assert (
        shared.search(["ant bee"]) == model.search(["ant bee"])
        and shared.vocabulary.fingerprint == model.vocabulary.fingerprint
    )
    assert "optimizer_states" not in torch.load(out / "best.ckpt", weights_only=True)
    toys.trainer(max_steps=1, limit_val_batches=0).fit(
        shared, lit_seq.ParallelDataModule(toys.pairs(20), toys.pairs(7, 1))
    )
    assert "| Fine-tuned on | 20 pairs" in lit_seq.info(shared) and "None is recorded" in lit_seq.info(shared)


@pytest.mark.parametrize(
    ("name", "words"), [("translator", "| bleu |"), ("language-model", "| perplexity |"), ("embedder", "60 pairs")]
)
def test_a_released_checkpoint_has_a_card_and_can_be_shared(name, words, tmp_path):
    out = lit_seq.export(lit_seq.load(RELEASED / name), tmp_path / "out", "checkpoint")
    assert words in lit_seq.info(out) == (out / "README.md").read_text()


def test_users_text_stays_text_in_the_card(trained):
    model = lit_seq.load(trained)
    text = "{{ 7*7 }}\n# [a](b) | <i>_x_"
    model.provenance |= {"scores": {text: 1.0}, "signatures": {"": text}}
    escaped = r"{{ 7\*7 }} # \[a\](b) \| \<i\>\_x\_"
    assert f"| {escaped} | 1 | {escaped} |\n" in lit_seq.info(model)


def test_a_shared_embedder_keeps_only_the_names_of_its_similarity_files(tmp_path):
    model = lit_seq.SentenceEmbedder(valid_similarity="/private/a.tsv", test_similarity=["/private/b.tsv"])
    model.set_vocabulary(toys.pair_data().vocabulary)
    settings = lit_seq.load(lit_seq.export(model, tmp_path / "out", "checkpoint")).describe()["init_args"]
    assert (settings["valid_similarity"], settings["test_similarity"]) == ("a.tsv", ["b.tsv"])


def test_an_export_translates_without_importing_torch(copy_model, tmp_path):
    out = lit_seq.export(copy_model, tmp_path / "out")
    program = (
        "import sys; from lit_seq.cli.main import main; main(); assert not {'torch', 'lightning'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", program, "translate", out, "--confidence"]
    done = subprocess.run(command, input="ant <b>bee</b>\n", capture_output=True, text=True, check=True)
    confidence, text = done.stdout.split("\t")
    assert text == "ANT <b>BEE</b>\n" and 0.5 < float(confidence) < 1
