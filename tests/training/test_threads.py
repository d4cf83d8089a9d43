"""The machine's load is simulated, so that these tests do not depend on what else runs."""

import itertools

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from lit_seq.training import threads
from lit_seq.training.threads import Usage, free_cores
from tests import toys


@pytest.mark.parametrize(
    ("cores", "busy", "own", "free"),
    [(2, 2.0, 2.0, 2), (2, 2.0, 1.8, 2), (2, 2.0, 1.5, 1), (2, 2.0, 1.0, 1), (2, 1.0, 1.0, 2), (8, 8.0, 5.0, 5)],
)
def test_the_free_cores_are_those_that_others_leave(cores, busy, own, free):
    assert free_cores(Usage(10, 50, 5, cores), Usage(12, 50 + 2 * busy, 5 + 2 * own, cores)) == free


def test_the_system_counts_our_own_work_among_all():
    before = Usage.now()
    while (after := Usage.now()).own < before.own + 0.1:
        pass
    assert after.busy > before.busy and after.clock > before.clock and after.cores >= 1


@pytest.fixture
def threads_in_each_step(monkeypatch):
    """Train with four threads on eight cores, of which others take `loads` in turn."""
    count = [4]
    monkeypatch.setattr(torch, "get_num_threads", lambda: count[-1])
    monkeypatch.setattr(torch, "set_num_threads", count.append)
    monkeypatch.setattr(threads, "_SECONDS_BETWEEN_CHECKS", 0)
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)

    def run(loads, quota=8):
        usages = (Usage(clock, busy, 0, 8) for clock, busy in enumerate(itertools.accumulate([0, *loads])))
        monkeypatch.setattr(Usage, "now", lambda: next(usages))
        monkeypatch.setattr("joblib.cpu_count", lambda: quota)
        seen = []
        note = LambdaCallback(on_train_batch_start=lambda *_: seen.append(count[-1]))
        trainer = toys.trainer(max_steps=len(loads), callbacks=[note], enable_checkpointing=False, limit_val_batches=0)
        trainer.fit(toys.language_model(), toys.text_data())
        assert count[-1] == 4, "the caller gets back its own setting"
        return seen

    return run


def test_threads_follow_the_load_and_never_pass_what_torch_was_given(threads_in_each_step):
    assert threads_in_each_step([0, 6, 9, 0, 7]) == [4, 4, 2, 1, 4]


def test_threads_keep_within_a_quota(threads_in_each_step):
    assert threads_in_each_step([0, 7, 0], quota=2) == [2, 2, 1]


def test_fixed_threads_are_left_alone(threads_in_each_step, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert threads_in_each_step([7, 7, 7], quota=2) == [4, 4, 4]
