"""Which of a model's settings may differ from those in its checkpoint."""

import re
from typing import Any

from lit_seq.errors import require
from lit_seq.part import Description, differences, list_changes
from lit_seq.tasks.checkpoint import SECTION
from lit_seq.training.resume import ExactResume

_FOR_TRAINING = re.compile(r".*dropout.*|init|frequency_bias|max_norm|norm_type|.*vectors|frozen|cost|.*_penalty")
_FREE_ON_RESUME = re.compile(
    r"model\.(optimizer\.(lr|clip)|schedule.*|.*dropout\w*|label_smoothing|test_beam|adaptations.*|compile)"
)


def check_resume(checkpoint: dict[str, Any], model: Description) -> str:
    """Refuse the changed settings that a run cannot take up halfway, and return the others in words."""
    changes = differences(checkpoint[SECTION]["model"], model, "model")
    fixed = {name: change for name, change in changes.items() if not _FREE_ON_RESUME.fullmatch(name)}
    require(
        not fixed,
        f"A resumed run must keep its model, but {list_changes(fixed)}. "
        "To start a new run from these weights, use --init_from with a new --out.",
    )
    require(
        checkpoint.get("optimizer_states") and ExactResume.__name__ in checkpoint.get("callbacks", ()),
        "This checkpoint holds weights only, and no run to resume. Fine-tune it with --init_from.",
    )
    return list_changes(changes)


def refuse_other_shape(checkpoint: dict[str, Any], model: Description) -> None:
    """Refuse settings under which the same weights would compute something else."""
    changes = differences(checkpoint[SECTION]["model"]["init_args"], model["init_args"], "model")
    shape = {
        name: change
        for name, change in changes.items()
        if name.startswith(("model.network", "model.embeddings", "model.head"))
        and not _FOR_TRAINING.fullmatch(name.rpartition(".")[2])
    }
    require(not shape, f"The checkpoint does not fit these settings: {list_changes(shape)}.")
