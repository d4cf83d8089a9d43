"""The tokenizer interface, and the tokenizers whose vocabulary is a list of strings."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lit_seq.errors import require, require_positive
from lit_seq.part import Part
from lit_seq.readers.languages import match_languages
from lit_seq.readers.lines import read_lines
from lit_seq.special_ids import EOS, UNK
from lit_seq.tokenization.frames import Direction, Frame

_ENTRY = re.compile(r"(.[^ \t]*)([ \t]+-?\d[\d.e+-]*)?[ \t]*")  # a token, which may be a space, and its count or score


class Tokenizer(Part, ABC):
    """Turns a line into ids and back. Id 0 is the end of a line, which no text encodes to. Id 1 is unknown, if any is.

    Args:
        lowercase: Lower-case all text. BLEU then ignores case.
        marker: The suffix with which the text's words are already split into subwords. Left unset, it becomes `@@`
            if a DataModule finds the training text split that way. An empty string keeps the text as it is.
        file: A vocabulary to load instead of fitting one.
    """

    has_unknown = True
    """Whether any text encodes to the unknown id."""
    line_break = EOS
    """The id that parts the lines of a longer text."""
    named_languages: Sequence[str] = ()
    """Those that its `frame` can name, for a translator that has several."""
    names_source = False
    """Whether that names the source's language as well as the target's."""
    prefixes: Sequence[str] = ()
    """The texts that a pretrained model expects before a source."""
    columns: Sequence[str] = ()
    """The names of a source's columns, if it has several."""
    factor_ids = range(0)
    """The last ids, if they label the token after them and take no place of their own."""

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
    @abstractmethod
    def tokens(self) -> list[str]:
        """How each id is written."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return what `fit` learned, as values that JSON can hold."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up what `state_dict` returned."""

    def fitting_settings(self) -> list[Any]:
        """Return what else decides the result of `fit`, beside the text and the description."""
        return []

    def save(self, prefix: Path) -> list[Path]:
        """Write the vocabulary as ordinary files whose names start with `prefix`, and return them."""
        file = prefix.with_name(f"{prefix.name}.vocab")
        text = "".join(f"{token}\n" for token in self.tokens)
        file.write_bytes(text.replace("\r\n", "\r\r\n").encode())  # or a token's own CR would pass for the line's end
        return [file]

    def __len__(self) -> int:
        return len(self.tokens)

    def normalize(self, line: str) -> str:
        """Return the line in Unicode NFC, lower-cased if that is set."""
        return unicodedata.normalize("NFC", line.lower() if self.lowercase else line)

    def encode_unfinished(self, line: str) -> tuple[list[int], list[int]]:
        """Return the ids of a line that will be continued, and the ids that must not come next."""
        return self.encode([line])[0], []

    def banned_ids(self) -> list[int]:
        """Return the ids that a model must never write."""
        return [] if self.has_unknown else [UNK]

    def frame(self, direction: Direction) -> Frame:
        """Return what surrounds a source. The direction's languages are among `named_languages`, where it has any."""
        if not (prefix := direction.source_prefix):
            return Frame()
        alone, word, joined = self.encode([prefix.strip(), "a", f"{prefix.lstrip()}a"])
        has_own_space = prefix.endswith(" ") and joined[-len(word) :] == word
        return Frame(tuple(joined[: -len(word)] if has_own_space else alone))

    def match_languages(self, names: Sequence[str]) -> list[str]:
        """Return for each name the one of `named_languages` that it stands for, or else itself."""
        return match_languages(names, self.named_languages)

    def join_subwords(self, line: str) -> str:
        """Undo the splitting that `marker` stands for."""
        if self.marker is None or self.marker not in line:
            return line
        return line.replace(f"{self.marker} ", "").removesuffix(self.marker)


