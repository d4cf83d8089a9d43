"""Moved."""

from typing import Any

from lit_seq.data import prepare


def TrainingText(corpora: Any, *others: Any) -> prepare.TrainingText:
    return prepare.TrainingText([prepare.Section(corpora)], *others)
