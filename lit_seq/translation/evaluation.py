"""Scoring the translations of a validation or test split, and calibrating and tuning the search on them."""

import dataclasses
import functools
import itertools
import math
import re
import statistics
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lit_seq.batch import Example
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.data.prepare import Subcorpus
from lit_seq.errors import require, say
from lit_seq.part import Positive
from lit_seq.ranks import gather
from lit_seq.scoring.confidence import MIN_CALIBRATION_LINES, Calibration, calibration_features, fit_calibration
from lit_seq.scoring.corpus_metrics import (
    STRING_SCORES,
    bleu_tokenizer_for,
    make_bleu,
    score_translations,
    string_score,
    string_statistics,
    without_blanks,
)
from lit_seq.tasks.add_on import AddOn
from lit_seq.tokenization.tokenizers import Direction
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.language_pairs import for_direction
from lit_seq.translation.pipeline import Translation

SCORES = ("bleu", "chrf", *STRING_SCORES)
_TRANSLATED_AT_ONCE = 512
_SAMPLED_REFERENCES = 1000
_LENGTH_PENALTIES = (1.0, 1.2, 1.4, 1.6, 2.0)
_MBR_BELOW_BLEU = 5.0
_WEAK_BLEU = 12.0
_MIN_GAIN = 0.1
_MBR_TOP_K = 20


def score_prefixes(subcorpora: Sequence[Subcorpus]) -> list[str]:
    """Return each validation or test set's prefix for its metric names, such as `news`, `de-en` or `news_de-en`."""
    directions = [re.sub(r"[^\w.-]", "_", f"{subcorpus.source}-{subcorpus.target}") for subcorpus in subcorpora]
    shown = directions if len(set(directions)) > 1 else [""] * len(subcorpora)
    return ["_".join(filter(None, (subcorpus.name, name))) for subcorpus, name in zip(subcorpora, shown, strict=True)]


def per_set_scores(data: ParallelDataModule) -> list[str]:
    """Return the names of the metrics of the individual validation sets, such as `de-en_bleu`."""
    prefixes = dict.fromkeys(filter(None, score_prefixes(data.subcorpora("valid"))))
    return [f"{prefix}_{score}" for prefix in prefixes for score in SCORES]


