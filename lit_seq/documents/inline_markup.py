"""Replaces inline markup with short numbered tags for translation and restores it; unwraps and rewraps lines."""

import bisect
import enum
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import regex

TAG = regex.compile(r"(</?g\d+>|<x\d+/>|\{x\d+\}|<br/>)")
_LEADING = regex.compile(r"(?:\s|</?g\d+>|<x\d+/>|<br/>)*+")
_TRAILING = regex.compile(_LEADING.pattern, regex.REVERSE)
_SPACES = regex.compile(r"[ \t\r\n\f]+")
_PAUSES = ",;:.!?，、；：。！？"
_PAUSE_BONUS = 5  # characters by which a cut may move to follow punctuation


class Role(enum.Enum):
    """The kind of an inline code: paired, standalone, word-like or a line break. The value is its tag's template."""

    OPENING = "<g{}>"
    CLOSING = "</g{}>"
    EMPTY = "<x{}/>"
    WORD = "{{x{}}}"
    BREAK = "<br/>"


class Code(NamedTuple):
    """An inline markup element. `value` is format-specific. An opening code and its closing code share a `name`."""

    role: Role
    value: Any
    name: Any = None


Part = str | Code


class Inline:
    """A paragraph of text and inline markup codes, converted to tagged text for translation and back.

    Args:
        parts: The paragraph's strings and codes, in order.
        wraps: Whether a line break in its text is only a space, as in HTML.

    Attributes:
        text: The tagged text to translate, such as `Press <g1>{x2} twice</g1> now`, without leading and trailing codes.
        has_words: Whether there is a letter in its text.
    """

    def __init__(self, parts: Iterable[Part], wraps: bool = False) -> None:
        self._parts = defaultdict[str, list[Part]](list)  # by their tags
        tagged = self._tagged(parts)
        start = _LEADING.match(tagged).end()
        end = _TRAILING.match(tagged, start).start()
        if _unpaired(tagged[start:end]):
            start = len(tagged) - len(tagged.lstrip())
            end = len(tagged.rstrip())
        self._head, self._source, self._tail = tagged[:start], tagged[start:end], tagged[end:]
        self._wraps = wraps
        self.text = unwrapped(self._source) if wraps else self._source
        self.has_words = any(map(str.isalpha, TAG.sub("", self.text)))

    def _tagged(self, parts: Iterable[Part]) -> str:
        pieces = []
        opened = defaultdict[Any, list[int]](list)
        numbers = itertools.count(1)

        def tag(role: Role, part: Part, name: Any = None) -> str:
            number = opened[name].pop() if role is Role.CLOSING and opened[name] else next(numbers)
            if role is Role.OPENING:
                opened[name].append(number)
            self._parts[role.value.format(number)].append(part)
            return role.value.format(number)

        for is_text, group in itertools.groupby(parts, lambda part: isinstance(part, str)):
            run: list[Any] = list(group)
            if is_text:  # which may itself look like one of our tags
                pieces.append(TAG.sub(lambda literal: tag(Role.WORD, literal[0]), "".join(run)))
            else:
                pieces += [tag(code.role, code, code.name) for code in run]
        return "".join(pieces)

    def restore(self, translation: str) -> list[Part]:
        """Return a translation of `text` as text and codes. Each code comes once, and pairs stay nested.

        If the translation has lost or crossed a tag, its plain text goes where the source's longest text span was.
        """
        has_all = sorted(TAG.findall(translation)) == sorted(TAG.findall(self._source))
        if not has_all or _unpaired(translation) != _unpaired(self._source):
            texts = TAG.split(self._source)[::2]
            tags = TAG.findall(self._source)
            tags.insert(texts.index(max(texts, key=len)), TAG.sub(" ", translation).strip())
            translation = "".join(tags)
        if self._wraps:
            translation = rewrapped(translation, self._source)
        unused = {tag: iter(parts) for tag, parts in self._parts.items()}
        pieces = TAG.split(self._head + translation + self._tail)
        return [next(unused[piece]) if piece in unused else piece for piece in pieces if piece]


def _unpaired(text: str) -> list[str]:
    """Return the opening and closing tags that are left once the properly nested pairs are taken out."""
    left: list[str] = []
    for tag in TAG.findall(text):
        if left and tag == left[-1].replace("<", "</"):
            left.pop()
        elif tag.startswith(("<g", "</g")):
            left.append(tag)
    return left


def unwrapped(text: str) -> str:
    """Return a text on one line, with single spaces."""
    return _SPACES.sub(" ", text)


def rewrapped(translation: str, source: str) -> str:
    """Break a translation into lines at about the places where its source is broken, with the same indents."""
    breaks = [gap for gap in _SPACES.finditer(source) if "\n" in gap[0]]
    ends = [0, *(gap.start() for gap in breaks), len(source)]
    first, *lines = divide(translation, [end - start for start, end in itertools.pairwise(ends)])
    return first + "".join(gap[0] + line for gap, line in zip(breaks, lines, strict=True) if line)


def divide(text: str, lengths: Sequence[int], gaps: regex.Pattern[str] = _SPACES) -> list[str]:
    """Cut a text at `gaps` into parts in proportion to `lengths`. If it has too few words, the last parts are empty."""
    cuts = [gap.start() for gap in gaps.finditer(text) if gap.start()] if len(lengths) > 1 else []
    scale = len(text) / max(sum(lengths), 1)
    chosen = []
    first = 0
    for number, end in enumerate(itertools.accumulate(lengths[:-1][: len(cuts)]), 1):
        stop = max(len(cuts) - (len(lengths) - 1 - number), first + 1)  # which leaves a cut for each later part
        nearest = bisect.bisect(cuts, end * scale, first, stop)
        distances = {
            index: abs(cuts[index] - end * scale) - _PAUSE_BONUS * (text[cuts[index] - 1] in _PAUSES)
            for index in range(max(nearest - 3, first), min(nearest + 3, stop))
        }
        first = min(distances, key=distances.__getitem__) + 1
        chosen.append(cuts[first - 1])
    parts = [text[start:end].strip(" ") for start, end in itertools.pairwise([0, *chosen, len(text)])]
    return parts + [""] * (len(lengths) - len(parts))
