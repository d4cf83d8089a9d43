"""Scoring the translations of a validation or test split, and calibrating and tuning the search on them."""

import dataclasses
import functools
import itertools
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
from lit_seq.data.prepare import Section
from lit_seq.errors import require, say
from lit_seq.part import NonNegative, Positive
from lit_seq.ranks import gather
from lit_seq.scoring.calibration import MIN_LINES, Calibration, features_of, fit_calibration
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
_JUDGED = 1000
_LENGTH_PENALTIES = (1.0, 1.2, 1.4, 1.6, 2.0)
_LEAST_GAIN = 0.1
_MBR_TOP_K = 20


def score_prefixes(sections: Sequence[Section]) -> list[str]:
    """Return how each section's own scores are told from the others', such as `news`, `de-en` or `news_de-en`."""
    directions = [re.sub(r"[^\w.-]", "_", f"{section.source}-{section.target}") for section in sections]
    shown = directions if len(set(directions)) > 1 else [""] * len(sections)
    return ["_".join(filter(None, (section.name, name))) for section, name in zip(sections, shown, strict=True)]


def own_scores(data: ParallelDataModule) -> list[str]:
    """Return the names of the scores that the validation sets have for themselves, such as `de-en_bleu`."""
    prefixes = dict.fromkeys(filter(None, score_prefixes(data.sections("valid"))))
    return [f"{prefix}_{score}" for prefix in prefixes for score in SCORES]