def is_bleu_usable(data: ParallelDataModule) -> bool:
    """Whether BLEU is usable: at least 5% of validation references have four words. Without 4-grams, it is always 0."""

    def judge() -> bool:
        examples = data.examples("valid")
        references = [texts[1] for texts in examples[:: 1 + len(examples) // _SAMPLED_REFERENCES]]
        tokenize = make_bleu(data.bleu_tokenizer or bleu_tokenizer_for(references)).tokenizer
        return 20 * sum(len(tokenize(text).split()) >= 4 for text in references) >= len(references)

    return data.cached("can BLEU move", judge)


class Evaluation:
    """Translates and scores the validation or test split `name`, batch by batch.

    Attributes:
        searched: The full results of the latest search. The translator sets this, since `translate` returns only texts.
    """

    def __init__(
        self, data: ParallelDataModule, name: str, translate: Callable[[list[str], Direction], list[str]]
    ) -> None:
        self._data = data
        self._subcorpora = data.subcorpora(name)
        self._numbers = data.subcorpus_numbers(name)
        self._directions = data.directions(name)
        self._translate = translate
        self._waiting: list[Example] = []
        self._translated: list[tuple[Example, str]] = []
        self.searched: list[Translation] = []
        self._features: dict[int, list[float]] = {}  # by example number, as is `_chrf`
        self._chrf: dict[int, float] = {}

    def add(self, examples: Sequence[Example]) -> None:
        """Queue a batch's examples. They are translated once enough have gathered, since small searches are slow."""
        self._waiting += examples
        if len(self._waiting) >= _TRANSLATED_AT_ONCE:
            self.translate_waiting()

    def translate_waiting(self) -> None:
        """Translate the queued examples with the current weights."""
        for direction in dict.fromkeys(self._directions):
            chosen = [
                example for example in self._waiting if self._directions[self._numbers[example.number]] == direction
            ]
            if chosen:
                self.searched = []
                texts = self._translate([example.text for example in chosen], direction)
                self._translated += zip(chosen, texts, strict=True)
                for example, result in zip(chosen, self.searched, strict=False):
                    if result["tokens"] and len(self.searched) == len(chosen):
                        scored = result["text"], result["log_prob"], result["tokens"]
                        self._features[example.number] = calibration_features(example.text, *scored)
        self._waiting = []

    def finish(self) -> tuple[dict[str, float], dict[str, str]]:
        """Return the scores over all ranks, and their signatures. Those without a prefix are means over the sets."""
        self.translate_waiting()
        prefixes = score_prefixes(self._subcorpora)
        sets: dict[str, list[tuple[Example, str]]] = {}
        for example, text in sorted(pair for of_rank in gather(self._translated) for pair in of_rank):
            sets.setdefault(prefixes[self._numbers[example.number]], []).append((example, text))
        by_set = {prefix: self._score(translated) for prefix, translated in (sets or {"": []}).items()}
        forwards = {
            prefix for prefix, subcorpus in zip(prefixes, self._subcorpora, strict=True) if not subcorpus.is_reverse
        }
        given = [result for prefix, result in by_set.items() if prefix in forwards] or list(by_set.values())
        scores = {name: statistics.fmean(of_set[name] for of_set, _ in given) for name in SCORES}
        for prefix in filter(None, by_set):
            scores |= {f"{prefix}_{name}": value for name, value in by_set[prefix][0].items()}
        used = {name: dict.fromkeys(of_set[name] for _, of_set in by_set.values()) for name in ("bleu", "chrf")}
        return scores, {name: " and ".join(signatures) for name, signatures in used.items()}

    def calibration(self, vocabulary: Vocabulary, beam: int) -> dict[str, Calibration] | None:
        """After `finish`, fit the chrF regression of each direction that has enough lines. All ranks must call this."""
        features = {number: line for of_rank in gather(self._features) for number, line in of_rank.items()}
        keys = [for_direction(vocabulary, direction).direction_key for direction in self._directions]
        lines = defaultdict[str, list[tuple[list[float], float]]](list)
        for number in sorted(features.keys() & self._chrf.keys()):
            lines[keys[self._numbers[number]]].append((features[number], self._chrf[number]))
        return {
            key: fit_calibration(rows, beam) for key, rows in lines.items() if len(rows) >= MIN_CALIBRATION_LINES
        } or None

    def _score(self, translated: list[tuple[Example, str]]) -> tuple[dict[str, float], dict[str, str]]:
        tokenizer = self._data.tokenizers[-1]
        references = [
            [unicodedata.normalize("NFC", tokenizer.join_subwords(line)) for line in example.references]
            for example, _ in translated
        ]
        texts = [text for _, text in translated]
        corpus = score_translations(texts, references, self._data.bleu_tokenizer, tokenizer.lowercase)
        with_text = without_blanks(references)
        numbers = itertools.compress((example.number for example, _ in translated), with_text)
        self._chrf.update(zip(numbers, corpus.sentence_chrf, strict=False))
        counts = string_statistics(texts, with_text, tokenizer.lowercase).sum(0)
        scores = {"bleu": corpus.bleu, "chrf": corpus.chrf}
        scores |= {name: string_score(name, counts) for name in STRING_SCORES}
        return scores, {"bleu": corpus.signature, "chrf": corpus.chrf_signature}


class SearchTuning(AddOn):
    """Tunes a translator's default search options in validation, since a weak model repeats itself and stops early.

    Each validation raises the length penalty from 1 for as long as that improves the mean of BLEU and chrF. Below
    12 BLEU that mean is noisy, so the last validation tries every penalty up to 2.

    Args:
        no_repeat: Block repeated n-grams of this many tokens. Raise it, or pass None, if the tokens are characters.
        lines: The maximum number of validation lines on which the length penalty is tuned. To save time,
            validations before the last use a third of them.
        mbr: Give a weak model minimum Bayes risk decoding with this many samples as its default: always below
            5 BLEU on the tuning lines, and below 12 if it scores better there. It is slower than beam search.
    """

    def __init__(
        self,
        no_repeat: Positive[int] | None = 4,
        lines: Positive[int] = 200,
        mbr: Positive[int] | None = None,
    ) -> None:
        super().__init__()
        self.no_repeat = no_repeat
        self.lines = lines
        self.mbr = mbr

    def check(self, task: Any) -> None:
        require(hasattr(task, "translate"), "SearchTuning needs a Translator.")

    def start_epoch(self, task: Any) -> None:
        _set_defaults(task, no_repeat=self.no_repeat)

    def evaluate(self, task: Any, split: str) -> dict[str, float]:
        if task.trainer.state.fn != "fit" or task.trainer.sanity_checking:
            return {}
        data = task.data
        subcorpora = data.subcorpora(split)
        rows = [row for row, number in enumerate(data.subcorpus_numbers(split)) if not subcorpora[number].is_reverse]
        lines = self.lines if task.trainer.should_stop else self.lines / 3
        rows = rows[:: math.ceil(len(rows) / lines)]
        rows = rows[task.trainer.global_rank :: task.trainer.world_size]
        texts = data.examples(split)
        examples = [Example(row, texts[row][0], texts[row][1:]) for row in rows]

        def try_search(**options: Any) -> tuple[float, float]:
            """Return the mean of BLEU and chrF, and BLEU."""
            evaluation = Evaluation(data, split, functools.partial(_translate, task, options))
            evaluation.add(examples)
            scores, _ = evaluation.finish()
            return (scores["bleu"] + scores["chrf"]) / 2, scores["bleu"]

        best, chosen, bleu = -_MIN_GAIN, _LENGTH_PENALTIES[0], 0.0
        for penalty in _LENGTH_PENALTIES:
            score, its_bleu = try_search(length_penalty=penalty, mbr=0)
            bleu = max(bleu, its_bleu)
            if score >= best + _MIN_GAIN:
                best, chosen = score, penalty
            elif not (task.trainer.should_stop and bleu < _WEAK_BLEU):
                break
        _set_defaults(task, length_penalty=chosen)
        if self.mbr:
            mbr = {"mbr": self.mbr, "top_k": _MBR_TOP_K}
            uses_mbr = bleu < _MBR_BELOW_BLEU
            if _MBR_BELOW_BLEU <= bleu < _WEAK_BLEU:
                uses_mbr = try_search(**mbr)[0] >= best + _MIN_GAIN
            if uses_mbr != bool(task.vocabulary.search_defaults.get("mbr")):
                kind = "minimum Bayes risk decoding (slower; --mbr 0 turns it off)" if uses_mbr else "beam search"
                say(f"Search      a beam gets {bleu:.1f} BLEU on a sample of validation lines. The default is {kind}")
            _set_defaults(task, **mbr if uses_mbr else dict.fromkeys(mbr))
        return {"length_penalty": chosen}


def _translate(task: Any, options: dict[str, Any], lines: list[str], direction: Direction) -> list[str]:
    with warnings.catch_warnings(action="ignore"), torch.autocast(task.device.type, enabled=False):
        return task.translate(lines, task.test_beam, **options, **direction.given())


def _set_defaults(task: Any, **options: Any) -> None:
    defaults = {**(task.vocabulary.search_defaults or {}), **options}
    task.set_vocabulary(dataclasses.replace(task.vocabulary, search_defaults=defaults))
