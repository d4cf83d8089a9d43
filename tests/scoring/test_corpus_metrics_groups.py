import json
import math
import re

import pytest

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from lit_seq.scoring.corpus_metrics import spreads, welch
from tests import toys


def test_welch_gives_the_tail_of_students_distribution():
    t = 3 / math.sqrt(2)  # with two degrees of freedom, the tail has a closed form
    assert welch([0, 2], [3, 5]) == welch([3, 5], [0, 2]) == pytest.approx(1 - t / math.sqrt(2 + t**2))
    assert welch([0, 2], [4, 4, 4]) == pytest.approx(1 - 2 * math.atan(3) / math.pi)  # and with one
    assert (welch([1, 1], [1, 1]), welch([1, 1], [2, 2]), welch([0, 2], [1, 1])) == (1, 0, pytest.approx(1))


def test_a_group_of_one_has_no_spread_and_no_test():
    assert spreads([[1, 2, 3], [5]]) == [([1, 2, 3], 2, 1, None), ([5], 5, None, None)]


def test_compare_sums_up_the_scores_that_each_file_has_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lines = toys.lines(40, longest=9)
    for kept in (5, 8, 11, 30, 33, 36, 40):
        (tmp_path / str(kept)).write_text("\n".join(lines[:kept] + toys.lines(40 - kept, seed=kept)))
    command = ["compare", "-r", "40", "--group", "poor", "5", "8", "11", "--group", "good", "30", "33", "36"]
    run([*command, "--format=jsonl"])
    poor, good = map(json.loads, capsys.readouterr().out.splitlines())
    alone = lit_seq.compare({name: name for name in ("30", "33", "36")}, ["40"], samples=1).systems
    assert good["bleu"]["scores"] == [each["bleu"].score for each in alone.values()]
    assert poor["bleu"]["p_value"] is None and good["bleu"]["p_value"] < 0.01
    run(command)
    assert f"good    {good['bleu']['mean']:.2f} ± {good['bleu']['deviation']:.2f}  p 0.00" in capsys.readouterr().out


def test_report_compares_the_best_scores_of_groups(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for bleu in (10, 12, 13, 15):
        (tmp_path / str(bleu)).mkdir()
        (tmp_path / f"{bleu}/metrics.csv").write_text(f"step,seconds,val_bleu\n1,1,{bleu}\n2,2,1\n")
    run(["report", "--group", "<a>", "10", "12", "--group", "b", "13", "15"])
    page = capsys.readouterr().out
    assert re.search(
        rf"<td>11 ± 1.4</td>\s*<td><strong>14</strong> ± 1.4 <small>p {welch([10, 12], [13, 15]):.3f}", page
    )
    assert "&lt;a&gt;" in page and "<a>" not in page


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "either singly or"),
        (["x", "--group", "a", "y"], "either singly or"),
        (["--group", "a"], "name first"),
        (["--group", __file__, "y"], "name first"),
        (["--group", "p1.en", "y"], "name first"),
        (["--group", "a", "x", "x"], "member twice"),
        (["--group", "a", "x", "--group", "a", "y"], "same name"),
    ],
)
def test_mistaken_groups_are_refused(flags, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p1.en").touch()
    with pytest.raises(UserError, match=cause):
        run(["report", *flags])
