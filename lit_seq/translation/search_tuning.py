"""Choosing how a translator searches, on its validation set."""

import dataclasses
import functools
import warnings
from typing import TYPE_CHECKING, Any

import torch

from lit_seq.batch import Example
from lit_seq.errors import require, require_positive
from lit_seq.tasks.add_on import AddOn
from lit_seq.tokenization.frames import Direction
from lit_seq.translation.evaluation import Evaluation

if TYPE_CHECKING:
    from lit_seq.translation.translator import Translator

_PENALTIES = (1.0, 1.2, 1.4, 1.6, 2.0)
_LEAST_GAIN = 0.1


class SearchTuning(AddOn):
    """Gives a translator defaults for `no_repeat` and `length_penalty`, since a weak one loops and stops early.

    Each validation raises the penalty from 1 for as long as that raises the mean of BLEU and chrF.

    Args:
        no_repeat: No run of this many tokens occurs twice. Raise it, or pass None, if the tokens are characters.
        lines: The most validation lines that choose the penalty.
    """

    def __init__(self, no_repeat: int | None = 4, lines: int = 200) -> None:
        super().__init__()
        require_positive(no_repeat=no_repeat, lines=lines)
        self.no_repeat, self.lines = no_repeat, lines

    def check(self, task: Any) -> None:
        require(hasattr(task, "translate"), "SearchTuning needs a Translator.")

    def start_epoch(self, task: Any) -> None:
        _set_defaults(task, no_repeat=self.no_repeat)

    def evaluate(self, task: Any, split: str) -> dict[str, float]:
        if task.trainer.state.fn != "fit" or task.trainer.sanity_checking:
            return {}
        data, trainer, sections = task.data, task.trainer, task.data.sections(split)
        rows = [row for row, number in enumerate(data.section_numbers(split)) if not sections[number].is_reverse]
        rows, texts = rows[:: -(-len(rows) // self.lines)], data.examples(split)
        own = [Example(row, texts[row][0], texts[row][1:]) for row in rows[trainer.global_rank :: trainer.world_size]]
        best, chosen = -_LEAST_GAIN, _PENALTIES[0]
        for penalty in _PENALTIES:
            (evaluation := Evaluation(data, split, functools.partial(_translate, task, penalty))).add(own)
            scores, _ = evaluation.finish()
            if (score := (scores["bleu"] + scores["chrf"]) / 2) < best + _LEAST_GAIN:
                break
            best, chosen = score, penalty
        _set_defaults(task, length_penalty=chosen)
        return {"length_penalty": chosen}


def _translate(task: "Translator", penalty: float, lines: list[str], direction: Direction) -> list[str]:
    with warnings.catch_warnings(action="ignore"), torch.autocast(task.device.type, enabled=False):
        return task.translate(lines, task.test_beam, length_penalty=penalty, **direction.given())


def _set_defaults(task: "Translator", **options: Any) -> None:
    task.bind(dataclasses.replace(task.bound, search_defaults={**(task.bound.search_defaults or {}), **options}))
