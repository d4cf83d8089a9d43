"""The tokenizer interface, the special ids, and the tokenizers whose vocabulary is a list of strings."""

import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from lit_seq.errors import UserError, require
from lit_seq.part import Part, Positive, Range
from lit_seq.readers.language_codes import match_languages
from lit_seq.readers.lines import read_lines

EOS = 0
"""The end-of-sentence id, which also serves as BOS and as padding. Only a mask says what is padding."""
UNK = 1
"""The id of an out-of-vocabulary token."""

_LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_WORD = re.compile(r"[^ \t\n\r\f\v]+")
_ENTRY = re.compile(r"(.[^ \t]*)([ \t]+-?\d[\d.e+-]*)?[ \t]*")  # a token, which may be a space, and its count or score


class Direction(NamedTuple):
    """The languages and the task prefix of a translation, as in `Translator.search`. None is the model's default."""

    to: str | None = None
    source_language: str | None = None
    source_prefix: str | None = None

    def given(self) -> dict[str, Any]:
        """Return the fields that are set, as keyword arguments of `translate`."""
        return {name: value for name, value in self._asdict().items() if value is not None}


class SourceTemplate(NamedTuple):
    """The prefix and suffix tokens of a source, which tell a model its `Direction`."""

    start: tuple[int, ...] = ()
    end: tuple[int, ...] = (EOS,)

    def wrap(self, ids: Sequence[int]) -> list[int]:
        """Add the prefix and suffix tokens."""
        return [*self.start, *ids, *self.end]

    def unwrap(self, source: list[int]) -> list[int]:
        """Remove the prefix and suffix tokens."""
        return source[len(self.start) : -len(self.end)]

    @property
    def size(self) -> int:
        """The number of tokens added."""
        return len(self.start) + len(self.end)


