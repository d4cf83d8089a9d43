"""What a model keeps of how it was made, for its model card. It holds no path."""

from typing import TYPE_CHECKING, Any, TypedDict

from lit_seq.data.directions import is_named
from lit_seq.data.module import TextDataModule
from lit_seq.training.run_folder import RunFolder

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task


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
        sides: The source's and the target's language, for a vocabulary of release 0.1.0, which does not hold them.
    """

    examples: int
    tokens: int
    steps: int
    scores: dict[str, float]
    signatures: dict[str, str]
    scored_at: int
    validated: int
    sides: list[str]


def of_training(data: TextDataModule) -> Provenance:
    """Return what is known as a run starts."""
    lengths = data.train_stores[-1].lengths
    lengths = lengths[data.selection.rows] if hasattr(data, "selection") else lengths
    return Provenance(examples=len(lengths) // _readings(data), tokens=int(lengths.sum()) // _readings(data))


def of_validation(task: "Task", scores: dict[str, float]) -> Provenance:
    """Return what a validation in `fit` adds."""
    return Provenance(
        scores={name: float(value) for name, value in scores.items() if name != "tokens"},
        signatures=dict(task.signatures),
        scored_at=task.global_step,
        validated=len(task.data.examples("valid")) // _readings(task.data),
    )


def _readings(data: TextDataModule) -> int:
    return 1 + getattr(data, "both_ways", False)


def of_checkpoint(checkpoint: dict[str, Any], stored: Provenance | None) -> Provenance:
    """Return a checkpoint's own record; or for one of release 0.1.0, what its run folder knew."""
    found = Provenance(steps=checkpoint["global_step"]) if checkpoint.get("global_step") else Provenance()
    if stored is not None:
        return stored | found
    run = checkpoint.get("callbacks", {}).get(RunFolder.__name__, {})
    data = run.get("config", {}).get("data", {}).get("init_args", {})
    sides = [data.get("source"), data.get("target")]
    if all(isinstance(side, str) and is_named(side) for side in sides):
        found["sides"] = sides
    for step, score in run.get("best", ()):
        if step == found.get("steps"):
            found |= Provenance(scores={run["monitor"].removeprefix("val_"): score}, scored_at=step)
    return found
