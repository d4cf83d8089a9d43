"""What a translator measures on its training pairs: their languages, their text statistics, and swapped sides."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lit_seq.data.dataset import Augmenter
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.errors import warn
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.language_pairs import for_direction, locale_of
from lit_seq.translation.text.augmentation import TextAugmenter
from lit_seq.translation.text.corpus_stats import CorpusStats, stats_of

_MEASURED_PAIRS = 1000
_LEXICON_PAIRS = 15_000
_COUNTED_PAIRS = 50_000
_SWAP_PAIRS = 32
_SWAP_CHARACTERS = 500
_CLEARLY_LESS = 0.75


def with_corpus_stats(vocabulary: Vocabulary, data: ParallelDataModule) -> Vocabulary:
    """Return the vocabulary with the languages and the habits of a new run on `data`."""
    sections, languages = data.sections("train"), data.languages("train")
    prefix = data.directions("train")[0].source_prefix or ""
    vocabulary = dataclasses.replace(vocabulary, source_prefix=prefix, search_defaults=None)
    if languages[0] is None:
        if vocabulary.architecture:  # its ratio was a guess
            ratio = max(vocabulary.length_ratio, data.measure(data.train_stores)["length_ratio"])
            vocabulary = dataclasses.replace(vocabulary, length_ratio=ratio)
        named = {sections[0].target: {"sources": _sources(data, None)}} if sections[0].names_language else None
        return dataclasses.replace(vocabulary, habits=_habits(vocabulary, data, None), languages=named)
    known = dict(vocabulary.languages or {})
    for language in dict.fromkeys(map(str, languages)):
        known[language] = _facts(vocabulary, data, language, known.get(language, {}))
    return dataclasses.replace(vocabulary, habits=None, languages=known, sides=data.sides_of_run())


def augmenter_for(vocabulary: Vocabulary, data: ParallelDataModule, language: str | None) -> Augmenter | None:
    """Return what varies the pairs into a language, if the run began with that."""
    vocabulary = for_direction(vocabulary, data.directions("train")[data.languages("train").index(language)])
    if not stats_of(vocabulary).augmented:
        return None
    return TextAugmenter(vocabulary, functools.partial(_sample, data, language, _LEXICON_PAIRS))


def _facts(vocabulary: Vocabulary, data: ParallelDataModule, language: str, earlier: dict[str, Any]) -> dict[str, Any]:
    """Measure for one of several languages what a `Vocabulary` holds for all text."""
    (sources, targets), rows = data.train_stores, _rows(data, language, _COUNTED_PAIRS)
    ids = [index for row in rows for index in (*targets.line(row), 0)]
    return {
        "sources": list(dict.fromkeys([*earlier.get("sources", ()), *_sources(data, language)])),
        "counts": np.bincount(ids, minlength=len(vocabulary.target)).tolist(),
        "length_ratio": len(ids) / int(sources.lengths[rows].sum()) if rows else 1.0,
        "habits": _habits(vocabulary, data, language),
    }


def _habits(vocabulary: Vocabulary, data: ParallelDataModule, language: str | None) -> dict[str, Any]:
    habits = CorpusStats.measure(_sample(data, language, _MEASURED_PAIRS), locale_of(_sources(data, language)[0]))
    if data.augment and habits.translates:
        has_marks = not any(tokenizer.has_unknown for tokenizer in vocabulary.tokenizers)
        habits = dataclasses.replace(habits, augmented=True, copies_marks=has_marks)
    return dataclasses.asdict(habits)


def _sources(data: ParallelDataModule, language: str | None) -> list[str]:
    sections = zip(data.sections("train"), data.languages("train"), strict=True)
    return list(dict.fromkeys(section.source for section, target in sections if target == language))


def _rows(data: ParallelDataModule, language: str | None, size: int) -> list[int]:
    rows, is_ours = data.selection.indices, np.array([each == language for each in data.languages("train")])
    rows = rows if is_ours.all() else rows[is_ours[data.section_numbers("train")[rows]]]
    return np.random.default_rng(0).choice(rows, min(size, len(rows)), replace=False).tolist()


def _sample(data: ParallelDataModule, language: str | None, size: int) -> list[tuple[str, str]]:
    """Return training pairs into a language, as the model sees them."""
    (sources, targets), tokenizers = data.train_stores, data.tokenizers
    return [
        (tokenizers[0].decode(sources.line(row)), tokenizers[-1].decode(targets.line(row)))
        for row in _rows(data, language, size)
    ]


def warn_if_swapped(data: ParallelDataModule, score: Callable[..., Sequence[Any]]) -> None:
    """Warn if a trained model's `score` finds some training pairs far likelier with their sides exchanged."""
    pairs = _sample(data, data.languages("train")[0], _SWAP_PAIRS)
    sources, targets = ([pair[side][:_SWAP_CHARACTERS] for pair in pairs] for side in (0, 1))

    def loss(sources: list[str], targets: list[str]) -> float:
        scores = score(sources, targets, **data.directions("train")[0].given())
        return -sum(line["log_prob"] for line in scores) / max(1, sum(line["tokens"] for line in scores))

    with warnings.catch_warnings(action="ignore"):
        given, swapped = loss(sources, targets), loss(targets, sources)
    if swapped < _CLEARLY_LESS * given:
        warn(
            f"The source and the target look swapped: the model's loss is {given:.1f} as they are, and {swapped:.1f} "
            "the other way round. Unless it is to learn a new direction, exchange --data.source and --data.target."
        )
