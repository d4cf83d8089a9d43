"""What the releases wrote comes out in the present format. `tests/promises/` uses the models that come out."""

import copy
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch
import yaml

import lit_seq
from lit_seq.cli.main import run
from lit_seq.migrate import migrate_checkpoint, migrate_config, migrate_vocabulary
from lit_seq.tasks.checkpoint import FORMAT, read_checkpoint, stored_vocabulary
from tests import toys
from tests.translation.text.test_corpus_stats import CORPORA

PROMISES = Path(__file__).parent / "promises"


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def unpack(release, name):
        with tarfile.open(PROMISES / f"release-{release}" / f"{name}.tar.xz") as archive:
            archive.extractall(filter="data")

    return unpack


def test_the_first_releases_checkpoint_gets_every_entry_and_what_its_run_knew(unpack):
    unpack("0.1.0", "translator")
    checkpoint = read_checkpoint("run")
    section = checkpoint["lit_seq"]
    assert section["format"] == FORMAT
    assert section.keys() >= {"optimization", "varied", "fine_tuning_lr", "add_ons"}
    step, score = checkpoint["callbacks"]["RunFolder"]["best"][0]
    assert (section["provenance"]["scored_at"], *section["provenance"]["scores"].values()) == (step, score)
    vocabulary = stored_vocabulary(checkpoint)
    assert vocabulary.languages == {"en": {"sources": ["de"]}} and vocabulary.habits
    assert torch.equal(checkpoint["current_model_state"]["_extra_state"], checkpoint["state_dict"]["_extra_state"])

    again = copy.deepcopy(checkpoint)
    migrate_checkpoint(again)
    assert again["lit_seq"] == section


def test_an_old_state_dict_loads_without_its_checkpoint():
    checkpoint = torch.load(PROMISES / "format-1/translator/best.ckpt", weights_only=True)
    old = json.loads(checkpoint["state_dict"]["_extra_state"].numpy().tobytes())
    model = lit_seq.Translator(**checkpoint["lit_seq"]["model"]["init_args"])
    model.load_state_dict(checkpoint["state_dict"])
    assert model.vocabulary.length_ratio == old["stretch"]


@pytest.mark.parametrize("name", ["columns", "factors"])
def test_a_run_on_several_columns_no_longer_asks_for_the_augmentation_that_it_ignored(name, unpack, capsys):
    unpack("0.2.0", name)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["data"]["init_args"]["augment"] > 0
    for source in ("--config=run/config.yaml", "--ckpt_path=run"):
        with pytest.raises(SystemExit, match="0"):
            run(["fit", source, "--print_config"])
        assert yaml.safe_load(capsys.readouterr().out)["data"]["init_args"]["augment"] == 0


@pytest.mark.parametrize(("saved", "samples"), [({}, None), ({"samples": 600}, 600)])
def test_a_releases_config_keeps_its_full_softmax(saved, samples):
    head = {"class_path": "lit_seq.Softmax", "init_args": saved}
    config = {"save_every": 60, "model": {"class_path": "lit_seq.Translator", "init_args": {"head": head}}}
    assert migrate_config(config)["model"]["init_args"]["head"]["init_args"] == {"samples": samples}


def test_a_setting_that_a_release_lacked_counts_as_a_change(tmp_path):
    (text := tmp_path / "text").write_text("\n".join(toys.lines(100)))
    start = [f"--init_from={PROMISES / 'format-1/language-model'}", f"--data.train={text}", f"--out={tmp_path / 'run'}"]
    with pytest.raises(lit_seq.UserError, match="feed_forward was None and is now 8"):
        run(["fit", *start, "--model.network.feed_forward=8"])


def test_a_config_for_one_column_or_that_a_person_wrote_is_left_alone():
    for source, others in ((["de"], {"save_every": 60}), (["de", "tags"], {})):
        config = {"data": {"init_args": {"source": source, "augment": 0.15}}} | others
        assert migrate_config(copy.deepcopy(config)) == config


@pytest.mark.parametrize("name", CORPORA)
def test_what_a_model_was_trained_to_change_is_inferred_from_its_token_counts(name):
    pairs, expected = CORPORA[name]
    data = toys.pair_data(train=pairs, tokenizer=lit_seq.SentencePiece(330), batch_tokens=200)
    facts = json.loads(data.vocabulary.to_json())
    old = {key: facts[key] for key in ("tokenizers", "counts", "longest", "running")} | {"stretch": 1.0}
    habits = json.loads(migrate_vocabulary(json.dumps(old).encode()))["habits"]
    assert {key for key in ("follows_case", "capitalizes", "several_sentences") if habits.get(key)} == expected - {
        "stop"
    }
    assert habits.get("follows_ending", False) == ("stop" in expected)
    assert not expected or habits["stop"] == (" ." if name == "tokenised" else ".")


def test_migrating_needs_no_torch():
    program = "import sys, lit_seq.migrate; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_deleted_settings_are_dropped_from_a_checkpoint_and_from_a_runs_config(tmp_path):
    model = lit_seq.SelfPacedTranslator(
        toys.transformer(), optimizer=lit_seq.AdaDelta(), add_ons=[lit_seq.SearchTuning()]
    )
    (trainer := toys.trainer(max_steps=1, limit_val_batches=0)).fit(model, toys.pair_data())
    trainer.save_checkpoint(file := tmp_path / "model.ckpt")
    checkpoint = torch.load(file, weights_only=True)
    old = checkpoint["lit_seq"]["model"]
    current = copy.deepcopy(old)
    old["init_args"]["optimizer"]["init_args"]["rho"] = 0.5
    old["init_args"]["pacing"]["init_args"] |= {"review_share": 0.2, "drop_copies": True}
    old["init_args"]["add_ons"][0]["init_args"]["mbr_below"] = 9.0
    torch.save(checkpoint, file)

    assert lit_seq.load(file).translate(toys.lines(2)) == model.translate(toys.lines(2))
    assert migrate_config({"save_every": 60, "model": old})["model"] == current
