import io
import json
import shutil
from pathlib import Path

import pytest
import torch

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from tests import toys
from tests.runs import harness


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, harness.fit(folder, harness.toy_language, max_steps=2)


def test_one_file_is_the_whole_model_from_a_path_or_a_stream(saved, tmp_path):
    folder, model = saved
    file = Path(shutil.copy(folder / "last.ckpt", tmp_path))
    state = torch.get_rng_state()
    for loaded in (lit_seq.load(file), lit_seq.LanguageModel.load_from_checkpoint(io.BytesIO(file.read_bytes()))):
        assert loaded.describe() == model.describe()
        assert loaded.score(["ant bee"]) == model.score(["ant bee"])
    assert torch.equal(torch.get_rng_state(), state)


def test_the_entries_are_those_that_are_documented(saved):
    """Released checkpoints hold these names. Renaming a class or a key here needs a new format number."""
    checkpoint = harness.read(saved[0] / "last.ckpt")
    assert checkpoint["lit_seq"].keys() == {
        "format",
        "version",
        "model",
        "optimization",
        "provenance",
        "varied",
        "schedule",
        "tokens_seen",
        "fine_tuning_lr",
        "add_ons",
        "states",
    }
    assert {name: set(state) for name, state in checkpoint["callbacks"].items()} == {
        "Budget": {"seconds"},
        "ExactResume": {"seed", "layout", "data", "epoch_length"},
        "RunFolder": {"monitor", "best", "config"},
    }
    vocabulary = json.loads(checkpoint["state_dict"]["_extra_state"].numpy().tobytes())
    assert vocabulary.keys() == {"tokenizers", "counts", "longest", "length_ratio", "running"}
    assert checkpoint["lit_seq"]["format"] == 2
    assert vocabulary["tokenizers"][0].keys() == {"class_path", "init_args", "state"}
    assert "train" in checkpoint["BPTTDataModule"]


def test_settings_can_be_replaced_unless_the_weights_would_not_fit(saved):
    load = lit_seq.LanguageModel.load_from_checkpoint
    assert load(saved[0], label_smoothing=0.25).label_smoothing == 0.25
    assert load(saved[0], network=lit_seq.LSTM(16, dropout=0.5, dropout_warmup=3)).network.dropout_warmup == 3
    with pytest.raises(UserError, match="dim was 16 and is now 8"):
        load(saved[0], network=lit_seq.LSTM(8))
    with pytest.raises(UserError, match="holds a LanguageModel, not a Translator"):
        lit_seq.Translator.load_from_checkpoint(saved[0])


class Remembering(lit_seq.LanguageModel):
    note = None

    def on_save_checkpoint(self, checkpoint):
        checkpoint["note"] = "kept"

    def on_load_checkpoint(self, checkpoint):
        super().on_load_checkpoint(checkpoint)
        self.note = checkpoint["note"]


def test_loading_calls_a_subclasss_hook_on_what_its_other_hook_has_saved(tmp_path):
    (trainer := toys.trainer(max_steps=1)).fit(model := Remembering(lit_seq.LSTM(8)), toys.text_data())
    trainer.save_checkpoint(tmp_path / "x.ckpt")
    assert Remembering.load_from_checkpoint(tmp_path / "x.ckpt").note == "kept"
    assert lit_seq.load(lit_seq.export(model, tmp_path / "shared", "checkpoint")).note is None


def _first_weights(checkpoint):
    return next(name for name, value in checkpoint["state_dict"].items() if value.is_floating_point())


