"""Edits text before a model translates it, and afterwards."""

import bisect
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple, Self

import regex

from lit_seq.errors import UserError, require, require_choice
from lit_seq.messages import warn
from lit_seq.tokenization.frames import Direction
from lit_seq.tokenization.segments import is_blank, one_line
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.languages import towards
from lit_seq.translation.text.alignment import (
    MAX_ALIGNED_TOKENS,
    Force,
    Link,
    count_words,
    link_sentences,
    word_weights,
)
from lit_seq.translation.text.casing import truecasers
from lit_seq.translation.text.glossary import Glossary, read_terms
from lit_seq.translation.text.habits import habits_of
from lit_seq.translation.text.preparing import Sentence, prepare
from lit_seq.translation.text.restoring import Draft
from lit_seq.translation.text.scripts import Range
from lit_seq.translation.text.sentences import halve, separator, split_sentences
from lit_seq.translation.text.spans import Kind, Span, find_markup, find_numbers, find_protected, mask

MAX_WORD_TOKENS = 200
"""A word with more tokens, and more than any line trained on, is not translated."""
_TERMS = regex.compile(f"{Kind.TERM.value}+")
_RUNAWAY = 1.8  # times the usual length: such a translation repeats itself, and is not worth aligning
_MOST_SPANS = 200  # in what is translated at once, since placing each takes a pass over the words


@dataclass(frozen=True)
class TextOptions:
    """The arguments of `translate` that concern text and not search. `Translator.search` explains them."""

    sentences: Literal["auto", "split", "keep"] = "auto"
    protect: bool = True
    protect_pattern: str | Sequence[str] = ()
    glossary: Mapping[str, str] | str | os.PathLike[str] | Glossary | None = None
    alignment: bool = False
    to: str | None = None
    source_language: str | None = None
    source_prefix: str | None = None

    @classmethod
    def take(cls, options: dict[str, Any]) -> Self:
        """Remove these from all the `options` of `translate`."""
        return cls(**{each.name: options.pop(each.name) for each in fields(cls) if each.name in options})


class Part(NamedTuple):
    """What of a line is translated at once: where it is, the sentence, and its ids if it needs translating."""

    range: Range
    sentence: Sentence
    ids: list[int]

    def untranslated(self, prefix: str) -> str:
        """Return the part as it is, after `prefix` unless it starts so."""
        written = self.sentence.written
        return written if written.startswith(prefix) else f"{prefix} {written}"


