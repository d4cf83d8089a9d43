"""Self-paced training, in which the model's confidence in each pair or line decides whether it is drawn.

0. Before training, rules set aside copies, targets in another language, and pairs of very unequal lengths.
1. Every training pass is a Monte Carlo sample under dropout, and gives `one_pass_scores` at no cost.
2. A periodic *review* scores a random sample of the corpus, and synthetic negatives made by corrupting it. From
   these, `FaultModel` learns how each kind of noise (*fault*) scores under the current model, and how common it is.
3. `FaultModel` turns each pass into the probability that its example is clean. `confidence` is their mean, and
   `variability` their standard deviation, as in data maps (Swayamdipta et al. 2020).
4. The review also scores the most doubtful examples again, with a second pass under another source.
5. An example is drawn if its confidence is above a threshold, which falls as the run goes on.
"""

import dataclasses
import difflib
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.data.cache import cached_array
from lit_seq.data.language_id import wrong_language
from lit_seq.data.prepare import Corpus, parts_of, read_texts
from lit_seq.data.samplers import length_batches
from lit_seq.errors import counted, require, say, warn
from lit_seq.layers.interfaces import inference
from lit_seq.ranks import gather
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tokenization.tokenizers import EOS, SourceTemplate, Tokenizer
from lit_seq.training.budget import budget_of

Example = Sequence[list[int]]
"""The token ids of a source and a target, or of a single line."""

FAULTS = ("copied", "misaligned", "cut short", "garbled", "wrong language")
_FIRST_REVIEW = 25  # steps
_SAMPLED = 400  # examples sampled in a review, and the smallest corpus that can be judged
_NEGATIVES_PER_FAULT = 75  # synthetic negatives for each fault
_REVIEW_COST = 0.7  # the cost of an example's two scoring passes, relative to training on it
_REVIEW_SHARE = 0.1  # the maximum time spent rescoring doubtful examples, as a fraction of the training time
_MAX_SIMILARITY = 0.6  # of source and target in the other pairs, from which copies count as correct
_PRIOR_WEIGHT = 10  # of the length-based prior. A training pass counts `step` times, and a review 3 * `step` times
_SHOWN_TEXTS = 100_000


def one_pass_scores(step: Step, unigram: Tensor) -> Tensor:
    """Return the five scores (B, 5) that one pass gives each example.

    They are its log length ratio; its *fluency*, the mean log-probability of its tokens minus that under the `unigram`
    model (V,); their mean probability; and the log-probabilities of its first token and of its end.
    """
    batch = step.batch
    log_probs = -step.nll(step.output.hidden)
    lengths = batch.mask.sum(1, keepdim=True)
    source_lengths = lengths if batch.source_mask is None else batch.source_mask.sum(1, keepdim=True)
    fluency = ((log_probs - unigram[batch.targets]) * batch.mask).sum(1, keepdim=True) / lengths
    probability = (log_probs.exp() * batch.mask).sum(1, keepdim=True) / lengths
    end = log_probs.gather(1, lengths - 1)
    return torch.cat([(lengths / source_lengths).log(), fluency, probability, log_probs[:, :1], end], 1).float()


