"""Online back-translation (Sennrich et al. 2016) by the model in training, with source tags (Caswell et al. 2019).

A source is generated in the step that trains on it, so nothing is stored, or synchronised across ranks or resumes.
"""

import dataclasses
import math
from typing import Annotated, Any

import torch
from torch import Tensor

from lit_seq.batch import Batch, pad, unpad
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.decoding.options import Request, Search
from lit_seq.errors import require
from lit_seq.layers.interfaces import inference
from lit_seq.part import NonNegative, Range
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tokenization.tokenizers import EOS
from lit_seq.training.fine_tuning import is_trained
from lit_seq.translation.engines import AutoEngine
from lit_seq.translation.language_pairs import for_direction

_MAX_LENGTH_FACTOR = 1.5  # a generated source is cut at this multiple of its expected length


def with_generated_sources(model: Any, data: ParallelDataModule, batch: Batch) -> Batch:
    """Return a training batch in which each monolingual line has its greedy back-translation as its source."""
    if not (places := data.back_translated_positions(batch)):
        return batch
    assert batch.source is not None and batch.source_mask is not None
    sources = unpad(batch.source, batch.source_mask)
    template = data.templates("train")[-1]
    backwards = for_direction(model.vocabulary, data.directions("train")[1])
    lines = [template.unwrap(sources[place]) for place in places]
    requests = []
    for ids in lines:
        limit = min(math.ceil(_MAX_LENGTH_FACTOR * backwards.length_ratio * (len(ids) + 1)), data.max_length)
        requests.append(Request(backwards.with_template(ids), 0, limit, []))
    with inference(model), torch.autocast(model.device.type, enabled=False):
        hypotheses = AutoEngine([model]).generate(requests, Search(beam=1))
    for place, (best,) in zip(places, hypotheses, strict=True):
        sources[place] = template.wrap(best.ids)
    source, mask = pad(sources)
    return dataclasses.replace(batch, source=source.to(model.device), source_mask=mask.to(model.device))


class BackTranslationConfidence(AddOn):
    """Weights each back-translated pair by the model's confidence in the source that it generated (Wang et al. 2019).

    A token's confidence is `(1 - variance / mean) ** exponent` of its probability under Monte Carlo dropout. Unlike in
    the paper, a pair's confidence is its tokens' mean, weights average 1 in a batch, and attention is not reweighted.

    Args:
        samples: The number of Monte Carlo dropout passes.
        exponent: The exponent of a token's confidence, the paper's beta. 0 gives all pairs the same weight.
    """

    needs_dropout = True

    def __init__(self, samples: Annotated[int, Range(ge=2, le=1000)] = 3, exponent: NonNegative[float] = 2.0) -> None:
        super().__init__()
        self.samples = samples
        self.exponent = exponent

    def start_run(self, task: Any) -> None:
        came_with_weights = is_trained(task) or task.fine_tuning_lr
        require(
            task.data.has("monolingual") or came_with_weights,
            "BackTranslationConfidence weighs generated pairs. Give --data.monolingual.",
        )

    @torch.no_grad()
    def weights(self, step: Step) -> Tensor | None:
        model: Any = step.task
        batch = step.batch
        if not (model.data.has("monolingual") and (places := model.data.back_translated_positions(batch))):
            return None
        assert batch.source is not None and batch.source_mask is not None
        _, reverse, *_, template = model.data.templates("train")
        written = [[*template.unwrap(ids), EOS] for ids in unpad(batch.source[places], batch.source_mask[places])]
        read = [reverse.wrap(ids[:-1]) for ids in unpad(batch.targets[places], batch.mask[places])]
        backwards = Batch.of(written, read).to(model.device)
        again = Step.of(model, backwards, lambda full_dropout=True: model(backwards), step.passes)
        passes = [again.output, *(again.rerun() for _ in range(self.samples - 1))]
        probs = torch.stack([-again.nll(output.hidden) for output in passes]).exp()
        confidences = self.confidences(probs, backwards.mask)
        weights = confidences.new_ones(len(batch.mask), 1)
        weights[places, 0] = confidences / confidences.mean()
        step.logs |= {"weight_min": weights.min(), "weight_max": weights.max(), "weight_sd": weights.std(correction=0)}
        return weights

    def confidences(self, probs: Tensor, mask: Tensor) -> Tensor:
        """Return each line's confidence (B,), from its tokens' probabilities (M, B, T) in M passes."""
        of_tokens = (1 - probs.var(0, correction=0) / probs.mean(0).clamp(min=1e-12)) ** self.exponent
        return (of_tokens * mask).sum(1) / mask.sum(1)