class Editor:
    """Cuts lines into parts that a model can translate, and makes lines of its translations.

    Args:
        vocabulary: The model's.
        force: Scores given translations with the model. The sources that it gets are in their frame.
        options: What the user asked for.
    """

    def __init__(self, vocabulary: Vocabulary, force: Force, options: TextOptions = TextOptions()) -> None:
        require_choice("sentences", options.sentences, "auto", "split", "keep")
        require(isinstance(options.protect, bool), f"protect must be True or False, but is {options.protect!r}.")
        self.vocabulary = towards(vocabulary, Direction(options.to, options.source_language, options.source_prefix))
        self._habits, framed = habits_of(self.vocabulary), self.vocabulary.framed
        self._force: Force = lambda pairs: force([(framed(source), target) for source, target in pairs])
        self._splits = options.sentences == "split" or (
            options.sentences == "auto" and not self._habits.several_sentences
        )
        self._keeps_markup = options.protect and self._habits.keeps_markup
        self._keeps_numbers = options.protect and self._habits.keeps_numbers
        patterns = options.protect_pattern
        self._patterns = list(
            map(_compiled, [patterns] if isinstance(patterns, str | regex.Pattern) else patterns or ())
        )
        terms = read_terms(options.glossary) if isinstance(options.glossary, str | os.PathLike) else options.glossary
        require(isinstance(terms, Glossary | Mapping | None), "glossary must be a dict of terms, or a table's path.")
        self._glossary = terms if isinstance(terms, Glossary) else Glossary(terms or {})
        self.aligns = options.alignment

    def split(self, line: str) -> list[Part]:
        """Return the parts of a line that holds no line break. None is longer than what the model was trained on."""
        if is_blank(line):
            return []
        spans = find_protected(line, self._keeps_markup, self._patterns)
        spans += self._glossary.find(mask(line, spans) if spans else line)
        if self._keeps_numbers:
            spans += find_numbers(mask(line, spans) if spans else line)
        spans.sort()
        masked = mask(line, spans) if spans else line
        sentences = split_sentences(line, spans, self._habits.language, self._splits)
        if not self._has_words(masked):
            sentences = [(0, len(line))]
        return [part for sentence in sentences for part in self._fit(line, masked, spans, *sentence)]

    def _fit(self, line: str, masked: str, spans: list[Span], start: int, end: int) -> Iterator[Part]:
        written, longest = line[start:end], self.vocabulary.longest
        within = spans[bisect.bisect_left(spans, (start,)) : bisect.bisect_left(spans, (end,))]
        within = [span._replace(start=span.start - start, end=span.end - start) for span in within]
        if self._has_words(masked[start:end]):
            sentence = prepare(written, within, self.vocabulary)
            (ids,) = self.vocabulary.source.encode([sentence.source])
            is_long = len(ids) > longest + (len(sentence.source) > sentence.length) or len(within) > _MOST_SPANS
            if is_long and (halves := halve(masked, start, end)):
                warn(f"Sentences longer than any in training ({longest} tokens) are split, and translated in parts.")
                for half in halves:
                    yield from self._fit(line, masked, spans, *half)
                return
            if len(ids) <= max(longest + 1, MAX_WORD_TOKENS):
                yield Part((start, end), sentence, ids)
                return
            warn(f"Words of over {max(longest, MAX_WORD_TOKENS)} tokens are left as they are.")
        yield Part((start, end), Sentence(_with_terms(written, within), "", []), [])

    def _has_words(self, masked: str) -> bool:
        """Whether there is anything for the model to do. One term alone needs none, but two must be put in order."""
        if len(_TERMS.findall(masked)) > 1:
            return True
        return any(map(str.isalpha, masked)) if self._habits.needs_letters else not is_blank(masked)

    def restore(self, drafts: Sequence[tuple[Part, str, str]]) -> list[str]:
        """Return the finished translation of each part, given what the model wrote and the prefix that it had to."""
        truecaser, is_strict = truecasers(self.vocabulary)[1], self._keeps_markup and self._habits.translates
        found = [
            Draft(
                part.sentence, text, prefix, is_strict or (self._keeps_markup and bool(part.sentence.held)), truecaser
            )
            for part, text, prefix in drafts
        ]
        passages = [draft.passages() for draft in found if draft.needs_alignment]
        weights = word_weights(passages, self.vocabulary, self._force, _RUNAWAY * self.vocabulary.length_ratio)
        return [draft.finish(next(weights) if draft.needs_alignment else None) for draft in found]

    def join(self, line: str, parts: Sequence[Part], translations: Sequence[str]) -> tuple[str, list[Range]]:
        """Return the translation of a line, given those of its parts, and where each is in it."""
        pieces, ranges, at = [], [], 0
        for number, text in enumerate(translations):
            is_last = number + 1 == len(parts)
            pieces.append(
                text if is_last else text + separator(line, parts[number].range, parts[number + 1].range, text)
            )
            ranges.append((at, at + len(text)))
            at += len(pieces[-1])
        return "".join(pieces), ranges

    def align(self, sources: Sequence[str], targets: Sequence[str]) -> list[list[Link]]:
        """Return the links between the words of given pairs: by sentences, if both sides have as many."""
        require(len(sources) == len(targets), f"There are {len(sources):,} sources but {len(targets):,} targets.")
        pairs = []
        for source, target in zip(map(one_line, sources), map(one_line, targets), strict=True):
            sides = [split_sentences(text, find_markup(text), self._habits.language) for text in (source, target)]
            if len(sides[0]) != len(sides[1]) or not self._splits:
                sides = [[(0, len(source))], [(0, len(target))]]
            for text, ranges, tokenizer in zip(
                (source, target), sides, (self.vocabulary.source, self.vocabulary.target), strict=True
            ):
                longest = max(map(len, tokenizer.encode([text[start:end] for start, end in ranges])), default=0)
                require(
                    longest <= MAX_ALIGNED_TOKENS,
                    f"The line that starts {text[:40]!r} has {longest:,} tokens to align at once, and the limit is "
                    f"{MAX_ALIGNED_TOKENS:,}. Split the pair into sentences.",
                )
            pairs.append((source, target, list(zip(*sides, strict=True))))
        return self.link(pairs)

    def link(self, pairs: Sequence[tuple[str, str, Sequence[tuple[Range, Range]]]]) -> list[list[Link]]:
        """Return the links between the words of sources and targets, given which of their ranges belong together."""
        sentences = [(source[slice(*i)], target[slice(*j)]) for source, target, ranges in pairs for i, j in ranges]
        found = iter(link_sentences(sentences, self.vocabulary, self._force))
        return [
            count_words(source, target, [(i[0] + x, j[0] + y) for i, j in ranges for x, y in next(found)])
            for source, target, ranges in pairs
        ]


def _compiled(text: Any) -> regex.Pattern[str]:
    try:
        return regex.compile(getattr(text, "pattern", text), getattr(text, "flags", 0))
    except (regex.error, TypeError) as error:
        raise UserError(f"The pattern to protect, {text!r}, is no regular expression: {error}.") from None


def _with_terms(written: str, spans: Sequence[Span]) -> str:
    starts = [0, *(span.end for span in spans)]
    return (
        "".join(written[at : span.start] + span.text for at, span in zip(starts, spans, strict=False))
        + written[starts[-1] :]
    )
