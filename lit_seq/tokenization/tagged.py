"""Tags that tell a translator which language to write (Johnson et al. 2017), or that its source is generated."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lit_seq.tokenization.frames import Direction, Frame
from lit_seq.tokenization.tokenizers import Tokenizer


class Wrapped(Tokenizer):
    """A tokenizer with further ids after its own.

    Args:
        plain: That tokenizer, whose settings this one gives as its own.
    """

    def __init__(self, plain: Tokenizer) -> None:
        super().__init__(plain.lowercase, plain.marker, plain.file)
        self.plain = plain

    def _extend(self, tokens: Iterable[str]) -> None:
        self.has_unknown, self._tokens = self.plain.has_unknown, [*self.plain.tokens, *tokens]

    def describe(self) -> dict[str, Any]:
        return self.plain.describe()

    @property
    def tokens(self) -> list[str]:
        return self._tokens

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise TypeError("Load the plain tokenizer, and then wrap it.")

    def save(self, prefix: Path) -> list[Path]:
        return self.plain.save(prefix)


class Tagged(Wrapped):
    """A tokenizer, with further ids that no text encodes to. Such a tag takes the place of a source's end.

    Args:
        languages: Those that have a tag. One more tag marks generated sources.
    """

    def __init__(self, plain: Tokenizer, languages: Sequence[str]) -> None:
        super().__init__(plain)
        self.named_languages, self.generated = list(languages), len(plain)
        self._extend(["<generated text>", *(f"<to {language}>" for language in languages)])

    def frame(self, direction: Direction) -> Frame:
        return self.plain.frame(direction)._replace(
            end=(self.generated + 1 + self.named_languages.index(direction.to),)
        )

    def fit(self, lines: Iterable[str], threads: int = 1) -> None:
        raise TypeError("Fit the plain tokenizer, and then tag it.")

    def encode(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        return self.plain.encode(lines, threads)

    def decode(self, ids: Sequence[int]) -> str:
        return self.plain.decode([index for index in ids if index < self.generated])

    def state_dict(self) -> dict[str, Any]:
        return self.plain.state_dict() | {"tags": {"languages": self.named_languages}}


def untagged(tokenizer: Tokenizer) -> Tokenizer:
    """Return a tokenizer without any tags that it has."""
    return tokenizer.plain if isinstance(tokenizer, Wrapped) else tokenizer
