import pytest
import torch
import yaml

import lit_seq
from lit_seq.cli.main import run
from lit_seq.training import trainer_settings
from lit_seq.training.trainer_settings import saved_precision
from tests import toys
from tests.runs import harness


@pytest.fixture
def has_bfloat16(monkeypatch):
    return lambda has: monkeypatch.setattr(trainer_settings, "has_fast_bfloat16", lambda device: has)


def fit(tmp_path, steps, *flags):
    """Return the precision that the run used, which must be the one that it records."""
    (text := tmp_path / "text").write_text("\n".join(toys.lines(100)))
    small = ["--model.network.dim=8", f"--data.train={text}", "--data.batch_size=4", "--trainer.accelerator=cpu"]
    place = [f"--out={tmp_path / 'run'}", "--ckpt_path=last", f"--trainer.max_steps={steps}"]
    run(["fit", "--config=lm/tiny", *small, *place, *flags])
    used = saved_precision(harness.read(tmp_path / "run/last.ckpt"))
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["trainer"]["precision"] == used
    return used


@pytest.mark.parametrize(("has", "chosen"), [(True, "bf16-mixed"), (False, "32-true")])
def test_fit_takes_the_fastest_and_keeps_it_on_other_hardware(tmp_path, has_bfloat16, has, chosen):
    has_bfloat16(has)
    assert fit(tmp_path, 1) == chosen
    has_bfloat16(not has)
    assert fit(tmp_path, 2) == chosen


def test_an_explicit_precision_is_obeyed(tmp_path, has_bfloat16):
    has_bfloat16(True)
    assert fit(tmp_path, 1, "--trainer.precision=32-true") == "32-true"


def test_a_stock_trainer_is_told_of_a_faster_one(has_bfloat16, caplog):
    has_bfloat16(True)
    toys.trainer(max_steps=1).fit(toys.language_model(), toys.text_data())
    assert "precision 32-true; bf16-mixed would be faster here" in caplog.text


def test_an_embedder_and_a_new_kind_of_network_stay_in_full_precision_and_a_subclass_does_not(has_bfloat16):
    class Same(lit_seq.LSTM):
        pass

    class Own(lit_seq.Backbone):
        def forward(self, x, state):
            return lit_seq.Output(x)

    has_bfloat16(True)
    for task in (lit_seq.SentenceEmbedder(), lit_seq.LanguageModel(Own())):
        assert trainer_settings.fastest_precision(task, torch.device("cpu")) == "32-true"
    assert trainer_settings.fastest_precision(lit_seq.LanguageModel(Same(8)), torch.device("cpu")) == "bf16-mixed"
