"""BLEU and chrF of a validation or test split, which may hold several sets and directions."""

import statistics
import unicodedata
from collections.abc import Callable, Sequence

from lit_seq.batch import Example
from lit_seq.data.directions import score_prefixes
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.ranks import gather
from lit_seq.scoring.bleu import TranslationScores, score_translations
from lit_seq.tokenization.frames import Direction

_SCORES = ("bleu", "chrf")
_TRANSLATED_AT_ONCE = 512


def own_scores(data: ParallelDataModule) -> list[str]:
    """Return the names of the scores that the validation sets have for themselves, such as `de-en_bleu`."""
    prefixes = dict.fromkeys(filter(None, score_prefixes(data.sections("valid"))))
    return [f"{prefix}_{score}" for prefix in prefixes for score in _SCORES]


class Evaluation:
    """One pass over the split `name`."""

    def __init__(
        self, data: ParallelDataModule, name: str, translate: Callable[[list[str], Direction], list[str]]
    ) -> None:
        self._data, self._sections, self._numbers = data, data.sections(name), data.section_numbers(name)
        self._directions, self._translate = data.directions(name), translate
        self._waiting: list[Example] = []
        self._translated: list[tuple[Example, str]] = []

    def add(self, examples: Sequence[Example]) -> None:
        """Take a batch's examples. They wait for others, since search is slow on so few."""
        self._waiting += examples
        if len(self._waiting) >= _TRANSLATED_AT_ONCE:
            self.translate_waiting()

    def translate_waiting(self) -> None:
        """Translate the examples so far, with the weights as they are now."""
        for direction in dict.fromkeys(self._directions):
            if chosen := [each for each in self._waiting if self._directions[self._numbers[each.number]] == direction]:
                self._translated += zip(chosen, self._translate([each.text for each in chosen], direction), strict=True)
        self._waiting = []

    def finish(self) -> tuple[dict[str, float], str]:
        """Return the scores over all ranks, and BLEU's signature. `bleu` and `chrf` are means over the sets."""
        self.translate_waiting()
        prefixes, sets = score_prefixes(self._sections), dict[str, list[tuple[Example, str]]]()
        for example, text in sorted(pair for of_rank in gather(self._translated) for pair in of_rank):
            sets.setdefault(prefixes[self._numbers[example.number]], []).append((example, text))
        found = {prefix: self._score(translated) for prefix, translated in (sets or {"": []}).items()}
        forwards = {prefix for prefix, each in zip(prefixes, self._sections, strict=True) if not each.is_reverse}
        given = [each for prefix, each in found.items() if prefix in forwards] or list(found.values())
        scores = {name: statistics.fmean(getattr(each, name) for each in given) for name in _SCORES}
        for prefix in filter(None, found):
            scores |= {f"{prefix}_{name}": getattr(found[prefix], name) for name in _SCORES}
        return scores, " and ".join(dict.fromkeys(each.signature for each in found.values()))

    def _score(self, translated: list[tuple[Example, str]]) -> TranslationScores:
        tokenizer = self._data.tokenizers[-1]
        references = [
            [unicodedata.normalize("NFC", tokenizer.join_subwords(line)) for line in example.references]
            for example, _ in translated
        ]
        texts = [text for _, text in translated]
        return score_translations(texts, references, self._data.bleu_tokenizer, tokenizer.lowercase)
