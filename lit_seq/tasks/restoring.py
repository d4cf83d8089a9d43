"""Putting a task into a checkpoint and back, and which of its settings may differ by then."""

import re
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from lightning.fabric.utilities.apply_func import apply_to_collection
from lightning.pytorch import LightningDataModule

import lit_seq
from lit_seq.errors import require
from lit_seq.messages import say
from lit_seq.part import Description, build, differences, list_changes, plain
from lit_seq.tasks.checkpoint import FORMAT, SECTION, check_format, refusing_damage
from lit_seq.tasks.gradients import diverged
from lit_seq.tasks.provenance import of_checkpoint
from lit_seq.tasks.size_limit import no_larger_than
from lit_seq.training.fine_tuning import resume_fine_tuning
from lit_seq.training.resume import ExactResume

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task

T = TypeVar("T", bound="Task")

_FOR_TRAINING = re.compile(
    r".*dropout.*|init|frequency_bias|max_norm|norm_type|.*vectors|morphemes|frozen|cost|.*_penalty|lora"
)
_FOR_NEW_WEIGHTS = re.compile(r"\.(init|head_start|frequency_bias|(target_)?vectors)$")
_FREE_ON_RESUME = re.compile(
    r"model\.(optimizer\.(lr|clip)|schedule.*|.*dropout\w*|label_smoothing|test_beam|adaptations.*|compile"
    r"|head_start|sample_prompt)"
)


def save_task(task: "Task", checkpoint: dict[str, Any]) -> None:
    """Add our section to Lightning's checkpoint."""
    if not task.is_finite():
        raise diverged(task, task.global_step)
    model = task.describe()
    checkpoint.setdefault(SECTION, {}).update(
        format=FORMAT,
        version=lit_seq.__version__,
        model=model,
        optimization=_optimization(task),
        varied=list(differences(task._started_as or model, model, "model")),
        schedule=task.schedule.state_dict(),
        tokens_seen=task.tokens_seen,
        fine_tuning_lr=task.fine_tuning_lr,
        provenance={name: value for name, value in task.provenance.items() if name != "steps"},
        add_ons=[add_on.run_state() for add_on in task.add_ons],
    )
    checkpoint[SECTION].update(task.run_state())
    for name in (task.CHECKPOINT_HYPER_PARAMS_KEY, LightningDataModule.CHECKPOINT_HYPER_PARAMS_KEY):
        checkpoint.pop(name, None)  # the description has the settings, and these may hold objects that need pickle
    for name in checkpoint.keys() - {"state_dict"}:  # one of NumPy's numbers would make `weights_only` refuse the file
        checkpoint[name] = apply_to_collection(checkpoint[name], np.generic, np.generic.item)


def _optimization(task: "Task") -> dict[str, Description]:
    """Describe the optimizer and the schedule, which a subclass need not have among its arguments."""
    return {"optimizer": task.optimizer.describe(), "schedule": task.schedule.describe()}


def restore_task(task: "Task", checkpoint: dict[str, Any]) -> None:
    """Check that a checkpoint fits the task, and in `fit`, take up its run. A second call does nothing."""
    check_format(checkpoint)
    if checkpoint[SECTION].get("is_restored"):
        return
    checkpoint[SECTION]["is_restored"] = True
    if task.trainer.state.fn != "fit":
        _refuse_other_shape(checkpoint, task.describe())
        checkpoint.pop("callbacks", None)  # Lightning would ask for all the callbacks of the run
        return
    if changes := check_resume(checkpoint, task):
        say(f"Changed     {changes}")
    checkpoint["callbacks"].pop("Timer", None)  # `Budget` has the time, whether or not there was a limit
    section = checkpoint[SECTION]
    task.schedule.load_state_dict(section["schedule"])
    task.tokens_seen, task.fine_tuning_lr = section["tokens_seen"], section.get("fine_tuning_lr")
    task.provenance |= section.get("provenance", {})
    for add_on, state in zip(task.add_ons, section.get("add_ons", ()), strict=True):
        add_on.load_run_state(state)
    task.load_run_state(section)


def described_in(checkpoint: dict[str, Any], kind: type[T], **settings: Any) -> T:
    """Build a checkpoint's model, which must be a `kind`, without its weights and with any `settings` replaced."""
    description = checkpoint[SECTION]["model"]
    with refusing_damage(), no_larger_than(checkpoint["state_dict"], [description, plain(settings, "A setting")]):
        task = build(description | {"init_args": description["init_args"] | settings})
        for name, part in checkpoint[SECTION].get("optimization", {}).items():
            if name not in description["init_args"] and not settings:
                setattr(task, name, build(part))
    require(isinstance(task, kind), f"The checkpoint holds a {type(task).__name__}, not a {kind.__name__}.")
    return task


def take_weights(task: "Task", checkpoint: dict[str, Any]) -> None:
    """Give a task the weights and the tokenizers of a checkpoint, and nothing of its run."""
    _refuse_other_shape(checkpoint, task.describe())
    with refusing_damage(), no_larger_than(checkpoint["state_dict"], task.describe()):
        missing, unused = task.load_state_dict(checkpoint["state_dict"], strict=False)
    unused = [name for name in unused if name.startswith(("network.", "embeddings.", "head."))]
    require(not unused, f"The checkpoint is damaged: its settings leave no place for {', '.join(unused[:3])}.")
    missing = [name for name in missing if not name.startswith("add_ons.")]
    require(not missing, f"The checkpoint is damaged, or is another model's: it lacks {', '.join(missing[:3])}.")
    task.fine_tuning_lr = checkpoint[SECTION].get("fine_tuning_lr")
    with refusing_damage():
        task.provenance = of_checkpoint(checkpoint, checkpoint[SECTION].get("provenance"))


def check_resume(checkpoint: dict[str, Any], task: "Task") -> str:
    """Refuse the changed settings that a run cannot take up halfway, and return the others in words."""
    section = checkpoint[SECTION]
    if section.get("fine_tuning_lr"):
        resume_fine_tuning(task, section["optimization"])
    changes = differences(section["model"], task.describe(), "model")
    changes |= differences(section.get("optimization", {}), _optimization(task), "model")
    fixed = {
        name: change
        for name, change in changes.items()
        if not _FREE_ON_RESUME.fullmatch(name) and name not in section.get("varied", ())
    }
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


def refuse_other_start(checkpoint: dict[str, Any], model: Description) -> None:
    """Refuse new settings of how weights start, which would be ignored: they start from the checkpoint."""
    changes = differences(checkpoint[SECTION]["model"]["init_args"], model["init_args"], "model")
    ignored = {
        name: change for name, change in changes.items() if _FOR_NEW_WEIGHTS.search(name) and change[1] is not None
    }
    require(not ignored, f"The weights start from the checkpoint, but {list_changes(ignored)}. Leave that setting out.")


def _refuse_other_shape(checkpoint: dict[str, Any], model: Description) -> None:
    """Refuse settings under which the same weights would compute something else."""
    changes = differences(checkpoint[SECTION]["model"]["init_args"], model["init_args"], "model")
    shape = {
        name: change
        for name, change in changes.items()
        if name.startswith(("model.network", "model.embeddings", "model.head"))
        and not _FOR_TRAINING.fullmatch(name.rpartition(".")[2])
    }
    cure = " A trained model brings its own network: leave out the recipe." * ("model.network" in shape)
    require(not shape, f"The checkpoint does not fit these settings: {list_changes(shape)}.{cure}")
