"""What a model keeps of how it was made, for its model card. It holds no path."""

from typing import Any, TypedDict


class Provenance(TypedDict, total=False):
    """Each entry may be missing.

    Attributes:
        examples: The pairs or lines of the latest run's training text, each counted once.
        tokens: Their target tokens.
        steps: How many steps the weights have taken in that run.
        scores: Those of its latest validation.
        signatures: How BLEU and chrF were computed.
        scored_at: The step of that validation.
        validated: How many pairs or lines it had.
    """

    examples: int
    tokens: int
    steps: int
    scores: dict[str, float]
    signatures: dict[str, str]
    scored_at: int
    validated: int


def of_training(data: Any) -> Provenance:
    """Return the size of a DataModule's training text."""
    lengths = data.train_stores[-1].lengths
    lengths = lengths[data.selection.rows] if hasattr(data, "selection") else lengths
    return Provenance(examples=len(lengths) // _directions(data), tokens=int(lengths.sum()) // _directions(data))


def of_validation(task: Any, scores: dict[str, float]) -> Provenance:
    """Return what a validation in `fit` adds."""
    return Provenance(
        scores={name: float(value) for name, value in scores.items() if name != "tokens"},
        signatures=dict(task.signatures),
        scored_at=task.global_step,
        validated=len(task.data.examples("valid")) // _directions(task.data),
    )


def _directions(data: Any) -> int:
    return 2 if getattr(data, "both_ways", False) else 1
