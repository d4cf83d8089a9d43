"""The model's confidence finds spoiled pairs, leaves good ones in use, and keeps a run exact."""

import csv
import random

import numpy as np
import pytest
import torch
from lightning import Callback

import lit_seq
from lit_seq.add_ons import confidence_pacing
from lit_seq.add_ons.confidence_pacing import FaultModel
from lit_seq.cli.main import run as run_command
from tests import toys
from tests.runs import harness

COUNT = 800
FAULTS = confidence_pacing.FAULTS[:4]
KINDS = np.array([FAULTS[row % 10] if row % 10 < len(FAULTS) else "" for row in range(COUNT)])


def sentences(count, seed):
    """Lines whose words rise, so that their order matters, with a final stop."""
    rng = random.Random(seed)
    return [" ".join(f"w{word}" for word in sorted(rng.sample(range(30), rng.randint(6, 9)))) for _ in range(count)]


def pairs(spoiled=True):
    rng = random.Random(0)
    sources = [f"{line} ende".replace("w", "wort") for line in sentences(COUNT, 1)]
    targets = [f"{line} ." for line in sentences(COUNT, 1)]
    for row, kind in enumerate(KINDS if spoiled else ()):
        words = targets[row].split()
        targets[row] = {
            "copied": sources[row],
            "misaligned": targets[row + 5 - 10 * (row + 5 >= COUNT)] if kind == "misaligned" else "",
            "cut short": " ".join(words[: len(words) // 2]),
            "garbled": " ".join(rng.sample(words, len(words))),
            "": targets[row],
        }[kind]
    return list(zip(sources, targets, strict=True))


def data(train=None, **settings):
    return toys.pair_data(train=train or pairs(), valid=pairs(False)[:2], batch_tokens=300, **settings)


class Rows(Callback):
    def __init__(self):
        self.drawn = []

    def on_train_batch_start(self, trainer, task, batch, _):
        self.drawn.append(batch.rows)


def fit(model, data, steps, *callbacks):
    settings = {
        "limit_val_batches": 0,
        "enable_checkpointing": any(isinstance(one, lit_seq.RunFolder) for one in callbacks),
    }
    toys.trainer(max_steps=steps, callbacks=list(callbacks), **settings).fit(model, data)
    return model.add_ons[0]


def translator(dim=32):
    torch.manual_seed(0)
    return lit_seq.SelfPacedTranslator(toys.transformer(dim), pacing=lit_seq.ConfidencePacing())


def auroc(good, bad):
    return (good[:, None] > bad).mean()


@pytest.fixture
def small_reviews(monkeypatch):
    for name, value in {"_FIRST_REVIEW": 2, "_SAMPLED": 40, "_NEGATIVES_PER_FAULT": 9}.items():
        monkeypatch.setattr(confidence_pacing, name, value)


@pytest.fixture(scope="module")
def run(_private_cache, tmp_path_factory):
    """A run on a table with a header, in which one target would be a spreadsheet's formula."""
    folder = tmp_path_factory.mktemp("paced")
    rows = [("source", "target"), *pairs()]
    rows[2] = (rows[2][0], "=SUM(A1) w3")
    (folder / "train.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(confidence_pacing, "_MAX_SIMILARITY", 1)  # the toy languages are much alike
        fit(translator(), data(folder / "train.tsv"), 150, drawn := Rows(), lit_seq.RunFolder(folder / "run"))
    with (folder / "run" / "pairs.tsv").open(newline="") as file:
        return folder / "run", list(csv.DictReader(file, delimiter="\t")), drawn.drawn


def test_the_table_ranks_each_kind_of_spoiled_pair_below_the_good_ones_and_names_it(run):
    _, table, _ = run
    assert sorted(int(row["line"]) for row in table) == list(range(2, COUNT + 2))
    confidence = np.array([float(row["confidence"]) for row in table])
    kinds = KINDS[[int(row["line"]) - 2 for row in table]]
    assert (np.diff(confidence) >= 0).all()
    for kind in FAULTS:
        assert auroc(confidence[kinds == ""], confidence[kinds == kind]) > 0.9
        assert np.mean([row["fault"] == kind for row in np.array(table)[kinds == kind]]) > 0.5
    assert next(row["target"] for row in table if row["line"] == "3") == "'=SUM(A1) w3"


def test_spoiled_pairs_cost_few_steps_and_copies_none(run):
    _, table, drawn = run
    assert "copied" not in KINDS[np.concatenate(drawn)]
    assert (KINDS[np.concatenate(drawn[-25:])] == "").mean() > 0.92
    assert np.mean([float(row["weight"]) for row in table if not KINDS[int(row["line"]) - 2]]) > 0.92


def test_the_report_draws_the_pairs_and_the_share_in_use(run):
    page = lit_seq.report(run[0])
    assert page.count('r="1.8"') == COUNT and "share of pairs trusted" in page


def test_a_clean_corpus_stays_in_use():
    assert fit(translator(), data(pairs(False)), 80).run_state()["trusted"] > 0.97


def test_a_good_pair_that_was_left_out_comes_back(monkeypatch):
    doubted = np.flatnonzero(KINDS == "")[:40]
    count = lit_seq.ConfidencePacing._count

    def prejudiced(self, rows, faults, weight):
        if weight == confidence_pacing._PRIOR_WEIGHT:
            faults[np.isin(rows, doubted)] = [0, 1, 0, 0, 0]
        count(self, rows, faults, weight)

    monkeypatch.setattr(lit_seq.ConfidencePacing, "_count", prejudiced)
    monkeypatch.setattr(confidence_pacing, "_MAX_SIMILARITY", 1)
    fit(translator(), data(), 150, rows := Rows())
    assert not np.isin(doubted, np.concatenate(rows.drawn[:25])).any()
    assert np.isin(doubted, np.concatenate(rows.drawn[-50:])).mean() > 0.8


@pytest.mark.parametrize("share", [0, 0.1, 0.4])
def test_the_fault_model_finds_the_share_of_bad_examples_by_itself(share):
    rng = np.random.default_rng(0)
    is_bad = np.arange(1000) < 1000 * share
    sample = rng.normal(size=(1000, 3)) - 4 * np.outer(is_bad, [0, 1, 0])
    spoiled = {"garbled": rng.normal(size=(75, 3)) - [0, 4, 0], "cut short": rng.normal(size=(75, 3)) - [0, 0, 4]}
    faults = FaultModel(sample, spoiled)(sample)
    assert faults.mean(0) == pytest.approx([0, 0, 0, share, 0], abs=0.07)
    assert ((faults.sum(1) > 0.5) == is_bad).mean() > 0.93


def test_scores_that_tell_nothing_leave_out_next_to_nothing():
    rng = np.random.default_rng(0)
    sample = rng.normal(size=(400, 4))
    faults = FaultModel(sample, {fault: rng.normal(size=(75, 4)) for fault in FAULTS[1:]})(sample)
    assert (faults.sum(1) > 0.5).mean() < 0.02


@pytest.mark.parametrize(
    ("other_target", "is_dropped"), [("Ein ganz anderer Text", True), ("She go to the school", False)]
)
def test_copies_are_a_fault_unless_all_pairs_are_much_alike(other_target, is_dropped):
    train = [
        ("She goes to school.", "she goes to school"),
        ("Paris", "Paris"),
        *[("She goes to school", other_target)] * 4,
    ]
    pacing = fit(translator(8), data(train), 1)
    assert pacing.confidence.tolist() == [not is_dropped, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("settings", [{}, {"target_tokenizer": lit_seq.Words()}])
def test_targets_in_a_third_language_wait_but_not_those_in_capitals(settings):
    train = pairs(False)
    train[:40] = [(source, target.replace("w", "mot")) for source, target in train[:40]]
    train[40:80] = [(source, target.upper()) for source, target in train[40:80]]
    weights = fit(translator(8), data(train, **settings), 1).run_state()["weights"]
    assert weights[:40].sum() == 0 and weights[40:].mean() > 0.99


def test_a_language_model_leaves_out_garbled_lines():
    torch.manual_seed(0)
    lines = [target for (_, target), kind in zip(pairs(), KINDS, strict=True) if kind in ("", "garbled")]
    model = lit_seq.LanguageModel(lit_seq.LSTM(32, layers=1), add_ons=[lit_seq.ConfidencePacing()])
    pacing = fit(model, lit_seq.LinesDataModule(lines, lines[:2], batch_tokens=300), 80)
    is_good = KINDS[np.isin(KINDS, ("", "garbled"))] == ""
    assert auroc(pacing.confidence[is_good], pacing.confidence[~is_good]) > 0.9


def test_back_translated_lines_are_weighed_and_a_pair_has_one_verdict_for_both_directions(small_reviews):
    pacing = fit(translator(8), data(pairs()[:100], monolingual=sentences(100, 2)), 12)
    weights = pacing.run_state()["weights"].numpy()
    assert set(weights[:100]) == {0, 1} and weights[100:].min() >= 0.1
    assert weights[100:] == pytest.approx(pacing.confidence[100:].clip(min=0.1)) and len(set(weights[100:])) > 10


def test_it_resumes_exactly_on_two_ranks(tmp_path, small_reviews):
    def make():
        return translator(8), data(pairs()[:400])

    def runs():
        settings = {"max_steps": 14, "log_every_n_steps": 1, "val_check_interval": 14}
        harness.fit(tmp_path / "whole", make, **settings)
        for step in (3, 4, 9):
            harness.stop_at(step, tmp_path / "broken", make, **settings)
        harness.fit(tmp_path / "broken", make, **settings)

    assert harness.on_ranks(2, runs) == [None, None]
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")
    assert len({row["trusted"] for row in harness.rows(tmp_path / "whole")}) > 2
    assert (tmp_path / "whole" / "pairs.tsv").read_text() == (tmp_path / "broken" / "pairs.tsv").read_text()


@pytest.mark.parametrize("flag", ["review=3", "consistency.weight=1"])
def test_a_setting_of_selective_pacing_is_told_its_class(flag):
    with pytest.raises(lit_seq.UserError, match=r"Add --model\.pacing SelectivePacing"):
        run_command(["fit", "--config=translation/self-paced", f"--model.pacing.{flag}", "--data.train=a"])