class Tokenizer(Part, ABC):
    """Encodes lines as token ids, and decodes them. Id 0 is `EOS`, which no text encodes to, and id 1 is `UNK`.

    Args:
        lowercase: Lower-case all text. BLEU then ignores case.
        marker: The suffix with which the text's words are already split into subwords. Left unset, it becomes `@@`
            if a DataModule finds the training text split that way. An empty string keeps the text as it is.
        file: A vocabulary to load instead of fitting one.
    """

    has_unknown = True  # whether any text encodes to UNK
    line_break = EOS  # the id between the lines of a longer text
    named_languages: Sequence[str] = ()  # the languages that `template` has a tag for, in a multilingual translator
    names_source = False  # whether `template` tags the source language as well as the target language
    prefixes: Sequence[str] = ()  # the task prefixes that a pretrained model knows
    columns: Sequence[str] = ()  # the names of the source's columns, if it has several
    factor_ids = range(0)  # the last ids, if they are source factors: each labels the token after it
    _tokens: list[str]

    def __init__(self, lowercase: bool = False, marker: str | None = None, file: str | Path | None = None) -> None:
        self.lowercase = lowercase
        self.marker = (marker or "").strip() or None
        self.file = None if file is None else Path(file).expanduser()

    @abstractmethod
    def fit(self, lines: Iterable[str], threads: int = 1) -> None:
        """Learn the vocabulary from `lines`, or load it if there is a `file`."""

    @abstractmethod
    def encode(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        """Return each line's ids, without the end of line."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of ids that hold no end of line."""

    @property
    def tokens(self) -> list[str]:
        """The token string of each id. A subclass overrides this, or sets `_tokens`."""
        return self._tokens

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return what `fit` learned, as values that JSON can hold."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""

    def fitting_settings(self) -> list[Any]:
        """Return any further cache key for the result of `fit`, beside the text and the constructor's arguments."""
        return []

    def save(self, prefix: Path) -> list[Path]:
        """Write the vocabulary as ordinary files whose names start with `prefix`, and return them."""
        file = prefix.with_name(f"{prefix.name}.vocab")
        text = "".join(f"{token}\n" for token in self.tokens)
        file.write_bytes(text.replace("\r\n", "\r\r\n").encode())  # or a token's final CR would be read as CRLF
        return [file]

    def __len__(self) -> int:
        return len(self.tokens)

    def normalize(self, line: str) -> str:
        """Return the line in Unicode NFC, lower-cased if `lowercase` is set."""
        return unicodedata.normalize("NFC", line.lower() if self.lowercase else line)

    def encode_unfinished(self, line: str) -> tuple[list[int], list[int]]:
        """Encode a prompt that will be continued. Return its ids, and the ids that must not come next."""
        return self.encode([line])[0], []

    def banned_ids(self) -> list[int]:
        """Return the ids that a model must never generate."""
        return [] if self.has_unknown else [UNK]

    def template(self, direction: Direction) -> SourceTemplate:
        """Return a source's prefix and suffix tokens. With `named_languages`, the direction must use those names."""
        if not (prefix := direction.source_prefix):
            return SourceTemplate()
        alone, word, joined = self.encode([prefix.strip(), "a", f"{prefix.lstrip()}a"])
        has_own_space = prefix.endswith(" ") and joined[-len(word) :] == word
        return SourceTemplate(tuple(joined[: -len(word)] if has_own_space else alone))

    def match_languages(self, names: Sequence[str]) -> list[str]:
        """Map each name to its entry in `named_languages`. A name without one is returned as it is."""
        return match_languages(names, self.named_languages)

    def join_subwords(self, line: str) -> str:
        """Join the subwords that end in `marker` into words."""
        if self.marker is None or self.marker not in line:
            return line
        return line.replace(f"{self.marker} ", "").removesuffix(self.marker)


class _ListTokenizer(Tokenizer):
    """The base class of tokenizers whose vocabulary lists the commonest tokens, by descending frequency.

    Args:
        size: The maximum size of a fitted vocabulary, including the end of line and the unknown token.
        min_count: Tokens that occur fewer times in the training text are unknown.
        marker: The BPE suffix of already segmented text, whose subwords are joined before tokenising. `@@` is detected.
        file: A vocabulary list to load whole: one token a line, optionally followed by a count.
    """

    unknown = "<unk>"
    end = "</s>"

    def __init__(
        self,
        size: Annotated[int, Range(gt=2)] | None = None,
        min_count: Positive[int] = 1,
        lowercase: bool = False,
        marker: str | None = None,
        file: str | Path | None = None,
    ) -> None:
        super().__init__(lowercase, marker, file)
        self.size = size
        self.min_count = min_count
        self.load_state_dict({"units": []})

    @abstractmethod
    def split(self, line: str) -> Iterable[str]:
        """Cut a line into tokens."""

    def fit(self, lines: Iterable[str], threads: int = 1) -> None:
        tokens = self._commonest(lines) if self.file is None else self._read(self.file)
        require(tokens, f"The vocabulary is empty. Check {self.file or 'the training text and min_count'}.")
        self.load_state_dict({"units": tokens})

    def _commonest(self, lines: Iterable[str]) -> list[str]:
        counts = Counter(chain.from_iterable(map(self.split, lines)))
        del counts[self.unknown]
        return [token for token, count in counts.most_common(self.size and self.size - 2) if count >= self.min_count]

    def _read(self, file: Path) -> list[str]:
        """Return a vocabulary file's ordinary tokens. Only the first entry that equals `end` is taken for `EOS`."""
        tokens = []
        for number, line in enumerate(read_lines(file), 1):
            if not line.strip(" \t") and not self.split(line):  # for `Characters`, a space is a token
                continue
            if not (entry := _ENTRY.fullmatch(line)):
                raise UserError(
                    f"{file}, line {number}: {line!r:.40} is not a token with at most a number after it. "
                    "A vocabulary list has one token a line."
                )
            tokens.append(self.normalize(entry[1]))
        if (end := self.normalize(self.end)) in tokens:
            tokens.remove(end)
        return [token for token in dict.fromkeys(tokens) if token != self.unknown]

    def encode(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        find = self._ids.get
        return [[find(token, UNK) for token in self.split(line)] for line in lines]

    def state_dict(self) -> dict[str, Any]:
        return {"units": self._tokens[2:]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._tokens = [self.end, self.unknown, *state["units"]]
        self._ids = {token: index for index, token in enumerate(self._tokens) if index != EOS}


class Words(_ListTokenizer):
    """Splits at spaces and tabs, for text that is already tokenised.

    Args:
        size: The maximum size of a fitted vocabulary, including the end of line and the unknown word.
        min_count: Words that occur fewer times in the training text are unknown.
        marker: The BPE suffix of already segmented text. Subwords are joined for output and scoring. `@@` is detected.
        file: A vocabulary list to load whole: one word a line, optionally followed by a count.
        unknown: The string that stands for an unknown word in the text.
        end: The end-of-sentence token in `file`. In the text itself, that string is an ordinary word.
    """

    def __init__(
        self,
        size: int | None = 50_000,
        min_count: int = 1,
        lowercase: bool = False,
        marker: str | None = None,
        file: str | Path | None = None,
        unknown: str = "<unk>",
        end: str = "</s>",
    ) -> None:
        self.unknown = unicodedata.normalize("NFC", unknown.lower() if lowercase else unknown)
        self.end = end
        super().__init__(size, min_count, lowercase, marker, file)

    def split(self, line: str) -> list[str]:
        return _WORD.findall(self.normalize(line))

    def decode(self, ids: Sequence[int]) -> str:
        return self.join_subwords(" ".join(self._tokens[index] for index in ids))


class Characters(_ListTokenizer):
    """Takes every character, spaces included, as a token."""

    def split(self, line: str) -> str:
        return self.normalize(self.join_subwords(line))

    def decode(self, ids: Sequence[int]) -> str:
        return "".join("\ufffd" if index == UNK else self._tokens[index] for index in ids)


class CharacterNGrams(_ListTokenizer):
    """Tokenises into overlapping character n-grams, across words too, with a space added at each end of the line.

    Args:
        n: The number of characters in an n-gram.
        size: The maximum size of the vocabulary, including the end of line and the unknown n-gram.
        min_count: N-grams that occur fewer times in the training text are unknown.
        lowercase: Lower-case all text.
        marker: The BPE suffix of already segmented text, whose subwords are joined before tokenising. `@@` is detected.
    """

    def __init__(
        self,
        n: Positive[int] = 3,
        size: int | None = 200_000,
        min_count: int = 1,
        lowercase: bool = False,
        marker: str | None = None,
    ) -> None:
        super().__init__(size, min_count, lowercase, marker)
        self.n = n

    def split(self, line: str) -> list[str]:
        words = self.normalize(self.join_subwords(line)).split()
        text = f" {' '.join(words)} " if words else ""
        return [text[start : start + self.n] for start in range(len(text) - self.n + 1)]

    def decode(self, ids: Sequence[int]) -> str:
        ngrams = ["\ufffd" * self.n if index == UNK else self.tokens[index] for index in ids]
        return "".join([*ngrams[:1], *(ngram[-1] for ngram in ngrams[1:])]).strip()


def as_lines(lines: Iterable[str], name: str = "lines") -> list[str]:
    """Return the lines that a caller passed, refusing anything but a collection of strings."""
    return list(checked_lines(lines, name))


def checked_lines(lines: Iterable[str], name: str) -> Iterator[str]:
    """Yield the caller's lines, raising a `UserError` for any non-string. Lone surrogates become U+FFFD."""
    kind = type(lines)
    require(not isinstance(lines, str), f"{name} must be a list of strings. For one line, pass [line].")
    require(not isinstance(lines, os.PathLike), f"{name} must be a list of strings. Read the file's lines first.")
    require(
        not isinstance(lines, Mapping) and not hasattr(kind, "columns"),  # a data frame yields its columns' names
        f'{name} must be a list of strings, but is a {kind.__name__}. Pass its column of text, as in table["text"].',
    )
    for number, line in enumerate(lines):
        if not isinstance(line, str):
            raise UserError(f"{name}[{number}] is a {type(line).__name__}, not a string.")
        yield line if line.isascii() else _SURROGATE.sub("\ufffd", line)


def is_blank(line: str) -> bool:
    """Whether a line is invisible: it holds only spaces, control characters and format characters such as U+200B."""
    return all(char.isspace() or unicodedata.category(char) in ("Cc", "Cf") for char in line)


def one_line(text: str) -> str:
    """Replace every kind of line break by a space, so that output stays line-aligned with input."""
    return _LINE_BREAK.sub(" ", text)