class _Listed(Tokenizer):
    """A vocabulary of the commonest units, by falling frequency."""

    def __init__(
        self,
        size: int | None,
        min_count: int,
        lowercase: bool,
        marker: str | None,
        file: str | Path | None,
        unknown: str,
        end: str,
    ) -> None:
        super().__init__(lowercase, marker, file)
        require(size is None or size > 2, f"A vocabulary's size must be above 2, but is {size}.")
        require_positive(min_count=min_count)
        self.size, self.min_count, self.unknown, self.end = size, min_count, unknown, end
        self.load_state_dict({"units": []})

    @abstractmethod
    def split(self, line: str) -> Iterable[str]:
        """Cut a line into units."""

    def fit(self, lines: Iterable[str], threads: int = 1) -> None:
        units = self._commonest(lines) if self.file is None else self._listed(self.file)
        require(units, f"The vocabulary is empty. Check {self.file or 'the training text and min_count'}.")
        self.load_state_dict({"units": units})

    def _commonest(self, lines: Iterable[str]) -> list[str]:
        counts: Counter[str] = Counter()
        for line in lines:
            counts.update(self.split(line))
        del counts[self.unknown]
        return [unit for unit, count in counts.most_common(self.size and self.size - 2) if count >= self.min_count]

    def _listed(self, file: Path) -> list[str]:
        """Return all the units of a vocabulary file. Only the first entry spelled as the end of a line means that."""
        entries = []
        for number, line in enumerate(read_lines(file), 1):
            if not (line.strip(" \t") or self.split(line)):  # a space is a token only where it is a unit
                continue
            entry = _ENTRY.fullmatch(line)
            require(
                entry or not line,
                f"{file}, line {number}: {line!r:.40} is not a token with at most a number after it. "
                "A vocabulary list has one token a line.",
            )
            entries += [self.normalize(entry[1])] if entry else []
        if (end := self.normalize(self.end)) in entries:
            entries.remove(end)
        return [unit for unit in dict.fromkeys(entries) if unit != self.unknown]

    def encode(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        find = self._ids.get
        return [[find(unit, UNK) for unit in self.split(line)] for line in lines]

    @property
    def tokens(self) -> list[str]:
        return self._tokens

    def state_dict(self) -> dict[str, Any]:
        return {"units": self._tokens[2:]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._tokens = [self.end, self.unknown, *state["units"]]
        self._ids = {token: index for index, token in enumerate(self._tokens) if index != EOS}


class Words(_Listed):
    """Splits at spaces and tabs, for text that is already tokenised.

    Args:
        size: The most entries in a fitted vocabulary, the end of line and the unknown word included.
        min_count: Rarer words are unknown.
        marker: The suffix of subwords, which are joined again before output and scoring. `@@` is found unaided.
        file: A vocabulary list to load whole: one word a line, optionally followed by a count.
        unknown: How the text spells an unknown word.
        end: How `file` spells the end of a line. In the text itself, that spelling is an ordinary word.
    """

    _WORD = re.compile(r"[^ \t\n\r\f\v]+")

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
        spelling = unicodedata.normalize("NFC", unknown.lower() if lowercase else unknown)
        super().__init__(size, min_count, lowercase, marker, file, spelling, end)

    def split(self, line: str) -> list[str]:
        return self._WORD.findall(self.normalize(line))

    def decode(self, ids: Sequence[int]) -> str:
        return self.join_subwords(" ".join(self._tokens[index] for index in ids))


class Characters(_Listed):
    """Takes every character, spaces included, as a token.

    Args:
        size: The most entries in a fitted vocabulary, the end of line and the unknown character included.
        min_count: Rarer characters are unknown.
        marker: The suffix of subwords, which are joined before reading. `@@` is found unaided.
        file: A list of characters to load, one a line.
    """

    def __init__(
        self,
        size: int | None = None,
        min_count: int = 1,
        lowercase: bool = False,
        marker: str | None = None,
        file: str | Path | None = None,
    ) -> None:
        super().__init__(size, min_count, lowercase, marker, file, unknown="<unk>", end="</s>")

    def split(self, line: str) -> str:
        return self.normalize(self.join_subwords(line))

    def decode(self, ids: Sequence[int]) -> str:
        return "".join("\ufffd" if index == UNK else self._tokens[index] for index in ids)
