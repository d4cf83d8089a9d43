"""The scores of the translations of a validation or test split, which may hold several sets and directions."""

import statistics
import unicodedata
from collections.abc import Callable, Sequence

from lit_seq.batch import Example
from lit_seq.data.directions import score_prefixes
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.ranks import gather
from lit_seq.scoring.bleu import bleu_tokenizer_for, make_bleu, score_translations, without_blanks
from lit_seq.scoring.strings import STRING_SCORES, string_score, string_statistics
from lit_seq.tokenization.frames import Direction

SCORES = ("bleu", "chrf", *STRING_SCORES)
_TRANSLATED_AT_ONCE = 512
_JUDGED = 1000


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

    return data.once("can BLEU move", judge)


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

    def _score(self, translated: list[tuple[Example, str]]) -> tuple[dict[str, float], dict[str, str]]:
        tokenizer = self._data.tokenizers[-1]
        references = [
            [unicodedata.normalize("NFC", tokenizer.join_subwords(line)) for line in example.references]
            for example, _ in translated
        ]
        texts = [text for _, text in translated]
        found = score_translations(texts, references, self._data.bleu_tokenizer, tokenizer.lowercase)
        counts = string_statistics(texts, without_blanks(references), tokenizer.lowercase).sum(0)
        scores = {"bleu": found.bleu, "chrf": found.chrf} | {name: string_score(name, counts) for name in STRING_SCORES}
        return scores, {"bleu": found.signature, "chrf": found.chrf_signature}
