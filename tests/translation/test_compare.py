import json

import pytest
import sacrebleu

import lit_seq
from lit_seq.cli.main import run
from tests import toys

REFERENCE = toys.lines(60, longest=12)
GOOD, POOR = ([line.replace(word, "yak") for line in lines] for word, lines in (("ant", REFERENCE), ("e", REFERENCE)))


def test_scores_are_sacrebleus_and_only_a_real_difference_is_significant():
    systems, signatures = lit_seq.compare({"good": GOOD, "poor": POOR, "same": [*GOOD, ""]}, [REFERENCE], samples=200)
    assert systems["poor"]["bleu"].score == pytest.approx(sacrebleu.corpus_bleu(POOR, [REFERENCE]).score)
    assert systems["good"]["chrf"].score == pytest.approx(sacrebleu.corpus_chrf(GOOD, [REFERENCE]).score)
    assert [row["bleu"].p_value for row in systems.values()] == [None, pytest.approx(0, abs=0.01), 1]
    assert "bs:200" in signatures["bleu"]


def test_the_command_gives_a_table_or_objects_and_refuses_a_short_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, lines in {"ref": REFERENCE, "good": GOOD, "poor": POOR, "short": GOOD[1:]}.items():
        (tmp_path / name).write_text("\n".join(lines))
    run(["compare", "good", "poor", "--reference", "ref", "--samples", "50"])
    assert [line.count("*") for line in capsys.readouterr().out.splitlines()[:3]] == [0, 0, 2]
    run(["compare", "ref", "-r", "ref", "--samples", "50", "--format", "jsonl"])
    assert json.loads(capsys.readouterr().out)["chrf"]["score"] == 100
    with pytest.raises(lit_seq.UserError, match="short has 59 lines"):
        run(["compare", "good", "short", "-r", "ref"])
