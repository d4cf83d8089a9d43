"""Our own self-pacing: confidence decides which pairs are drawn, so that noise costs no compute."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.data.misalignment import can_judge, choose_threshold, in_shifted_runs
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.data.plan import BatchPlan
from lit_seq.errors import require, require_kind, require_positive
from lit_seq.layers.modes import inference
from lit_seq.messages import counted, say
from lit_seq.objectives.add_on import AddOn, Step
from lit_seq.objectives.consistency import Consistency
from lit_seq.ranks import gather
from lit_seq.spec import default

_WAITING, _NEVER = 2**31 - 2, 2**31 - 1  # in the place of the epoch at which a pair joins
_HOPELESS = 0.9  # a pair that beats a smaller share of random pairings is not reviewed
_YARDSTICK_PAIRS = 512
_YARDSTICK_QUANTILE = 0.25


class SelectivePacing(AddOn):
    """Trains on the pairs that it trusts, admits others as the model comes to understand them, and adds `Consistency`.

    Trust starts from embedders trained on the corpus itself, as in `clean`. Too small a corpus is trusted whole.

    Args:
        consistency: The penalty on the disagreement of two dropout passes, or none.
        review: After this many epochs, and at each doubling of them, the model judges the doubtful pairs.
    """

    def __init__(self, consistency: Consistency | None = default(Consistency), review: int | None = 4) -> None:
        super().__init__()
        require_positive(review=review)
        if consistency is not None:
            require_kind("consistency", consistency, Consistency)
        self.consistency, self.review, self.needs_dropout = consistency, review, consistency is not None
        self._joined: np.ndarray | None = None
        self._trusted_share = 1.0

    def check(self, task: Any) -> None:
        super().check(task)
        require(ParallelDataModule in task.reads, "SelectivePacing judges pairs. A language model takes SelfPacing.")

    def start_run(self, task: Any) -> None:
        self._joined = None

    def joining_epochs(self, task: Any) -> np.ndarray:
        if self._joined is None:
            self._take_up(gather(_first_verdicts(task.data) if task.global_rank == 0 else None)[0])
        assert self._joined is not None
        require(
            len(self._joined) == len(task.data.selection.rows),
            "This batch_tokens lets other pairs through than the run has judged. Resume it with the earlier value.",
        )
        return self._joined

    def _take_up(self, joined: Any) -> None:
        self._joined, self._trusted_share = joined, float(np.mean(joined < _WAITING))

    def run_state(self) -> Tensor | None:
        return None if self._joined is None else torch.from_numpy(self._joined)

    def load_run_state(self, state: Tensor | None) -> None:
        if state is not None:
            self._take_up(state.numpy())

    def start_epoch(self, task: Any) -> None:
        """Admit the doubtful pairs whose source helps the model as much as that of a weak trusted pair does."""
        joined, rows, epoch = self.joining_epochs(task), task.data.selection.rows, task.current_epoch
        if not self.review or epoch % self.review or (epoch // self.review).bit_count() != 1:
            return
        doubtful = np.flatnonzero((epoch <= joined) & (joined <= _WAITING))
        if len(doubtful):
            trusted = task.data.random(epoch).permutation(rows[joined == 0])[:_YARDSTICK_PAIRS]
            gains = _source_gains(task, np.r_[trusted, rows[doubtful]])
            admitted = gains[len(trusted) :] >= np.quantile(gains[: len(trusted)], _YARDSTICK_QUANTILE)
            joined[doubtful] = np.where(admitted, epoch, _WAITING)
            self._take_up(joined)

    def loss(self, step: Step, weights: Tensor) -> Tensor | None:
        share = self._trusted_share  # a pair's weight is how often it is drawn, relative to the mean
        spread = {"weight_min": float(share == 1), "weight_max": 1 / share, "weight_sd": (1 / share - 1) ** 0.5}
        step.logs |= {name: torch.tensor(value) for name, value in (spread | {"trusted": share}).items()}
        return None if self.consistency is None else self.consistency.loss(step, weights)


def _first_verdicts(data: ParallelDataModule) -> np.ndarray:
    joined = np.zeros(len(data.selection.rows), np.int32)
    alignment = data.alignment()
    if alignment is None or not can_judge(alignment.scores):
        say("Trusted     all pairs: the corpus is too small, or too noisy, to judge their alignment")
        return joined
    scores = alignment.scores
    joined[(scores < choose_threshold(scores)) | in_shifted_runs(alignment.outdone)] = _WAITING
    joined[(joined > 0) & (scores < _HOPELESS)] = _NEVER
    say(f"Trusted     {counted(int((joined == 0).sum()), 'pair')}; {(joined > 0).sum():,} are set aside as misaligned")
    return joined


def _source_gains(task: Any, rows: np.ndarray) -> np.ndarray:
    """Return how many nats per token each target gains from its own source, over that of a pair of like length."""
    (sources, targets), (rank, ranks, _) = task.data.train_stores, task.data.layout
    longest, gains = task.data.max_length + 1, np.zeros(len(rows))
    plan = BatchPlan(np.maximum(sources.lengths[rows], targets.lengths[rows]), task.data.batch_tokens)
    with inference(task):
        for chosen in plan.batches(np.random.default_rng(0))[rank::ranks]:
            own = rows[chosen]
            for sign, source_rows in ((1, own), (-1, np.roll(own, 1))):
                batch = Batch.padded(targets.padded(own, longest), sources.padded(source_rows, longest)).to(task.device)
                lines = task.line_log_probs(batch)
                gains[chosen] += sign * np.array([line.mean().item() for line in lines])
    return np.sum(gather(gains), axis=0)