def all_scores(
    task: Any, examples: Sequence[Example], templates: Sequence[SourceTemplate], unigram: Tensor
) -> np.ndarray:
    """Return `one_pass_scores` without dropout, and the fluency *gain* of a target's own source over another (N, 6).

    `templates` has each source's prefix and suffix tokens. Unpaired lines have none, and no gain. Ranks share the work.
    """

    def score(rows: list[int], source_rows: list[int]) -> np.ndarray:
        sources = None
        if templates:
            sources = [templates[row].wrap(examples[other][0]) for row, other in zip(rows, source_rows, strict=True)]
        targets = [[*examples[row][-1][: task.data.max_length], EOS] for row in rows]
        batch = Batch.of(targets, sources).to(task.device)
        with inference(task):
            return (
                one_pass_scores(Step.of(task, batch, lambda full_dropout=True: task(batch), 0), unigram).cpu().numpy()
            )

    scores = np.zeros((len(examples), 6))
    rank, ranks, _ = task.data.shard
    lengths = [max(map(len, sides)) + 1 for sides in examples]
    for rows in list(length_batches(lengths, task.data.batch_tokens))[rank::ranks]:
        rows.sort(key=lambda row: len(examples[row][0]))
        scores[rows, :-1] = score(rows, rows)
        if templates:
            next_in_length = [*rows[1:], rows[-2] if len(rows) > 1 else rows[0] - 1]
            scores[rows, -1] = scores[rows, 1] - score(rows, next_in_length)[:, 1]
    return np.nan_to_num(np.sum(gather(scores), axis=0), posinf=0, neginf=0)


