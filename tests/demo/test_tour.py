import pytest

import lit_seq
from lit_seq.cli.main import run


def test_the_demo_trains_both_models_and_calls_its_text_generated(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("lit_seq.demo.tour._SPLITS", {"test": 4, "valid": 4, "train": 200})
    run(["demo", "--seconds", "2", "--out", str(tmp_path)])
    shown = capsys.readouterr().out
    assert "generated" in next(line for line in shown.splitlines() if line.startswith("BLEU"))
    assert "lit-seq fit --config translation/tiny" in shown
    assert isinstance(lit_seq.load(tmp_path / "translator"), lit_seq.Translator)
    assert isinstance(lit_seq.load(tmp_path / "language-model"), lit_seq.LanguageModel)
    with pytest.raises(lit_seq.UserError, match="not empty"):
        run(["demo", "--out", str(tmp_path)])
