"""What a translator takes from its training pairs in order to handle real text: its habits, and its augmenter."""

import dataclasses
import functools
import re

import numpy as np

from lit_seq.data.augmented import Augmenter
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.augmentation import TextAugmenter
from lit_seq.translation.text.habits import Habits, habits_of

_MEASURED_PAIRS = 1000
_LEXICON_PAIRS = 15_000
_LANGUAGE = re.compile(r"([A-Za-z]{2})(?:[-_]\w+)?")


def with_habits(vocabulary: Vocabulary, data: ParallelDataModule) -> Vocabulary:
    """Return the vocabulary with the habits of a new run on `data`."""
    language = _LANGUAGE.fullmatch(str(data.source))
    habits = Habits.measure(_sample(data, _MEASURED_PAIRS), language[1].lower() if language else Habits.language)
    if data.augment and habits.translates:
        has_marks = not any(tokenizer.has_unknown for tokenizer in vocabulary.tokenizers)
        habits = dataclasses.replace(habits, augmented=True, copies_marks=has_marks)
    return dataclasses.replace(vocabulary, habits=dataclasses.asdict(habits))


def augmenter_for(vocabulary: Vocabulary, data: ParallelDataModule) -> Augmenter | None:
    """Return what varies the pairs, if the run began with that. One of release 0.1.0 goes on without."""
    if not habits_of(vocabulary).augmented:
        return None
    return TextAugmenter(vocabulary, functools.partial(_sample, data, _LEXICON_PAIRS))


def _sample(data: ParallelDataModule, size: int) -> list[tuple[str, str]]:
    """Return training pairs as the model sees them."""
    rows, (sources, targets), tokenizers = data.selection.rows, data.train_stores, data.tokenizers
    chosen = np.random.default_rng(0).choice(rows, min(size, len(rows)), replace=False).tolist()
    return [(tokenizers[0].decode(sources.line(row)), tokenizers[-1].decode(targets.line(row))) for row in chosen]
