"""What a translator measures on its training pairs: their languages, their text statistics, and swapped sides."""

import dataclasses
import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_seq.data.cache import cached_json, code_version
from lit_seq.data.dataset import Augmenter
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.errors import say, warn
from lit_seq.tokenization.tokenizers import EOS
from lit_seq.tokenization.vocabulary import Vocabulary, fingerprint
from lit_seq.translation.language_pairs import for_direction, locale_of
from lit_seq.translation.text.augmentation import TextAugmenter
from lit_seq.translation.text.corpus_stats import CorpusStats, has_sentences, stats_of
from lit_seq.translation.text.glossary import rare_terms

_SAMPLED_PAIRS = 5000  # among which to find sentences
_LEXICON_PAIRS = 15_000
_COUNTED_PAIRS = 50_000
_SWAP_PAIRS = 32
_SWAP_CHARACTERS = 500
_SWAP_LOSS_RATIO = 0.75


def with_corpus_stats(vocabulary: Vocabulary, data: ParallelDataModule, is_trained: bool) -> Vocabulary:
    """Return the vocabulary with the languages and the statistics of a new run on `data`."""
    languages = data.languages("train")
    prefix = data.directions("train")[0].source_prefix or ""
    vocabulary = dataclasses.replace(vocabulary, source_prefix=prefix, search_defaults=None)
    if languages[0] is None:
        if vocabulary.architecture:  # its ratio was a guess
            ratio = max(vocabulary.length_ratio, data.measure(data.train_stores)["length_ratio"])
            vocabulary = dataclasses.replace(vocabulary, length_ratio=ratio)
        if (subcorpus := data.subcorpora("train")[0]).names_language:
            vocabulary = dataclasses.replace(
                vocabulary, languages={subcorpus.target: {"sources": _sources(data, None)}}
            )
        return _with_terms(dataclasses.replace(vocabulary, habits=_stats(vocabulary, data, None, is_trained)), data)
    known = dict(vocabulary.languages or {})
    for language in dict.fromkeys(map(str, languages)):
        sources = [*known.get(language, {}).get("sources", ()), *_sources(data, language)]
        known[language] = {
            "sources": list(dict.fromkeys(sources)),
            **_token_counts(vocabulary, data, language),
            "habits": _stats(vocabulary, data, language, is_trained),
        }
    return _with_terms(dataclasses.replace(vocabulary, languages=known, sides=data.sides_of_run()), data)


def say_text_handling(vocabulary: Vocabulary, data: ParallelDataModule) -> None:
    """Tell the user how the model's input will be preprocessed, for each target language if they differ."""
    languages = defaultdict[str, list[str]](list)
    for language in dict.fromkeys(data.languages("train")):
        languages[stats_of(_into(vocabulary, data, language)).summary()].append(str(language))
    for summary, names in languages.items():
        into = f"into {', '.join(names)}: " if len(languages) > 1 else ""
        say(f"Text        {into}{summary}")
    if count := sum(len(terms) for by_source in (vocabulary.terms or {}).values() for terms in by_source.values()):
        say(f"Dictionary  the model keeps {count:,} entries of rare words, and looks them up as it translates")


def augmenter_for(vocabulary: Vocabulary, data: ParallelDataModule, language: str | None) -> Augmenter | None:
    """Return the augmenter of the pairs into a target language, or None if the run began without augmentation."""
    vocabulary = _into(vocabulary, data, language)
    if not stats_of(vocabulary).augmented:
        return None
    return TextAugmenter(vocabulary, functools.partial(_measured, data, language, _LEXICON_PAIRS))


def _into(vocabulary: Vocabulary, data: ParallelDataModule, language: str | None) -> Vocabulary:
    """Return the vocabulary for the first training direction into a language."""
    return for_direction(vocabulary, data.directions("train")[data.languages("train").index(language)])


def _token_counts(vocabulary: Vocabulary, data: ParallelDataModule, language: str) -> dict[str, Any]:
    """Return the `Vocabulary` fields `counts` and `length_ratio` for one of several target languages."""
    sources, targets = data.train_stores
    rows = _rows(data, language, _COUNTED_PAIRS)
    ids = [index for row in rows for index in (*targets.line(row), EOS)]
    return {
        "counts": np.bincount(ids, minlength=len(vocabulary.target)).tolist(),
        "length_ratio": len(ids) / int(sources.lengths[rows].sum()) if rows else 1.0,
    }


