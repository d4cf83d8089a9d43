import json
import tracemalloc

import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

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


def test_intervals_p_values_and_signatures_are_those_of_sacrebleus_bootstrap():
    near = [*POOR[:5], *REFERENCE[5:8], *GOOD[8:]]
    outputs, references = {"good": GOOD, "near": near, "poor": POOR}, [REFERENCE, REFERENCE[::-1]]
    ours = lit_seq.compare(outputs, references, samples=200)
    metrics = {"bleu": sacrebleu.BLEU(), "chrf": sacrebleu.CHRF()}
    signatures, table = PairedTest(list(outputs.items()), metrics, references, "bs", 200)()
    for key, (column, signature) in zip(metrics, signatures.items(), strict=True):
        assert ours.signatures[key] == str(signature)
        for row, theirs in zip(ours.systems.values(), table[column], strict=True):
            assert row[key] == pytest.approx((theirs.score, theirs.ci, theirs.p_value), abs=1e-4)
    assert 0.05 < ours.systems["near"]["bleu"].p_value < 1


def test_memory_does_not_grow_with_lines_times_samples():
    tracemalloc.start()
    lit_seq.compare({"good": GOOD * 5}, [REFERENCE * 5], samples=500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6  # the resampled counts alone are 11 MB


def test_a_blank_reference_is_absent():
    short = {"short": [" ".join(line.split()[:4]) for line in REFERENCE]}
    alone = lit_seq.compare(short, [REFERENCE], samples=20)
    assert alone.systems["short"]["bleu"].score < 60
    for references in ([REFERENCE, [" "] * 60], [[""] * 60, REFERENCE]):
        assert lit_seq.compare(short, references, samples=20) == alone


@pytest.mark.parametrize("lines", [1, 2, 5])
def test_a_few_lines_prove_nothing(lines):
    systems, _ = lit_seq.compare({"right": ["a b c d"] * lines, "empty": [""] * lines}, [["a b c d"] * lines])
    assert [row["bleu"].score for row in systems.values()] == pytest.approx([100, 0])
    assert systems["empty"]["bleu"].p_value > 0.05


@pytest.mark.parametrize(
    ("systems", "references", "options", "message"),
    [
        ({"good": GOOD}, REFERENCE, {}, r"pass \[lines\]"),
        ({"good": GOOD}, ["word " * 500], {}, r"pass \[lines\]"),
        ([GOOD], [REFERENCE], {}, "give each output a name"),
        ({"good": GOOD}, [[""] * 60], {}, "holds no text"),
        ({"good": GOOD}, [REFERENCE], {"samples": 10**9}, "at most 100,000"),
    ],
)
def test_mistakes_are_explained(systems, references, options, message):
    with pytest.raises(lit_seq.UserError, match=message):
        lit_seq.compare(systems, references, **options)
