"""Detecting which of a server's languages a text is in, with py3langid."""

import functools
from collections.abc import Sequence
from typing import TypedDict

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from lit_seq.errors import require
from lit_seq.readers.language_codes import closest_language, offer_languages

_DETECTED_CHARACTERS = 2000
_UNKNOWN_LANGUAGE_PROBABILITY = 0.05


class Detection(TypedDict):
    """A language's code, and py3langid's probability for it in percent; 0 if it was chosen without detection."""

    confidence: int
    language: str


def rank_languages(text: str, codes: Sequence[str]) -> list[Detection]:
    """Rank `codes` by probability for `text`. A language that py3langid does not know ranks as if at 0.05."""
    served = _served_codes(tuple(codes))
    probabilities = dict.fromkeys(served.values(), 0.0)
    for label, probability in _language_identifier().rank(text[:_DETECTED_CHARACTERS]):
        if label in served:
            probabilities[served[label]] += probability
    ranked = sorted(codes, key=lambda code: -probabilities.get(code, _UNKNOWN_LANGUAGE_PROBABILITY))
    return [Detection(confidence=round(100 * probabilities.get(code, 0)), language=code) for code in ranked]


def choose_language(text: str, codes: Sequence[str]) -> Detection:
    """Return the likeliest of two or more `codes`. Raise `UserError` if py3langid knows neither of the top two."""
    best, second, *_ = rank_languages(text, codes)
    is_known = not {best["language"], second["language"]}.isdisjoint(_served_codes(tuple(codes)).values())
    require(is_known, f"The language cannot be detected. Set source to one of {offer_languages('', codes)}.")
    return best


@functools.cache
def _language_identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


@functools.cache
def _served_codes(codes: tuple[str, ...]) -> dict[str, str]:
    """Map py3langid's labels to those of `codes` that they stand for."""
    return {label: code for label in _language_identifier().labels if (code := closest_language(label, codes))}