def can_bleu_move(data: ParallelDataModule) -> bool:
    """Whether one validation reference in twenty has four words. Without such runs, BLEU is 0 whatever is written."""

    def judge() -> bool:
        examples = data.examples("valid")
        references = [texts[1] for texts in examples[:: 1 + len(examples) // _JUDGED]]
        tokenize = make_bleu(data.bleu_tokenizer or bleu_tokenizer_for(references)).tokenizer
        return 20 * sum(len(tokenize(text).split()) >= 4 for text in references) >= len(references)

    return data.cached("can BLEU move", judge)


class Evaluation:
    """One pass over the split `name`.

    Attributes:
        searched: Where a translator leaves the results of the search behind `translate`, which returns only texts.
    """

    def __init__(
        self, data: ParallelDataModule, name: str, translate: Callable[[list[str], Direction], list[str]]
    ) -> None:
        self._data, self._sections, self._numbers = data, data.sections(name), data.section_numbers(name)
        self._directions, self._translate = data.directions(name), translate
        self._waiting: list[Example] = []
        self._translated: list[tuple[Example, str]] = []
        self.searched: list[Translation] = []
        self._features: dict[int, list[float]] = {}  # by example, as is the next
        self._chrf: dict[int, float] = {}

    def add(self, examples: Sequence[Example]) -> None:
        """Take a batch's examples. They wait for others, since search is slow on so few."""
        self._waiting += examples
        if len(self._waiting) >= _TRANSLATED_AT_ONCE:
            self.translate_waiting()

    def translate_waiting(self) -> None:
        """Translate the examples so far, with the weights as they are now."""
        for direction in dict.fromkeys(self._directions):
            if chosen := [each for each in self._waiting if self._directions[self._numbers[each.number]] == direction]:
                self.searched = []
                self._translated += zip(chosen, self._translate([each.text for each in chosen], direction), strict=True)
                for example, found in zip(chosen, self.searched, strict=False):
                    if found["tokens"] and len(self.searched) == len(chosen):
                        scored = found["text"], found["log_prob"], found["tokens"]
                        self._features[example.number] = features_of(example.text, *scored)
        self._waiting = []

    def finish(self) -> tuple[dict[str, float], dict[str, str]]:
        """Return the scores over all ranks, and their signatures. Those without a prefix are means over the sets."""
        self.translate_waiting()
        prefixes, sets = score_prefixes(self._sections), dict[str, list[tuple[Example, str]]]()
        for example, text in sorted(pair for of_rank in gather(self._translated) for pair in of_rank):
            sets.setdefault(prefixes[self._numbers[example.number]], []).append((example, text))
        found = {prefix: self._score(translated) for prefix, translated in (sets or {"": []}).items()}
        forwards = {prefix for prefix, each in zip(prefixes, self._sections, strict=True) if not each.is_reverse}
        given = [each for prefix, each in found.items() if prefix in forwards] or list(found.values())
        scores = {name: statistics.fmean(of_set[name] for of_set, _ in given) for name in SCORES}
        for prefix in filter(None, found):
            scores |= {f"{prefix}_{name}": value for name, value in found[prefix][0].items()}
        used = {name: dict.fromkeys(of_set[name] for _, of_set in found.values()) for name in ("bleu", "chrf")}
        return scores, {name: " and ".join(signatures) for name, signatures in used.items()}

    def calibration(self, vocabulary: Vocabulary, beam: int) -> dict[str, Calibration] | None:
        """After `finish`, fit each direction that has enough lines. All ranks must call this."""
        features = {number: line for of_rank in gather(self._features) for number, line in of_rank.items()}
        keys = [for_direction(vocabulary, direction).direction_key for direction in self._directions]
        lines = defaultdict[str, list[tuple[list[float], float]]](list)
        for number in sorted(features.keys() & self._chrf.keys()):
            lines[keys[self._numbers[number]]].append((features[number], self._chrf[number]))
        return {key: fit_calibration(found, beam) for key, found in lines.items() if len(found) >= MIN_LINES} or None

    def _score(self, translated: list[tuple[Example, str]]) -> tuple[dict[str, float], dict[str, str]]:
        tokenizer = self._data.tokenizers[-1]
        references = [
            [unicodedata.normalize("NFC", tokenizer.join_subwords(line)) for line in example.references]
            for example, _ in translated
        ]
        texts = [text for _, text in translated]
        found = score_translations(texts, references, self._data.bleu_tokenizer, tokenizer.lowercase)
        with_text = without_blanks(references)
        numbers = itertools.compress((example.number for example, _ in translated), with_text)
        self._chrf.update(zip(numbers, found.sentence_chrf, strict=False))
        counts = string_statistics(texts, with_text, tokenizer.lowercase).sum(0)
        scores = {"bleu": found.bleu, "chrf": found.chrf} | {name: string_score(name, counts) for name in STRING_SCORES}
        return scores, {"bleu": found.signature, "chrf": found.chrf_signature}


class SearchTuning(AddOn):
    """Gives a translator its own defaults for the search, since a weak model repeats itself and stops early.

    Each validation raises the penalty from 1 for as long as that raises the mean of BLEU and chrF.

    Args:
        no_repeat: No run of this many tokens occurs twice. Raise it, or pass None, if the tokens are characters.
        lines: The most validation lines that choose the penalty.
        mbr: While BLEU on those lines is below `mbr_below`, the default is minimum Bayes risk decoding with this many
            samples. It is slower than beam search, and gives a weak model a far better chrF.
        mbr_below: That BLEU.
    """

    def __init__(
        self,
        no_repeat: Positive[int] | None = 4,
        lines: Positive[int] = 200,
        mbr: Positive[int] | None = None,
        mbr_below: NonNegative[float] = 5.0,
    ) -> None:
        super().__init__()
        self.no_repeat = no_repeat
        self.lines = lines
        self.mbr = mbr
        self.mbr_below = mbr_below

    def check(self, task: Any) -> None:
        require(hasattr(task, "translate"), "SearchTuning needs a Translator.")

    def start_epoch(self, task: Any) -> None:
        _set_defaults(task, no_repeat=self.no_repeat)

    def evaluate(self, task: Any, split: str) -> dict[str, float]:
        if task.trainer.state.fn != "fit" or task.trainer.sanity_checking:
            return {}
        data, trainer, sections = task.data, task.trainer, task.data.sections(split)
        rows = [row for row, number in enumerate(data.section_numbers(split)) if not sections[number].is_reverse]
        rows, texts = rows[:: -(-len(rows) // self.lines)], data.examples(split)
        own = [Example(row, texts[row][0], texts[row][1:]) for row in rows[trainer.global_rank :: trainer.world_size]]
        best, chosen, bleu = -_LEAST_GAIN, _LENGTH_PENALTIES[0], 0.0
        for penalty in _LENGTH_PENALTIES:
            (evaluation := Evaluation(data, split, functools.partial(_translate, task, penalty))).add(own)
            scores, _ = evaluation.finish()
            if (score := (scores["bleu"] + scores["chrf"]) / 2) < best + _LEAST_GAIN:
                break
            best, chosen, bleu = score, penalty, scores["bleu"]
        _set_defaults(task, length_penalty=chosen)
        if self.mbr:
            is_weak = bleu < self.mbr_below
            if is_weak != bool(task.vocabulary.search_defaults.get("mbr")):
                kind = "minimum Bayes risk decoding (slower; --mbr 0 turns it off)" if is_weak else "beam search"
                say(f"Search      at a BLEU of {bleu:.1f}, the default is {kind}")
            _set_defaults(task, mbr=self.mbr if is_weak else None, top_k=_MBR_TOP_K if is_weak else None)
        return {"length_penalty": chosen}


def _translate(task: Any, penalty: float, lines: list[str], direction: Direction) -> list[str]:
    with warnings.catch_warnings(action="ignore"), torch.autocast(task.device.type, enabled=False):
        return task.translate(lines, task.test_beam, length_penalty=penalty, mbr=0, **direction.given())


def _set_defaults(task: Any, **options: Any) -> None:
    task.set_vocabulary(
        dataclasses.replace(task.vocabulary, search_defaults={**(task.vocabulary.search_defaults or {}), **options})
    )
