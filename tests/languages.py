"""Made-up languages that translate word for word, with enough words for sentences to differ."""

import functools
import random

_SOUNDS = {"one": ("ptkmn", "aiu"), "two": ("bdglrs", "eoa"), "three": ("fvzwhj", "yieo"), "four": ("бвгдж", "аоу")}
_MEANINGS = range(150)


@functools.cache
def _words(language):
    consonants, vowels = _SOUNDS[language]
    syllables = [consonant + vowel for consonant in consonants for vowel in vowels]
    return random.Random(0).sample([first + second for first in syllables for second in syllables], len(_MEANINGS))


def sentences(language, count, seed=0):
    """For one seed, the n-th sentence means the same in every language."""
    rng, weights = random.Random(seed), [1 / (meaning + 10) for meaning in _MEANINGS]
    return [" ".join(rng.choices(_words(language), weights, k=rng.randint(6, 12))) for _ in range(count)]


def pairs(count, seed=0):
    return list(zip(sentences("one", count, seed), sentences("two", count, seed), strict=True))
