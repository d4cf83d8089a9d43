"""Minimal pairs, as in BLiMP (Warstadt et al. 2020): is the acceptable sentence the likelier one?"""

import itertools
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, TypedDict

from lit_seq.errors import require
from lit_seq.readers.named_columns import Table

if TYPE_CHECKING:
    from lit_seq.language_model.model import LanguageModel

ALL = "(all)"
_PAIRS_AT_ONCE = 1024


class GroupRow(TypedDict):
    """A group's pairs, and how many are right, are tied and so wrong, and hold an unknown token."""

    group: str
    pairs: int
    correct: int
    ties: int
    unknown: int
    accuracy: float


def judge_pairs(task: "LanguageModel", table: Table) -> list[GroupRow]:
    """Return a row for each group and one for all, given the columns of the good and the bad sentence and any group."""
    groups, total, rows = defaultdict[str, Counter[str]](Counter), Counter[str](), map(table.texts, table.rows)
    require(len(set(table.chosen[:2])) == 2, "good and bad name the same column. Give each its own.")
    while block := list(itertools.islice(rows, _PAIRS_AT_ONCE)):
        scores = iter(task.score([sentence for cells in block for sentence in cells[:2]]))
        for cells, good, bad in zip(block, scores, scores, strict=True):
            require(all(cells[:2]), f"Pair {total['pairs'] + 1} lacks a sentence. Fill it in, or remove the row.")
            is_tied = good["token_texts"] == bad["token_texts"] or good["log_prob"] == bad["log_prob"]
            counts = {"pairs": 1, "correct": int(not is_tied and good["log_prob"] > bad["log_prob"])}
            counts |= {"ties": int(is_tied), "unknown": int(any(good["token_unknown"] + bad["token_unknown"]))}
            for counter in (total, *(groups[name] for name in cells[2:])):
                counter.update(counts)
    require(total, "The table holds no pairs.")
    return [
        GroupRow(
            group=name,
            pairs=each["pairs"],
            correct=each["correct"],
            ties=each["ties"],
            unknown=each["unknown"],
            accuracy=each["correct"] / each["pairs"],
        )
        for name, each in (*groups.items(), (ALL, total))
    ]