def _stats(vocabulary: Vocabulary, data: ParallelDataModule, language: str | None, is_trained: bool) -> dict[str, Any]:
    """Return the corpus statistics of the pairs into a target language, merged with a trained model's earlier ones."""
    earlier = (vocabulary.languages or {}).get(language or "", {}).get("habits", vocabulary.habits)
    source = locale_of(_sources(data, language)[0]) or (earlier or {}).get("language", "")
    measured = _measured(data, language, _SAMPLED_PAIRS, CorpusStats, source)
    if data.augment and measured.translates:
        has_marks = not any(tokenizer.has_unknown for tokenizer in vocabulary.tokenizers)
        measured = dataclasses.replace(measured, augmented=True, copies_marks=has_marks)
    if not (is_trained and earlier):
        return dataclasses.asdict(measured)
    pairs = _sample(data, language, _SAMPLED_PAIRS)
    stats = measured.inheriting(earlier, pairs)
    for name, value in stats.settings().items():
        if value != "keep" and measured.settings()[name] == "keep" and has_sentences(pairs):
            warn(f"The model stays at `{name}: {value}`, but the new pairs seem to need --model.{name} keep.")
    return dataclasses.asdict(stats)


def _with_terms(vocabulary: Vocabulary, data: ParallelDataModule) -> Vocabulary:
    """Store rare dictionary entries in the vocabulary. A trained model keeps its own for the languages it retains."""
    languages = vocabulary.languages or {}
    terms = defaultdict[str, dict[str, Mapping[str, str]]](dict)
    for target, by_source in (vocabulary.terms or {}).items():
        for source in by_source.keys() & languages.get(target, {}).get("sources", ()):
            terms[target][source] = by_source[source]
    if not data.detect_word_lists or not (terms or data.is_entry.any()):
        return dataclasses.replace(vocabulary, terms=None)
    indices = data.selection.indices
    numbers = data.subcorpus_numbers("train")[indices]
    for number, (subcorpus, language) in enumerate(zip(data.subcorpora("train"), data.languages("train"), strict=True)):
        by_source = terms[language or next(iter(languages), "")]
        entries = _decoded(data, indices[(numbers == number) & data.is_entry])
        sentences = _decoded(data, indices[(numbers == number) & ~data.is_entry][:_COUNTED_PAIRS])
        sources = (source for source, _ in sentences)
        by_source[subcorpus.source] = rare_terms(entries, sources, by_source.get(subcorpus.source, {}))
    return dataclasses.replace(vocabulary, terms=dict(terms))


def _sources(data: ParallelDataModule, language: str | None) -> list[str]:
    subcorpora = zip(data.subcorpora("train"), data.languages("train"), strict=True)
    return list(dict.fromkeys(subcorpus.source for subcorpus, target in subcorpora if target == language))


def _rows(data: ParallelDataModule, language: str | None, size: int) -> list[int]:
    """Sample the row indices of up to `size` training pairs into a target language."""
    rows = data.sentence_indices
    is_into = np.array([target == language for target in data.languages("train")])
    if not is_into.all():
        rows = rows[is_into[data.subcorpus_numbers("train")[rows]]]
    return np.random.default_rng(0).choice(rows, min(size, len(rows)), replace=False).tolist()


def _sample(data: ParallelDataModule, language: str | None, size: int) -> list[tuple[str, str]]:
    """Return a sample of training pairs into a target language, decoded from their token ids."""
    return _decoded(data, _rows(data, language, size))


def _decoded(data: ParallelDataModule, rows: Iterable[int]) -> list[tuple[str, str]]:
    sources, targets = data.train_stores
    tokenizers = data.tokenizers
    return [(tokenizers[0].decode(sources.line(row)), tokenizers[-1].decode(targets.line(row))) for row in rows]


def _measured(data: ParallelDataModule, language: str | None, size: int, kind: Any, *arguments: str) -> Any:
    """Return the dataclass `kind.measure(pairs, *arguments)` for a `_sample` of pairs, through the cache."""
    rows = np.array(_rows(data, language, size), np.int64)
    digests = [store.digest(rows) for store in data.train_stores]
    inputs = [code_version(Path(__file__).with_name("text")), fingerprint(data.tokenizers), digests, arguments]
    fields = cached_json(kind.__name__, inputs, lambda: vars(kind.measure(_sample(data, language, size), *arguments)))
    return kind(**fields)


def warn_if_swapped(data: ParallelDataModule, score: Callable[..., Sequence[Any]]) -> None:
    """Warn if a trained model's `score` finds some training pairs far likelier with their sides exchanged."""
    pairs = _sample(data, data.languages("train")[0], _SWAP_PAIRS)
    sources, targets = ([pair[side][:_SWAP_CHARACTERS] for pair in pairs] for side in (0, 1))

    def loss(sources: list[str], targets: list[str]) -> float:
        scores = score(sources, targets, **data.directions("train")[0].given())
        return -sum(line["log_prob"] for line in scores) / max(1, sum(line["tokens"] for line in scores))

    with warnings.catch_warnings(action="ignore"):
        given = loss(sources, targets)
        swapped = loss(targets, sources)
    if swapped < _SWAP_LOSS_RATIO * given:
        warn(
            f"The source and the target look swapped: the model's loss is {given:.1f} as they are, and {swapped:.1f} "
            "the other way round. Unless it is to learn a new direction, exchange --data.source and --data.target."
        )