def corrupt(examples: list[Example], tokenizer: Tokenizer, random: np.random.Generator) -> dict[str, list[Example]]:
    """Corrupt `examples` into synthetic negatives for each fault. Text without spaces is split into characters."""
    corrupted: dict[str, list[Example]] = {"misaligned": [], "cut short": [], "garbled": []}
    for (*source, target), following in itertools.pairwise(examples):
        if source:
            corrupted["misaligned"].append([*source, following[-1]])
        text = tokenizer.decode(target)
        separator = " " if " " in text else ""
        words = text.split() if separator else list(text)
        if len(words) >= 4:
            changed = [words[: len(words) // 2], random.permutation(words).tolist()]
            cut, garbled = tokenizer.encode(list(map(separator.join, changed)))
            corrupted["cut short"].append([*source, cut])
            corrupted["garbled"].append([*source, garbled])
    return {
        fault: made[:_NEGATIVES_PER_FAULT] for fault, made in corrupted.items() if len(made) >= _NEGATIVES_PER_FAULT / 3
    }


class FaultModel:
    """Classifies kinds of corpus noise (faults) from an example's scores. It needs no labelled example.

    For each fault, a logistic regression tells the `corrupted` examples from the good part of the `sample`. Expectation
    maximisation finds that part, and each fault's share of the corpus (Saerens et al. 2002). Unlike theirs, a share
    shrinks where the scores hardly show its fault, so that a weak model leaves a corpus whole.
    It reads only as many score columns as `sample` has.
    """

    def __init__(self, sample: np.ndarray, corrupted: Mapping[str, np.ndarray]) -> None:
        self._sample = sample
        self._faults = list(map(FAULTS.index, corrupted))
        self._shares = np.full(len(corrupted), 0.2)
        ranks = self._inputs(sample)[:, 2:].argsort(0).argsort(0) + 1.0
        good = ranks.prod(1)  # a first guess: high in all scores
        for _ in range(5):
            self._coefficients = np.stack([self._regress(good, faulty) for faulty in corrupted.values()], 1)
            damping = list(map(self._separation, corrupted.values(), self._coefficients.T))
            for _ in range(10):
                shares = (damping * self(sample).mean(0)[self._faults]).clip(min=1e-4)
                self._shares = shares * min(1, 0.95 / shares.sum())
            good = 1 - self(sample).sum(1) + 1e-6

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Return each example's posterior probability (N, 5) of having each of `FAULTS`, given its scores."""
        likelihood_ratios = np.exp((self._inputs(scores) @ self._coefficients).clip(max=30))
        odds = np.zeros((len(scores), len(FAULTS)))
        odds[:, self._faults] = likelihood_ratios * self._shares / (1 - self._shares.sum())
        return odds / (1 + odds.sum(1, keepdims=True))

    def _inputs(self, scores: np.ndarray) -> np.ndarray:
        """Return the features: a constant, the standardised length ratio z, -|z|, and the other standardised scores."""
        sample = self._sample
        standard = ((scores[:, : sample.shape[1]] - np.median(sample, 0)) / (sample.std(0) + 1e-6)).clip(-5, 5)
        return np.c_[np.ones(len(scores)), standard[:, 0], -abs(standard[:, 0]), standard[:, 1:]]

    def _separation(self, faulty: np.ndarray, coefficients: np.ndarray) -> float:
        """Return how well a regression tells `faulty` from the whole sample: 0 for chance, 1 from an AUROC of 5/6."""
        auroc = np.mean((self._inputs(faulty) @ coefficients)[:, None] > self._inputs(self._sample) @ coefficients)
        return float(np.clip(3 * (auroc - 0.5), 0, 1))

    def _regress(self, good: np.ndarray, faulty: np.ndarray) -> np.ndarray:
        """Fit a logistic regression by Newton's method. Classes are balanced, so a logit is a log likelihood ratio."""
        x = np.r_[self._inputs(self._sample), self._inputs(faulty)]
        labels = np.arange(len(x)) >= len(good)
        weights = np.r_[good / good.sum(), np.full(len(faulty), 1 / len(faulty))]
        ridge = 1e-3 * np.eye(x.shape[1])
        coefficients = np.zeros(x.shape[1])
        for _ in range(7):
            p = 1 / (1 + np.exp(-(x @ coefficients).clip(-30, 30)))
            gradient = x.T @ (weights * (labels - p)) - ridge @ coefficients
            coefficients += np.linalg.solve((x.T * weights * p * (1 - p)) @ x + ridge, gradient)
        return coefficients


class ConfidencePacing(AddOn):
    """Filters noisy data online: trains on the examples that the model trusts, and rescores the others as it learns."""

    def __init__(self) -> None:
        super().__init__()
        self._state: dict[str, np.ndarray] = {}
        self._passes: list[tuple[np.ndarray, Tensor]] = []  # this rank's scores since the last review

    @property
    def confidence(self) -> np.ndarray:
        """For each row of the training files, the mean probability that it is good."""
        return self._state["sums"][:, 1] / self._state["sums"][:, 0]

    @property
    def variability(self) -> np.ndarray:
        """For each row of the training files, the standard deviation of the probability that it is good."""
        return np.sqrt((self._state["sums"][:, 2] / self._state["sums"][:, 0] - self.confidence**2).clip(min=0))

    def check(self, task: Any) -> None:
        require(task.head is not None, "ConfidencePacing needs a translator or a language model.")

    def start_run(self, task: Any) -> None:
        self._state = {}
        self._passes = []

    def prepare(self, task: Any) -> None:
        data = task.data
        self._dataset = dataset = dataclasses.replace(data.dataset("train"), max_length=data.max_length + 1)
        counts = torch.from_numpy(dataset.stores[-1].counts + 1)
        self._unigram = (counts / counts.sum()).log().to(task.device)
        self._epoch_steps = len(data.train_dataloader()) / task.trainer.accumulate_grad_batches
        self.sampling_interval = max(_FIRST_REVIEW, int(self._epoch_steps / 40))
        subcorpora = {
            number: subcorpus for number, subcorpus in enumerate(data.subcorpora("train")) if not subcorpus.is_reverse
        }
        numbers = data.training_text.trained(data.training_text.subcorpus_numbers)[dataset.indices]
        self._subcorpora = [dataset.indices[numbers == number] for number in subcorpora]  # each is judged by itself
        self._rows = dataset.rows[np.concatenate(self._subcorpora)]
        if not self._state:
            self._state = {
                "sums": np.full((data.row_count, 3), _PRIOR_WEIGHT, np.float32),  # of weights, confidences and squares
                "faults": np.zeros(data.row_count, np.int8),
                "scored_at": np.zeros(data.row_count, np.int32),
                "weights": np.ones(data.row_count, np.float32),
            }
            copies = [_find_copies(subcorpus.corpora) for subcorpus in subcorpora.values()]
            self._state["sums"][np.flatnonzero(np.concatenate(copies)), 1:] = 0
            self._review(task, step=0, spent=0)
            left_out = self.confidence[self._rows][self._state["weights"][self._rows] == 0]
            reasons = f"{(left_out == 0).sum():,} as copies, and {(left_out > 0).sum():,} for their lengths or language"
            say(f"Pacing      {counted(len(left_out), data.unit)} left out at first: {reasons}")
            if too_few := sum(len(indices) for indices in self._subcorpora if len(indices) < _SAMPLED):
                warn(f"{counted(too_few, data.unit)} are too few for the model to judge. They keep a confidence of 1.")

    @torch.no_grad()
    def observe(self, step: Step) -> None:
        batch = step.batch
        step.logs["trusted"] = torch.tensor(self._state["trusted"])
        if batch.indices:
            keys = np.c_[[step.task.global_step] * len(batch.rows), batch.indices, batch.rows]
            self._passes.append((keys, one_pass_scores(step, self._unigram)))

    def sampling_weights(self, task: Any) -> np.ndarray:
        """Run a review if one is due, and return the weights. Reviews grow rarer over time; one comes near the end."""
        last_step, last_spent = self._state["reviewed_at"]
        spent = budget_of(task.trainer).spent
        wait = min(0.7 * last_step, max(200, self._epoch_steps / 6)) if (last_spent < 0.9) == (spent < 0.9) else 0
        if self._state["trusted"] > 0.95:  # there is little to gain
            wait *= 3
        if task.global_step - last_step >= max(wait, _FIRST_REVIEW):
            with task.trainer.precision_plugin.forward_context():
                self._review(task, task.global_step, spent)
        return self._state["weights"]

    def _review(self, task: Any, step: int, spent: float) -> None:
        """Update every example's confidence, and from it the sampling weights."""
        passes = self._all_passes()
        self._passes = []
        for number, indices in enumerate(self._subcorpora):
            indices = indices[self.confidence[self._dataset.rows[indices]] > 0]  # copies stay excluded
            is_generated = (passes[:, 1] >= len(self._dataset.rows)) & (number == 0)
            if len(indices) >= _SAMPLED and step:
                self._judge(task, step, indices, [passes[np.isin(passes[:, 1], indices)], passes[is_generated]])
            elif len(indices) >= _SAMPLED and len(self._dataset.stores) == 2:
                self._judge_untrained(task, indices)

        confidence = self.confidence
        weights = confidence.clip(min=0.1)  # for back-translated lines, which are scored again only if they are drawn
        threshold = 0.85 / math.sqrt(1 + step / self._epoch_steps / 6)
        for indices in filter(len, self._subcorpora):
            rows = self._dataset.rows[indices]
            best_half = np.quantile(confidence[rows], 1 - confidence[rows].mean() / 2)  # of the good ones
            weights[rows] = confidence[rows] >= min(threshold, best_half)
        self._state |= {"weights": weights, "trusted": weights[self._rows].mean(), "reviewed_at": np.r_[step, spent]}

    def _sample(self, task: Any, step: int, indices: np.ndarray) -> tuple[np.ndarray, dict[str, list[Example]]]:
        """Return a random sample of `indices`, and synthetic negatives made from those that are being trained on."""
        random = np.random.default_rng([task.data.order_seed, step])
        sampled = random.choice(indices, _SAMPLED, replace=False)
        in_use = sampled[self._state["weights"][self._dataset.rows[sampled]] > 0][: 2 * _NEGATIVES_PER_FAULT]
        return sampled, corrupt([self._dataset[index] for index in in_use], task.vocabulary.target, random)

    def _judge_untrained(self, task: Any, indices: np.ndarray) -> None:
        """Give the pairs of one direction a first confidence, from their lengths and their targets' language."""
        sources, targets = self._dataset.stores
        sampled, corrupted = self._sample(task, 0, indices)
        corrupted.pop("garbled", None)  # shuffling words keeps the length
        faulty = {fault: np.log([[(len(y) + 1) / (len(x) + 1)] for x, y in made]) for fault, made in corrupted.items()}
        ratios = np.log(targets.lengths / sources.lengths)[:, None]
        faults = FaultModel(ratios[sampled], faulty)(ratios[indices])

        tokenizer = task.vocabulary.target  # a model would learn a third language as readily as its own
        other = sources if len(task.vocabulary.tokenizers) == 1 else targets
        for number in np.flatnonzero(wrong_language(targets, other, indices, tokenizer.tokens)):
            if not tokenizer.decode(targets.line(indices[number])).isupper():  # capitals have subwords of their own
                faults[number] = np.eye(len(FAULTS))[FAULTS.index("wrong language")]
        self._state["sums"][self._dataset.rows[indices]] = 0
        self._count(self._dataset.rows[indices], faults, _PRIOR_WEIGHT)

    def _judge(self, task: Any, step: int, indices: np.ndarray, passes: list[np.ndarray]) -> None:
        """Update one direction's confidences from its recorded `passes`, a random sample and its doubtful examples."""
        dataset = self._dataset
        sampled, corrupted = self._sample(task, step, indices)
        in_use = self._state["weights"][dataset.rows[sampled]] > 0
        if not corrupted:
            return

        def score(examples: list[Example]) -> np.ndarray:
            templates = [] if dataset.subcorpora is None else [dataset.templates[dataset.subcorpora[indices[0]]]]
            return all_scores(task, examples, templates * len(examples), self._unigram)

        sample = score([dataset[index] for index in sampled])
        faulty = {fault: score(made) for fault, made in corrupted.items()}
        without_gain = FaultModel(sample[:, :-1], faulty)
        for recorded in filter(len, passes):
            rows = recorded[:, 2].astype(int)
            scores = _without_drift(recorded[:, 0], recorded[:, 3:]) + np.median(sample[in_use, :-1], 0)
            self._count(rows, without_gain(scores), step)
            self._state["scored_at"][rows] = self._state["scored_at"][rows].clip(min=step // 2)

        is_in_time = step > self._epoch_steps / 4 and budget_of(task.trainer).spent < 0.8  # to affect sampling
        share = min(_REVIEW_SHARE, 1 - self._state["trusted"])  # at most the fraction that is left out
        affordable = int(share * len(passes[0]) / _REVIEW_COST) if is_in_time else 0
        doubtful = self._doubtful(np.setdiff1d(indices, sampled), step)[:affordable]
        rows = dataset.rows[np.r_[sampled, doubtful]]
        scores = np.r_[sample, score([dataset[index] for index in doubtful])]
        self._count(rows, FaultModel(sample, faulty)(scores), 3 * step)
        self._state["scored_at"][rows] = step

    def _doubtful(self, indices: np.ndarray, step: int) -> np.ndarray:
        """Return the examples whose confidence is uncertain or stale, the most urgent to rescore first."""
        rows = self._dataset.rows[indices]
        confidence = self.confidence[rows]
        scored_at = self._state["scored_at"][rows]
        is_left_out = self._state["weights"][rows] == 0
        doubt = np.minimum(confidence, 1 - confidence) + 0.02 * is_left_out
        urgency = doubt * (step / scored_at.clip(min=_FIRST_REVIEW) - 1)
        urgency[(scored_at == 0) & ~is_left_out] = 0  # training will score it for free
        order = np.argsort(-urgency, kind="stable")
        return indices[order[urgency[order] > 0.15]]

    def _count(self, rows: np.ndarray, faults: np.ndarray, weight: float) -> None:
        """Add a weighted observation to the confidence of each of `rows`, given the probabilities of its `faults`."""
        good = (1 - faults.sum(1, keepdims=True)).clip(min=1e-6)
        np.add.at(self._state["sums"], rows, weight * good ** [0, 1, 2])
        is_suspect = (good[:, 0] < 0.5) & (self._state["faults"][rows] != FAULTS.index("wrong language"))
        self._state["faults"][rows[is_suspect]] = faults[is_suspect].argmax(1)

    def _all_passes(self) -> np.ndarray:
        """Return the step, index, row and `one_pass_scores` (N, 8) of each example in all ranks' passes, in order."""
        own = [np.c_[keys, scores.cpu().numpy()] for keys, scores in self._passes]
        passes = np.concatenate([np.zeros((0, 8)), *itertools.chain(*gather(own))])
        return np.unique(passes[np.isfinite(passes).all(1)], axis=0)

    def run_state(self) -> dict[str, Tensor]:
        state = self._state | {"passes": self._all_passes()}
        return {name: torch.as_tensor(values) for name, values in state.items()}

    def load_run_state(self, state: dict[str, Tensor] | None) -> None:
        if state:
            self._state = {name: values.numpy() for name, values in state.items() if name != "passes"}
            self._passes = [(state["passes"][:, :3].numpy(), state["passes"][:, 3:])]

    def tables(self, task: Any) -> dict[str, Iterator[list[Any]]]:
        return {"pairs.tsv": self._worst_first(task.data)}

    def _worst_first(self, data: Any) -> Iterator[list[Any]]:
        """Yield the header and rows of `pairs.tsv`, lowest confidence first. Only `_SHOWN_TEXTS` rows have text."""
        columns = [self.confidence, self.variability, self._state["weights"]]
        rows = self._rows[np.argsort(columns[0][self._rows], kind="stable")]
        sides = ["source", "target"] if data.training_text.sides == 2 else ["text"]
        texts = dict.fromkeys(rows[:_SHOWN_TEXTS].tolist(), sides)
        lines: list[int] = []
        files = []
        for subcorpus in filter(lambda subcorpus: not subcorpus.is_reverse, data.subcorpora("train")):
            for corpus in parts_of(subcorpus.corpora) or subcorpus.corpora:
                for number, read in enumerate(corpus, 1):
                    if len(lines) in texts:
                        texts[len(lines)] = [read] if isinstance(read, str) else [read.source, read.targets[0]]
                    lines.append(number if isinstance(read, str) else read.line)
                    files.append(corpus.name)
        yield ["line", "confidence", "variability", "weight", "fault", *sides, "file"]
        for row in rows.tolist():
            fault = FAULTS[self._state["faults"][row]] if columns[0][row] < 0.5 else None
            figures = [float(column[row]) for column in columns]
            yield [lines[row], *figures, fault, *texts.get(row, [None] * len(sides)), files[row]]


def _without_drift(steps: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Remove the linear trend over `steps` from the scores of training passes, and centre them on their median."""
    steps = steps - steps.mean()
    scores = scores - np.outer(steps, steps @ scores / max(steps @ steps, 1))
    return scores - np.median(scores, 0)


def _find_copies(corpora: Sequence[Corpus]) -> np.ndarray:
    """Return whether each target is a copy of its source. Copies of under 12 letters, such as names, do not count.

    No copy counts if source and target are also similar in the other pairs, as in grammar correction.
    """

    def is_copy(texts: Sequence[str]) -> bool:
        source, *targets = (re.sub(r"[\W\d]+", "", text).casefold() for text in texts[:2])
        return targets == [source] and len(source) >= 12

    digests = [corpus.digest() for corpus in corpora]
    copies = cached_array("copies", digests, lambda: np.fromiter(map(is_copy, read_texts(corpora)), bool))
    others = itertools.islice(itertools.compress(read_texts(corpora), ~copies), 200)
    ratios = [difflib.SequenceMatcher(None, texts[0][:150], texts[-1][:150]).ratio() for texts in others]
    return copies & bool(ratios and np.mean(ratios) < _MAX_SIMILARITY)
