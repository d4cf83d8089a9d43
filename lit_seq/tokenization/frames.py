"""How a translator is told what to do with a source."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lit_seq.special_ids import EOS


class Direction(NamedTuple):
    """What a user may say beside the sources. `Translator.search` explains each. None leaves it to the model."""

    to: str | None = None
    source_language: str | None = None
    source_prefix: str | None = None

    def given(self) -> dict[str, Any]:
        """Return what is said, as arguments of `translate`."""
        return {name: value for name, value in self._asdict().items() if value is not None}


class Frame(NamedTuple):
    """The ids before and after a source's own, which tell a model its `Direction`."""

    start: tuple[int, ...] = ()
    end: tuple[int, ...] = (EOS,)

    def around(self, ids: Sequence[int]) -> list[int]:
        """Return a source as the model reads it."""
        return [*self.start, *ids, *self.end]

    def within(self, source: list[int]) -> list[int]:
        """Undo `around`."""
        return source[len(self.start) : -len(self.end)]

    @property
    def size(self) -> int:
        """The tokens that it adds."""
        return len(self.start) + len(self.end)
