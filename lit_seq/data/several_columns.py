"""The settings of a DataModule whose source has several columns."""

from collections.abc import Sequence
from typing import NamedTuple

from lit_seq.errors import require
from lit_seq.tokenization.columns import Columns
from lit_seq.tokenization.tokenizers import Tokenizer

Names = str | int | list[str | int] | None


class SourceColumns(NamedTuple):
    """The names of the source's columns with the factors last, how many those are, and which hold tags."""

    names: list[str]
    factors: int
    tags: list[str] | None

    @classmethod
    def of(cls, source: Names, factors: Names, tags: Names, target: str | int | None) -> "SourceColumns | None":
        """Check the settings. A source of one plain column gives None."""
        texts, labels, tagged = map(_listed, (source, factors, tags))
        names = [*texts, *labels]
        require(texts or not labels, "factors label the words of a source. Name that with `source`.")
        if len(names) < 2:
            require(not tagged, "tags names some of the columns of a source that has several. Leave it out.")
            return None
        require(len({*names, str(target)}) > len(names), "A column is named twice in source, factors and target.")
        require(set(tagged) <= set(texts), f"tags must be among the source's columns: {', '.join(texts)}.")
        require(not labels or texts[0] not in tagged, f"factors label the words of {texts[0]}, which tags names too.")
        return cls(names, len(labels), None if tags is None else tagged)

    def around(self, tokenizer: Tokenizer) -> Columns:
        """Return the source's tokenizer, yet to be fitted."""
        return Columns(tokenizer, *self)


def require_same_columns(given: SourceColumns | None, tokenizer: Tokenizer) -> None:
    """Refuse data whose columns are not those that a model reads. Their names may differ, but not their order."""
    known = SourceColumns(list(tokenizer.columns), tokenizer.factors, None) if isinstance(tokenizer, Columns) else None
    shapes = [each and (len(each.names), each.factors) for each in (given, known)]
    is_shuffled = given and known and given.names != known.names and sorted(given.names) == sorted(known.names)
    require(
        shapes[0] == shapes[1] and not (is_shuffled and not "".join(tokenizer.columns).isdecimal()),
        f"This model reads {_worded(known)}, and the data has {_worded(given)}. Set --data.source as in its training.",
    )


def _worded(columns: SourceColumns | None) -> str:
    if columns is None:
        return "one source column"
    factors = f", with the last {columns.factors} as --data.factors" * bool(columns.factors)
    return f"the source columns {', '.join(columns.names)}{factors}"


def _listed(names: Names | Sequence[str]) -> list[str]:
    return [str(each) for each in ([names] if isinstance(names, str | int) else names or ())]