DAMAGE = {
    "another program": lambda checkpoint: checkpoint.pop("lit_seq"),
    "Upgrade lit_seq": lambda checkpoint: checkpoint["lit_seq"].update(format=3),
    "lacks the model's description": lambda checkpoint: checkpoint["lit_seq"].pop("model"),
    "it lacks network": lambda checkpoint: checkpoint["state_dict"].pop(_first_weights(checkpoint)),
    "damaged, or does not fit": lambda checkpoint: checkpoint["state_dict"]["_extra_state"].zero_(),
    "not a lit_seq checkpoint": lambda checkpoint: checkpoint.update(object=Path()),  # only pickle would load it
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_foreign_or_incomplete_checkpoint_is_refused(saved, message, tmp_path):
    DAMAGE[message](checkpoint := harness.read(saved[0] / "last.ckpt"))
    torch.save(checkpoint, tmp_path / "best.ckpt")
    with pytest.raises(UserError, match=message):
        lit_seq.load(tmp_path)


class Same(lit_seq.Transformer):
    pass


@pytest.mark.parametrize("network", ["lit_seq.Transformer", f"{__name__}.Same"])
@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"encoder_layers": 20_000}, "far larger network"),
        ({"dim": 4096}, "far larger network"),
        ({"feed_forward": 10**12}, "far larger network"),
        ({"decoder_layers": 3}, "it lacks network"),
        ({"decoder_layers": 1}, "no place for network"),
    ],
)
def test_settings_that_the_weights_do_not_fill_are_refused_before_much_is_built(network, setting, cause, tmp_path):
    model = toys.translator(decoder_layers=2)
    model.set_vocabulary(toys.pair_data().vocabulary)
    checkpoint = harness.read(file := lit_seq.export(model, tmp_path / "model", "checkpoint") / "best.ckpt")
    checkpoint["lit_seq"]["model"]["init_args"]["network"]["init_args"] |= setting
    checkpoint["lit_seq"]["model"]["init_args"]["network"]["class_path"] = network
    torch.save(checkpoint, file)
    sizes = []
    (tmp_path / "pairs.tsv").write_text("ant\tANT\n")
    fine_tune = ["fit", f"--init_from={file}", f"--data.train={tmp_path / 'pairs.tsv'}", f"--out={tmp_path / 'run'}"]
    with torch.nn.modules.module.register_module_parameter_registration_hook(lambda *new: sizes.append(new[2].numel())):
        for use in (lit_seq.load, lambda _: run(fine_tune)):
            with pytest.raises(UserError, match=cause):
                use(file)
    assert len(sizes) < 2000 and sum(sizes) < 2**28


def test_a_file_cut_short_or_with_a_changed_weight_is_refused(saved, tmp_path):
    content = (saved[0] / "last.ckpt").read_bytes()
    weights = next(saved[1].parameters()).detach().numpy().tobytes()
    for damaged in (b"", content[:-100], content.replace(weights, weights[::-1])):
        (tmp_path / "best.ckpt").write_bytes(damaged)
        with pytest.raises(UserError, match="damaged"):
            lit_seq.load(tmp_path)


def test_a_folder_without_a_best_checkpoint_points_to_the_last(saved, tmp_path):
    shutil.copy(saved[0] / "last.ckpt", tmp_path)
    with pytest.raises(UserError, match=r"give .*last\.ckpt"):
        lit_seq.load(tmp_path)


def test_weights_alone_load_but_do_not_resume(tmp_path):
    (trainer := toys.trainer(max_steps=1)).fit(model := toys.language_model(), toys.text_data())
    trainer.save_checkpoint(tmp_path / "weights.ckpt", weights_only=True)
    harness.assert_same_weights(lit_seq.load(tmp_path / "weights.ckpt"), model)
    with pytest.raises(UserError, match="weights only"):
        toys.trainer(max_steps=2).fit(toys.language_model(), toys.text_data(), ckpt_path=tmp_path / "weights.ckpt")


@pytest.mark.parametrize("path", ["memory://runs/x.ckpt", "~/runs/x.ckpt"])
def test_a_checkpoint_may_be_at_a_url_or_under_the_home_folder(path, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (trainer := toys.trainer(max_steps=2)).fit(model := toys.language_model(), toys.text_data())
    trainer.save_checkpoint(path)
    harness.assert_same_weights(model, lit_seq.load(path))
    harness.assert_same_weights(model, lit_seq.load(lit_seq.average([path, path], f"{path}.mean")))
    run(["generate", path, "--greedy"])
    assert capsys.readouterr().out == model.generate(temperature=0) + "\n"
    (trainer := toys.trainer(max_steps=3)).fit(resumed := toys.language_model(), toys.text_data(), ckpt_path=path)
    assert resumed.tokens_seen == model.tokens_seen * 3 / 2
    assert [each.name for each in tmp_path.iterdir()] == ["home"] * path.startswith("~")


def test_a_url_that_cannot_serve_is_refused(copy_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for write in (
        lit_seq.RunFolder,
        lambda out: lit_seq.export(copy_model, out),
        lambda out: lit_seq.clean(toys.pairs(3), out=out),
        lambda out: run(["demo", "--out", out]),
    ):
        with pytest.raises(lit_seq.UserError, match="is a URL"):
            write("nowhere://bucket/run")
    assert not list(tmp_path.iterdir())
    with pytest.raises(lit_seq.UserError, match=r"cannot be opened.*nowhere"):
        lit_seq.load("nowhere://x.ckpt")
