import random

import numpy as np
import pytest
import torch
from lightning import Callback

import lit_seq
from lit_seq.cleaning import misaligned_pairs
from lit_seq.translation import self_paced_translator
from tests import toys
from tests.runs import harness

COUNT, SWAPPED = 1000, 300


@pytest.fixture(autouse=True)
def _small_embedders(monkeypatch):
    for name, value in {"_DIM": 64, "_RANDOM_PAIRINGS": 2000, "_BATCH": 128}.items():
        monkeypatch.setattr(misaligned_pairs, name, value)


def noisy_data(**settings):
    """Sources of five words in 40, and their translations; but the first `SWAPPED` have another line's."""
    rng = random.Random(0)
    sources = [" ".join(f"w{word}" for word in rng.sample(range(40), 5)) for _ in range(COUNT)]
    targets = [line.upper() for line in (*sources[:SWAPPED][::-1], *sources[SWAPPED:])]
    pairs = list(zip(sources, targets, strict=True))
    return toys.pair_data(train=pairs, valid=[("w1 w2", "never seen")], batch_tokens=600, **settings)


class Rows(Callback):
    def __init__(self):
        self.of_epoch = {}

    def on_train_batch_start(self, trainer, task, batch, _):
        self.of_epoch.setdefault(trainer.current_epoch, []).append(batch.rows)


@pytest.mark.parametrize("settings", [{}, {"target_tokenizer": lit_seq.Words()}])
def test_misaligned_pairs_cost_no_steps(settings):
    trainer = toys.trainer(max_epochs=1, limit_val_batches=0, callbacks=[rows := Rows()], enable_checkpointing=False)
    trainer.fit(
        lit_seq.SelfPacedTranslator(toys.transformer(), pacing=lit_seq.SelectivePacing()), noisy_data(**settings)
    )
    drawn = np.concatenate(rows.of_epoch[0])
    distinct = np.unique(drawn)
    assert (distinct < SWAPPED).sum() < 0.03 * SWAPPED and (distinct >= SWAPPED).sum() > 0.95 * (COUNT - SWAPPED)
    assert trainer.callback_metrics["trusted"] == pytest.approx(len(set(drawn)) / COUNT)


def doubt_the_ends(data):
    joined = np.zeros(COUNT, np.int32)
    joined[:SWAPPED] = joined[-100:] = self_paced_translator._WAITING
    return joined


def test_the_model_admits_sound_pairs_that_were_doubted_and_epochs_keep_their_length(monkeypatch):
    monkeypatch.setattr(self_paced_translator, "_initial_joining_epochs", doubt_the_ends)
    model = lit_seq.SelfPacedTranslator(toys.transformer(32), pacing=lit_seq.SelectivePacing(None, review=16))
    settings = {"limit_val_batches": 0, "enable_checkpointing": False}
    toys.trainer(max_epochs=20, callbacks=[rows := Rows()], **settings).fit(model, noisy_data())
    before, after = (np.concatenate(rows.of_epoch[epoch]) for epoch in (15, 16))
    assert before.min() >= SWAPPED and before.max() < COUNT - 100
    assert (after >= COUNT - 100).sum() > 40 and (after < SWAPPED).sum() < 10
    assert len({len(batches) for batches in rows.of_epoch.values()}) == 1


def test_reviews_resume_exactly_on_two_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(self_paced_translator, "_initial_joining_epochs", doubt_the_ends)

    def make():
        pacing = lit_seq.SelectivePacing(lit_seq.Consistency(start=1), review=1, overfit=0)
        return lit_seq.SelfPacedTranslator(toys.transformer(), pacing=pacing), noisy_data()

    def runs():
        settings = {"max_epochs": 3, "log_every_n_steps": 1}
        harness.fit(tmp_path / "whole", make, **settings)
        for step in (3, 4):
            harness.stop_at(step, tmp_path / "broken", make, **settings)
        harness.fit(tmp_path / "broken", make, **settings)

    assert harness.on_ranks(2, runs) == [None, None]
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")
    assert len({row["trusted"] for row in harness.rows(tmp_path / "whole")}) == 3
    assert harness.rows(tmp_path / "broken")[-1]["divergence"]


def test_on_a_small_corpus_it_is_plain_training_until_the_penalty_starts():
    def train(epochs, *add_ons):
        torch.manual_seed(0)
        model = lit_seq.Translator(toys.transformer(), add_ons=add_ons)
        toys.trainer(max_epochs=epochs, limit_val_batches=0).fit(model, toys.pair_data(20))
        return model.head.bias

    pacing = lit_seq.SelectivePacing(lit_seq.Consistency(start=1), overfit=None)
    assert torch.equal(train(1, pacing), train(1))
    assert not torch.equal(train(2, pacing), train(2))


@pytest.mark.parametrize("overfits", [False, True])
def test_the_penalty_waits_until_the_model_overfits(overfits):
    torch.manual_seed(0)
    pairs = toys.pairs(40)
    model = lit_seq.SelfPacedTranslator(
        toys.transformer(32), pacing=lit_seq.SelectivePacing(lit_seq.Consistency(start=1))
    )
    trainer = toys.trainer(max_epochs=30, limit_val_batches=0, enable_checkpointing=False)
    trainer.fit(model, toys.pair_data(train=pairs[:8], valid=pairs[8:] if overfits else pairs[:8]))
    assert ("divergence" in trainer.callback_metrics) == overfits


@pytest.mark.parametrize("both", [False, True])
def test_consistency_brings_two_passes_closer(both):
    def divergence(weight):
        torch.manual_seed(0)
        model = lit_seq.Translator(toys.transformer(dropout=0.3), add_ons=[lit_seq.Consistency(weight, 0, both)])
        trainer = toys.trainer(max_steps=40, limit_val_batches=0)
        trainer.fit(model, toys.pair_data(200, batch_tokens=300))
        return trainer.callback_metrics["divergence"]

    assert divergence(5) < 0.5 * divergence(1e-6)


def test_what_cannot_combine_is_refused():
    with pytest.raises(lit_seq.UserError, match="each replace the loss"):
        lit_seq.SelfPacedTranslator(
            toys.transformer(), pacing=lit_seq.SelectivePacing(), add_ons=[lit_seq.Consistency()]
        )
    with pytest.raises(lit_seq.UserError, match="takes ConfidencePacing"):
        lit_seq.LanguageModel(add_ons=[lit_seq.SelectivePacing()])


def test_alignment_scores_are_cached_until_their_code_changes(monkeypatch, tmp_path):
    calls = []

    def score_alignment(*_):
        calls.append(1)
        return misaligned_pairs.Alignment(*np.zeros((len(misaligned_pairs.Alignment._fields), 1)))

    monkeypatch.setenv("LIT_SEQ_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(self_paced_translator, "score_alignment", score_alignment)
    data = noisy_data()
    self_paced_translator._alignment(data)
    self_paced_translator._alignment(data)
    assert len(calls) == 1

    (edited := tmp_path / "edited.py").write_text("# another version")
    monkeypatch.setattr(misaligned_pairs, "__file__", str(edited))
    self_paced_translator._alignment(data)
    assert len(calls) == 2
