"""Overlapping character n-grams, as units for a sentence embedder."""

from collections.abc import Sequence

from lit_seq.errors import require_positive
from lit_seq.special_ids import UNK
from lit_seq.tokenization.tokenizers import _Listed


class CharacterNGrams(_Listed):
    """Takes every run of `n` characters, across words too, with a space added at each end of the line.

    Args:
        n: The characters in a unit.
        size: The most entries in the vocabulary, the end of line and the unknown unit included.
        min_count: Rarer units are unknown.
        lowercase: Lower-case all text.
        marker: The suffix, such as `@@`, of subwords that are joined before reading.
    """

    def __init__(
        self,
        n: int = 3,
        size: int | None = 200_000,
        min_count: int = 1,
        lowercase: bool = False,
        marker: str | None = None,
    ) -> None:
        require_positive(n=n)
        super().__init__(size, min_count, lowercase, marker, file=None, unknown="<unk>", end="</s>")
        self.n = n

    def split(self, line: str) -> list[str]:
        words = self.normalize(self.join_subwords(line)).split()
        text = f" {' '.join(words)} " if words else ""
        return [text[start : start + self.n] for start in range(len(text) - self.n + 1)]

    def decode(self, ids: Sequence[int]) -> str:
        units = ["\ufffd" * self.n if index == UNK else self.tokens[index] for index in ids]
        return "".join([*units[:1], *(unit[-1] for unit in units[1:])]).strip()
