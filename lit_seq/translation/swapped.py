"""Noticing that fine-tuning data runs against the model's direction."""

import warnings
from typing import TYPE_CHECKING

from lit_seq.messages import warn

if TYPE_CHECKING:
    from lit_seq.translation.translator import Translator

_PAIRS = 32
_LONGEST = 500  # characters
_CLEARLY_LESS = 0.75


def warn_if_swapped(model: "Translator") -> None:
    """Warn if a trained model finds the first training pairs far likelier with their sides exchanged."""
    data = model.data
    (sources, targets), tokenizers, direction = data.train_stores, data.tokenizers, data.directions("train")[0]
    rows = data.selection.rows[data.section_numbers("train")[data.selection.rows] == 0]
    rows = rows[:: -(-len(rows) // _PAIRS) or 1].tolist()
    sides = [
        [tokenizer.decode(store.line(row))[:_LONGEST] for row in rows]
        for store, tokenizer in ((sources, tokenizers[0]), (targets, tokenizers[-1]))
    ]

    def loss(sources: list[str], targets: list[str]) -> float:
        scores = model.score(sources, targets, **direction.given())
        return -sum(each["log_prob"] for each in scores) / max(1, sum(each["tokens"] for each in scores))

    with warnings.catch_warnings(action="ignore"):
        given, swapped = loss(*sides), loss(*reversed(sides))
    if swapped < _CLEARLY_LESS * given:
        warn(
            f"The source and the target look swapped: the model's loss is {given:.1f} as they are, and {swapped:.1f} "
            "the other way round. Unless it is to learn a new direction, exchange --data.source and --data.target."
        )
