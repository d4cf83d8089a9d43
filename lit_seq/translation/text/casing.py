"""Detecting the case of a sentence, and truecasing it to match the training text."""

import enum
import functools
from collections.abc import Callable

import numpy as np

from lit_seq.tokenization.tokenizers import UNK, Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.spans import pattern

_WORD = pattern(r"[\p{L}\p{M}]+(?:[-'’][\p{L}\p{M}]+)*")
_WORD_NOT_AFTER_STOP = pattern(rf"(?<![.!?]\s|[\p{{L}}\p{{M}}'’-]){_WORD.pattern}")
_INNER_STOP = pattern(r"[.!?]\s")
_FIRST_WORD = pattern(r"[\s\p{P}]*+([\p{L}\p{M}]+)")
_UNCASED = pattern(r"\p{Lo}")
_IN_CAPITALS = pattern(r"(?<![\w=/\\'’-]|\w\.)\p{Lu}[\p{Lu}\p{M}ß'’-]{2,}+(?![\w=/\\]|\.\w)")  # but not MAX_SIZE
_LONG_SMALL_WORD = pattern(r"(?<!\S)\p{Ll}{5}")  # a headline leaves only such as "the" and "with" in lower case
_MIN_TITLE_WORDS = 3
_LETTERS_PER_TOKEN = 2.5  # a tokenizer cuts a name or an acronym into shorter pieces than a word
_CAPITAL_COST = 1.5  # in nats: any word has a capital now and then, at the start of a sentence


class Case(enum.Enum):
    """How a sentence is cased."""

    USUAL = enum.auto()
    UPPER = enum.auto()
    LOWER = enum.auto()
    TITLE = enum.auto()

    @classmethod
    def of(cls, text: str) -> "Case":
        """Detect the case of a sentence. One in a caseless script is `USUAL`, even if it holds an acronym."""
        if text.replace("ß", "").isupper() and sum(map(str.isupper, text)) > 1:
            case = cls.UPPER
        elif text.islower():
            case = cls.LOWER
        elif text.istitle() and len(text.split()) >= _MIN_TITLE_WORDS and not _INNER_STOP.search(text):
            case = cls.TITLE
        else:
            return cls.USUAL
        return cls.USUAL if _UNCASED.search(text) else case


def starts_small(text: str) -> bool:
    """Whether the text starts with a word in lower case."""
    return bool((first := _FIRST_WORD.match(text)) and first[1].islower())


def capitalize(text: str) -> str:
    """Give the first word a capital, if it has none."""
    if (first := _FIRST_WORD.match(text)) and first[1].islower():
        return text[: first.start(1)] + first[1].capitalize() + text[first.end() :]
    return text


class Truecaser:
    """Spells each word in its likeliest case, under a unigram model of the token `counts`."""

    def __init__(self, tokenizer: Tokenizer, counts: np.ndarray) -> None:
        self._tokenizer = tokenizer
        self._costs = -np.log((counts + 0.1) / (counts + 0.1).sum())
        self._costs[UNK] = 2 * self._costs.max()
        self._likeliest = functools.lru_cache(2**16)(self._find_likeliest)
        self._if_known = functools.lru_cache(2**16)(self._find_if_known)

    def __call__(self, text: str) -> str:
        return _WORD.sub(lambda word: self._likeliest(word[0]), text)

    def for_sentence(self, sentence: str) -> Callable[[str], str]:
        """Return a function that truecases any part of this sentence. In mixed case, it spares names and acronyms."""
        case = Case.of(sentence)
        if case in (Case.UPPER, Case.LOWER):
            return self
        if case is Case.TITLE or self._is_headline(sentence):
            return functools.partial(_WORD_NOT_AFTER_STOP.sub, lambda word: self._if_known(word[0]))
        if _IN_CAPITALS.search(sentence):
            return functools.partial(_IN_CAPITALS.sub, lambda word: self._if_known(word[0]))
        return str

    def _is_headline(self, sentence: str) -> bool:
        """Whether all but short words have capitals, and too many for names or German nouns to explain."""
        if _LONG_SMALL_WORD.search(sentence):
            return False
        capitalized = filter(str.istitle, _WORD_NOT_AFTER_STOP.findall(sentence)[1:])
        lowered = [word for word in map(self._if_known, capitalized) if word.islower()]
        if len(lowered) < _MIN_TITLE_WORDS:
            return False
        return sum(len(ids) == 1 for ids in self._tokenizer.encode(lowered)) >= _MIN_TITLE_WORDS

    def _find_if_known(self, word: str) -> str:
        """Return the likeliest spelling of a word that the tokenizer knows. A name or an acronym stays as it is."""
        likeliest = self._likeliest(word)
        written, ids = self._tokenizer.encode([word, likeliest])
        is_known = UNK not in ids and len(ids) <= max(1, len(word) / _LETTERS_PER_TOKEN)
        is_token = len(written) == 1 and written != [UNK]
        is_acronym = word.isupper() and len(word) > 1 and (len(word) == 2 or is_token)
        return likeliest if is_known and not is_acronym and word[0].isupper() else word

    def without_first_capital(self, text: str) -> str:
        """Return the text with its first word in lower case, unless that word always has a capital."""
        first = _FIRST_WORD.match(text)
        if first and first[1].istitle() and self._likeliest(first[1], 4 * _CAPITAL_COST).islower():
            return text[: first.start(1)] + first[1].lower() + text[first.end() :]
        return text

    def _find_likeliest(self, word: str, capital_cost: float = _CAPITAL_COST) -> str:
        small = word.lower().replace("i\u0307", "i")
        smalls = [small, small.replace("ss", "ß")] if word.isupper() else [small]
        spellings = [*smalls, *map(str.capitalize, smalls), *map(str.title, smalls), word.upper()]
        costs = [self._costs[ids].sum() for ids in self._tokenizer.encode(spellings)]
        return spellings[np.argmin(np.add(costs, [capital_cost * (not form.islower()) for form in spellings]))]


@functools.lru_cache(maxsize=16)
def truecasers(vocabulary: Vocabulary) -> tuple[Truecaser, Truecaser]:
    """Return the truecasers of the source language and of the target language.

    A checkpoint has token counts only for the targets. Source counts are estimated from token ranks by Zipf's law,
    since a tokenizer lists its tokens from common to rare. With a shared tokenizer, the target counts are subtracted.
    """
    counts = np.array(vocabulary.counts, float)
    is_byte = np.array([token.startswith("<0x") for token in vocabulary.source.tokens])
    of_source = ~is_byte / (np.cumsum(~is_byte) + 10) * counts.sum() / 20
    if len(vocabulary.tokenizers) == 1:
        of_source = np.maximum(of_source - counts, of_source / 50)
    return Truecaser(vocabulary.source, of_source), Truecaser(vocabulary.target, counts)
