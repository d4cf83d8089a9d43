"""What release 0.1.0 wrote still opens, gives what it gave, and resumes to where that release took it."""

import json
import math
import re
import tarfile

import pytest

import lit_seq
from tests.promises import record_release, release_runs
from tests.promises.record_release import FOLDER, LINES, outputs, progress

# These draw dropout masks or use Muon, whose precision depends on the processor, so they end only near the record.
_INEXACT = {"self-pacing", "universal"}
_BASES = {
    *("Adaptation", "AddOn", "Backbone", "Batching", "EncoderDecoder", "Head"),
    *("Optimizer", "Part", "Schedule", "SentenceEncoder", "Tokenizer"),
}
_NEVER_NAMED = {"Ensemble", "Output", "RunError", "RunFolder", "Search", "Step", "UserError"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["lit-seq"])


def recorded(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def unpack(name):
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")


def near(expected, tolerance):
    return expected | {"numbers": pytest.approx(expected["numbers"], abs=tolerance)}


@pytest.mark.parametrize("name", release_runs.RUNS)
def test_a_stopped_run_gives_its_outputs_and_resumes_to_the_recorded_end(name):
    unpack(name)
    expected = recorded(name)
    stopped, finished = expected["stopped"], expected["finished"]
    assert outputs("run") == near(expected["best"], 1e-4)
    assert outputs("run/last.ckpt") | progress() == near(stopped, 1e-4)

    record_release.resume()
    found = outputs("run/last.ckpt") | progress()
    assert math.dist(found["numbers"], finished["numbers"]) < math.dist(stopped["numbers"], finished["numbers"]) / 3
    assert (found["step"], found["validated"]) == (finished["step"], finished["validated"])
    if name not in _INEXACT:
        assert found == near(finished, 2e-3)


def test_the_adaptations_of_a_checkpoint_give_their_losses():
    unpack("lstm")
    assert record_release.adapted_losses("run/last.ckpt") == pytest.approx(recorded("lstm")["adapted"], abs=1e-3)


@pytest.mark.parametrize("beam", [1, 5])
def test_an_export_to_ctranslate2_gives_its_translations(beam):
    unpack("ctranslate2")
    assert lit_seq.load("exported").translate(LINES, beam=beam) == recorded("ctranslate2")[f"beam {beam}"]


def test_every_class_of_the_release_that_a_run_can_name_is_in_some_run():
    named = set()
    for name in release_runs.RUNS:
        with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
            config = archive.extractfile("run/config.yaml").read().decode()
        named.update(re.findall(r"class_path: lit_seq\.(?:\w+\.)*(\w+)", config))
    assert named == set(recorded("classes")) - _BASES - _NEVER_NAMED
