"""What each release wrote still opens, gives what it gave, and resumes to where that release took it."""

import functools
import json
import math
import re
import tarfile
from pathlib import Path

import pytest
import torch

import lit_seq
from lit_seq.tasks.checkpoint import read_checkpoint
from tests.promises import record_0_2_0, record_release, release_runs
from tests.promises.record_release import LINES, progress

HERE = Path(__file__).parent
RUNS = [("0.1.0", name) for name in release_runs.RUNS] + [("0.2.0", name) for name in record_0_2_0.RUNS]
EXPORTS = [(name, form) for name, forms in record_0_2_0.EXPORTS.items() for form in forms]

# These draw dropout masks or use Muon, whose precision depends on the processor, so they end only near the record.
_INEXACT = {"self-pacing", "universal", "back-translation-confidence"}
# These get other batches than the releases gave them: by the competence curriculum's order, or by augmentation.
_REORDERED = {"relational", "both-ways", "extended-vocabulary"}
_BASES = {
    *("Adaptation", "AddOn", "Backbone", "Batching", "EncoderDecoder", "Head"),
    *("Optimizer", "Part", "Schedule", "SentenceEncoder", "Task", "TextDataModule", "Tokenizer"),
}
_NEVER_NAMED = {"Batch", "Ensemble", "Output", "RunError", "RunFolder", "Search", "Step", "UserError", "Vocabulary"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["lit-seq"])


def recorded(release, name):
    return json.loads((HERE / f"release-{release}" / f"{name}.json").read_text())


def unpack(release, name):
    """Put a fixture's files into the working folder, and return its record."""
    with tarfile.open(HERE / f"release-{release}" / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")
    return recorded(release, name)


def near(expected, tolerance):
    return expected | {"numbers": pytest.approx(expected["numbers"], abs=tolerance)}


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_a_stopped_run_gives_its_outputs_and_resumes_to_the_recorded_end(release, name, monkeypatch):
    outputs = record_release.outputs if release == "0.1.0" else functools.partial(record_0_2_0.outputs, name)
    expected = unpack(release, name)
    stopped, finished = expected["stopped"], expected["finished"]
    assert outputs("run") == near(expected["best"], 1e-4)
    assert outputs("run/last.ckpt") | progress() == near(stopped, 1e-4)

    saved, start_training = read_checkpoint("run/last.ckpt"), lit_seq.Task.start_training

    def compare_with_saved(task):
        assert task.global_step == saved["global_step"] and task.schedule.state_dict() == saved["lit_seq"]["schedule"]
        optimizer = task.trainer.optimizers[0].state_dict()["state"]
        torch.testing.assert_close(optimizer, saved["optimizer_states"][0]["state"], atol=0, rtol=0)
        assert all(weight.equal(saved["state_dict"][key]) for key, weight in task.named_parameters())
        start_training(task)

    if name in _REORDERED:
        monkeypatch.setattr(lit_seq.Task, "start_training", compare_with_saved)
    record_release.resume()
    found = outputs("run/last.ckpt") | progress()
    assert (found["step"], found["validated"]) == (finished["step"], finished["validated"])
    if name in _REORDERED:
        return
    assert math.dist(found["numbers"], finished["numbers"]) < math.dist(stopped["numbers"], finished["numbers"]) / 3
    if name not in _INEXACT:
        assert found == near(finished, 2e-3)


def test_the_adaptations_of_a_checkpoint_give_their_losses():
    expected = unpack("0.1.0", "lstm")["adapted"]
    assert record_release.adapted_losses("run/last.ckpt") == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("beam", [1, 5])
def test_an_export_to_ctranslate2_gives_its_translations(beam):
    expected = unpack("0.1.0", "ctranslate2")[f"beam {beam}"]
    assert lit_seq.load("exported").translate(LINES, beam=beam) == expected


@pytest.mark.parametrize(("name", "form"), EXPORTS)
def test_an_export_of_any_form_gives_its_outputs(name, form):
    expected = unpack("0.2.0", name)["exports"][form]
    assert record_0_2_0.export_outputs(name, form) == near(expected, 1e-3)


def test_every_class_of_a_release_that_a_run_can_name_is_in_some_run():
    named = set()
    for release, name in RUNS:
        with tarfile.open(HERE / f"release-{release}" / f"{name}.tar.xz") as archive:
            config = archive.extractfile("run/config.yaml").read().decode()
        named.update(re.findall(r"class_path: lit_seq\.(?:\w+\.)*(\w+)", config))
    classes = {*recorded("0.1.0", "classes"), *recorded("0.2.0", "classes")}
    assert named == classes - _BASES - _NEVER_NAMED
