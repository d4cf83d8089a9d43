"""The torch inference engine, the automatic choice between it and CTranslate2, and ensembles."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_seq.batch import Batch, pad
from lit_seq.data.samplers import length_batches
from lit_seq.decoding.beam import Constraints, beam_search
from lit_seq.decoding.mbr import rank_by_risk
from lit_seq.decoding.options import Hypothesis, Pair, Request, Search
from lit_seq.decoding.sampling import Sampler, sample_lines
from lit_seq.errors import UserError, require
from lit_seq.kernels.dispatch import takes_cpu_path
from lit_seq.layers.interfaces import EncoderDecoder, State, inference, map_state, select_rows
from lit_seq.scoring.likelihood import sample_log_probs
from lit_seq.seeds import seed_from
from lit_seq.tokenization.tokenizers import EOS
from lit_seq.translation.ctranslate2_conversion import converted
from lit_seq.translation.ctranslate2_engine import MIN_POSITIONS, CTranslate2Engine, require_options, token_rules
from lit_seq.translation.pipeline import TextTranslator

MIN_CONVERTED_TOKENS = 1000
"""With `engine="auto"`, torch decodes fewer source tokens than this, since converting the model would take longer."""
SEARCH_TOKENS = 32_768  # in a batch, where a source counts once for each hypothesis
_SEARCH_TOKENS_ON_CPU = 8192
_MAX_LOGITS = 2**29  # the limit on a batch's tokens times the vocabulary size
_SOURCE_COST = 3  # the memory that a source takes, relative to one hypothesis
_SCORED_TOKENS = 4096
_cached_conversions: dict[Any, CTranslate2Engine] = {}


class TorchEngine:
    """Decodes in torch with one translator, or the mean probabilities of several, for any network and option."""

    can_sample = True

    def __init__(self, models: Sequence[Any]) -> None:
        self._models = models
        self._device = models[0].device
        self._tokenizer = models[0].vocabulary.target

    def generate(self, requests: Iterable[Request], search: Search) -> list[list[Hypothesis]]:
        """See `Engine`."""
        requests = list(requests)
        budget = _SEARCH_TOKENS_ON_CPU if takes_cpu_path(self._device) else SEARCH_TOKENS
        budget = min(budget, max(_SCORED_TOKENS, _MAX_LOGITS // len(self._tokenizer)))
        lengths = [max(len(request.source), request.min_length) for request in requests]
        hypotheses: dict[int, list[Hypothesis]] = {}
        with self._inference():
            for rows in length_batches(lengths, budget // (search.width + _SOURCE_COST), search.batch_size):
                batch = [self._within_positions(requests[row]) for row in rows]
                hypotheses.update(zip(rows, self._search(batch, search), strict=True))
        return [hypotheses[row][: search.nbest or 1] for row in range(len(requests))]

    def score(self, pairs: Sequence[Pair], dropout_seed: int | None = None) -> list[np.ndarray]:
        """See `Engine`."""
        scores: dict[int, Tensor] = {}
        if dropout_seed is not None:
            for row, (source, target) in enumerate(pairs):
                passes = [sample_log_probs(model, target, source, dropout_seed) for model in self._models]
                scores[row] = torch.cat(passes)
        else:
            for rows in length_batches([max(len(source), len(target) + 1) for source, target in pairs], _SCORED_TOKENS):
                targets = [[*pairs[row][1], EOS] for row in rows]
                batch = Batch.of(targets, [pairs[row][0] for row in rows]).to(self._device)
                with self._inference():
                    log_probs = [model.token_log_probs(batch, model(batch).hidden)[0] for model in self._models]
                scores.update(zip(rows, torch.stack(log_probs).cpu().split(list(map(len, targets)), 1), strict=True))
        return [scores[row].numpy() for row in range(len(pairs))]

    @contextlib.contextmanager
    def _inference(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for model in self._models:
                stack.enter_context(inference(model))
            yield

    def _within_positions(self, request: Request) -> Request:
        limits = [model.network.max_length - 1 for model in self._models if model.network.max_length]
        return request._replace(max_length=min([request.max_length, *limits]))

    def _search(self, batch: list[Request], search: Search) -> list[list[Hypothesis]]:
        source, mask = (tensor.to(self._device) for tensor in pad([request.source for request in batch]))
        banned, visible = (torch.from_numpy(rule).to(self._device) for rule in token_rules(self._tokenizer))
        constraints = Constraints(batch, banned, visible, search.no_repeat)

        def draw(count: int, seed: int | None) -> list[list[Hypothesis]]:
            seeds = [int(torch.randint(2**62, ())) if seed is None else seed_from(seed, ids) for ids, *_ in batch]
            sampler = Sampler(search.temperature, search.top_k, search.top_p)
            drawn = sample_lines(_Stepper(self._models, source, mask), constraints, sampler, seeds, count)
            return list(map(search.ranked, drawn))

        if search.sample:
            return draw(search.nbest or 1, search.seed)
        beams = beam_search(_Stepper(self._models, source, mask), constraints, search)
        if not search.mbr:
            return beams
        drawn = draw(search.mbr, search.seed or 0)
        return [self._by_risk(best[: search.beam], samples) for best, samples in zip(beams, drawn, strict=True)]

    def _by_risk(self, best: list[Hypothesis], samples: list[Hypothesis]) -> list[Hypothesis]:
        candidates = best + samples
        texts = [self._tokenizer.decode(candidate.ids) for candidate in candidates]
        return [candidates[index] for index in rank_by_risk(texts, texts[len(best) :])]


class _Stepper:
    """A `Stepper` that translates `source` (B, S) with the mean of the probabilities of `models`."""

    def __init__(self, models: Sequence[Any], source: Tensor, mask: Tensor) -> None:
        self._models = models
        memories = [model.network.encode(*model.embeddings.for_encoder(source, mask)) for model in models]
        self._memories = [map_state(Tensor.contiguous, memory) for memory in memories]
        self._states: list[State] = [None] * len(models)
        self._shape = (len(source), 1)

    def step(self, tokens: Tensor) -> Tensor:
        log_probs = []
        for number, model in enumerate(self._models):
            inputs = model.embeddings.of_target(tokens[:, None])
            output = model.network.decode(inputs, self._memories[number], self._states[number])
            self._states[number] = output.state
            log_probs.append(model.head.log_probs(output.hidden[:, 0]))
        return log_probs[0] if len(log_probs) == 1 else torch.stack(log_probs).logsumexp(0) - math.log(len(log_probs))

    def select(self, rows: Tensor) -> None:
        sentences, beams = self._shape
        for number, model in enumerate(self._models):
            if len(rows) < sentences:
                self._memories[number] = select_rows(self._memories[number], rows[:, 0] // beams)
            if rows.shape != (sentences, 1) or beams > 1:  # greedy search mostly leaves every row in its place
                self._states[number] = model.network.select(self._states[number], rows.flatten())
        self._shape = (rows.shape[0], rows.shape[1])


class AutoEngine(TorchEngine):
    """The engine of models in memory: it decodes with CTranslate2 or torch, according to `Search.engine`.

    Make a new one for each call, so that its converted weights cannot go stale and the model is safe to copy or fork.
    """

    def __init__(self, models: Sequence[Any]) -> None:
        super().__init__(models)
        self._conversion = _cached_conversions.get(models[0]) if len(models) == 1 else None

    def generate(self, requests: Iterable[Request], search: Search) -> list[list[Hypothesis]]:
        """Decode with CTranslate2 if possible. Torch redoes the requests whose results violate a constraint."""
        counted, drafted, requests = itertools.tee(requests, 3)
        totals = itertools.accumulate(len(request.source) for request in counted)
        fast = self._ctranslate2(search, is_large=any(total >= MIN_CONVERTED_TOKENS for total in totals))
        if not fast:
            return super().generate(requests, search)
        drafts = fast.draft(drafted, search)
        failed = [request for request, best in zip(requests, drafts, strict=True) if not best]
        redone = iter(super().generate(failed, search) if failed else ())
        return [best or next(redone) for best in drafts]

    def score(self, pairs: Sequence[Pair], dropout_seed: int | None = None) -> list[np.ndarray]:
        """Let CTranslate2 score if the model is converted already, and no dropout is asked for."""
        fits = all(len(side) < MIN_POSITIONS for pair in pairs for side in pair)
        if self._conversion and fits and dropout_seed is None:
            return self._conversion.score(pairs)
        return super().score(pairs, dropout_seed)

    def _ctranslate2(self, search: Search, is_large: bool) -> CTranslate2Engine | None:
        if search.engine == "torch" or (search.engine == "auto" and not is_large and not self._conversion):
            return None
        try:
            require(len(self._models) == 1, "CTranslate2 cannot search with an ensemble.")
            require_options(search)
            self._conversion = self._conversion or converted(self._models[0])
        except UserError as error:
            require(search.engine == "auto", f"{error} Leave out --engine ctranslate2 (in Python, `engine=`).")
            return None
        return self._conversion


@contextlib.contextmanager
def cached_conversion(model: Any) -> Iterator[bool]:
    """Convert a model to CTranslate2 once for a `with` block, and yield whether that worked. Do not train in it."""
    with contextlib.suppress(UserError):
        _cached_conversions[model] = converted(model)
    try:
        yield model in _cached_conversions
    finally:
        _cached_conversions.pop(model, None)


class Ensemble(TextTranslator):
    """Translates with the mean of the probabilities of several translators.

    Args:
        models: Trained translators on one device. Their networks may differ, but their tokenizers must be the same.
    """

    def __init__(self, models: Sequence[Any]) -> None:
        require(models, "An ensemble needs at least one model.")
        for number, model in enumerate(models, 1):
            require(
                isinstance(getattr(model, "network", None), EncoderDecoder),
                f"Model {number} of the ensemble is a {type(model).__name__}, and not a Translator.",
            )
            require(
                model.vocabulary.fingerprint == models[0].vocabulary.fingerprint,
                f"Models 1 and {number} of the ensemble have different tokenizers. "
                "Train them on the same text, or with the same --data.tokenizer.file.",
            )
        longest = min(model.vocabulary.longest for model in models)
        self.models = list(models)
        self.vocabulary = dataclasses.replace(models[0].vocabulary, longest=longest, calibration=None)

    @property
    def engine(self) -> AutoEngine:  # type: ignore[override]
        """A new engine for each call, since the models may be trained further between calls."""
        return AutoEngine(self.models)
