"""Comparing an export with its model, since CTranslate2 knows nothing of a fork's or a subclass's own layers."""

import tempfile
from typing import Any

import numpy as np

from lit_seq.batch import Batch
from lit_seq.errors import require
from lit_seq.networks.interfaces import EncoderDecoder
from lit_seq.networks.modes import inference
from lit_seq.special_ids import EOS, UNK
from lit_seq.translation.exported import distinct_tokens, import_ctranslate2

_TOLERANCE = 0.01  # in nats: far above rounding, and far below any fault
_LONGEST = 256


def require_same_scores(model: Any, spec: Any) -> None:
    """Refuse a `spec` that scores a short and a long line of random tokens otherwise than `model`, in float32, does."""
    vocabulary = model.bound
    longest = min(vocabulary.longest, _LONGEST, getattr(model.network, "context", _LONGEST) - 1)
    random = np.random.default_rng(0)
    sources, targets = (
        [[*random.integers(UNK, len(side), length).tolist(), EOS] for length in (min(3, longest), longest)]
        for side in (vocabulary.source, vocabulary.target)
    )
    translates = isinstance(model.network, EncoderDecoder)
    with inference(model):
        lines = model.line_log_probs(Batch.of(targets, sources if translates else None).to(model.device))
    ours = np.concatenate([line.cpu().numpy() for line in lines])

    source_tokens, target_tokens = map(distinct_tokens, (vocabulary.source, vocabulary.target))
    with tempfile.TemporaryDirectory() as folder:
        spec.optimize(quantization="float32")
        spec.save(folder)
        if translates:
            end = -1 if spec.config.add_source_eos else None
            read = [[source_tokens[index] for index in line[:end]] for line in sources]
            written = [[target_tokens[index] for index in line[:-1]] for line in targets]
            results = import_ctranslate2().Translator(folder).score_batch(read, written)
        else:
            texts = [[target_tokens[index] for index in (EOS, *line)] for line in targets]
            results = (
                import_ctranslate2().Generator(folder).score_batch(texts, max_batch_size=1)
            )  # it cannot pad a window
    gap = np.abs(ours - np.concatenate([result.log_probs for result in results])).max()
    require(
        gap < _TOLERANCE,
        f"CTranslate2 would not compute what this {type(model.network).__name__} does: their log-probabilities differ "
        f"by up to {gap:.2g}. It knows only the standard layers. Share the model with --to checkpoint.",
    )
