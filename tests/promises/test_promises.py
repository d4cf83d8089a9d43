"""The runs in `format-1/` give the outputs that were recorded with them, and can be resumed."""

import json
import shutil
from pathlib import Path

import pytest

import lit_seq
from tests import toys
from tests.runs import harness

FOLDER = Path(__file__).parent / "format-1"
LINES = ["ant bee", "cat zebra dog"]


def outputs(model):
    """What a model makes of `LINES`: numbers, and text."""
    if isinstance(model, lit_seq.SentenceEmbedder):
        return {"numbers": model.embed(LINES).ravel().tolist(), "text": []}
    if isinstance(model, lit_seq.LanguageModel):
        scores = model.score(LINES)
        text = [model.generate("ant", 5, temperature=0)]
    else:
        scores = model.score(LINES, [line.upper() for line in LINES])
        text = model.translate(LINES)
    return {"numbers": [log_prob for score in scores for log_prob in score["token_log_probs"]], "text": text}


@pytest.mark.parametrize("name", ["embedder", "language-model", "self-paced", "translator"])
def test_a_released_run_gives_its_outputs_and_goes_on(name, tmp_path, monkeypatch):
    monkeypatch.setattr("lit_seq.decoding.beam.PATIENCE", 100)  # the release searched until no hypothesis could win
    run = FOLDER / name
    expected = json.loads((run / "expected.json").read_text())
    found = outputs(lit_seq.load(run))
    assert found == {"numbers": pytest.approx(expected["numbers"], abs=1e-4), "text": expected["text"]}
    folder = lit_seq.RunFolder(shutil.copytree(run, tmp_path / "run"))
    data = toys.text_data() if name == "language-model" else toys.pair_data()
    toys.trainer(max_steps=31, callbacks=[folder]).fit(lit_seq.load(run), data, ckpt_path=folder.last)
    assert harness.validated_steps(folder.folder) == [30, 31]
    assert "val_loss" in lit_seq.report(folder.folder)
