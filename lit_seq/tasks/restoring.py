"""Saving a task to a checkpoint, restoring it, and checking which of its settings may have changed."""

import itertools
from typing import Any, TypedDict, TypeVar

import numpy as np
from lightning.fabric.utilities.apply_func import apply_to_collection
from lightning.pytorch import LightningDataModule, LightningModule

import lit_seq
from lit_seq.errors import require, say
from lit_seq.part import Description, build, classes_in, differences, list_changes, plain
from lit_seq.tasks.checkpoint import FORMAT, SECTION, VOCABULARY, check_and_migrate, reporting_corruption, size_limit
from lit_seq.tasks.gradients import diverged
from lit_seq.training.fine_tuning import resume_fine_tuning
from lit_seq.training.loop import Trainable, attached_trainer

T = TypeVar("T")
Changes = dict[str, tuple[Any, Any]]

_WEIGHTED = ("network", "embeddings", "head")  # the parts of a task that its weights must fit


class Provenance(TypedDict, total=False):
    """Facts about a model's training, for its model card. Any entry may be missing.

    Attributes:
        examples: The pairs or lines of the latest run's training text, each counted once.
        tokens: The number of target tokens in that training text.
        steps: The number of optimizer steps of the latest run.
        scores: The scores of the latest validation.
        signatures: How BLEU and chrF were computed.
        scored_at: The step of the latest validation.
        validated: The number of pairs or lines in the validation set.
    """

    examples: int
    tokens: int
    steps: int
    scores: dict[str, float]
    signatures: dict[str, str]
    scored_at: int
    validated: int


def save_task(task: Any, checkpoint: dict[str, Any]) -> None:
    """Add the `lit_seq` section to Lightning's checkpoint, and make it loadable with `weights_only=True`."""
    if not task.is_finite():
        raise diverged(task, task.global_step)
    if "current_model_state" in checkpoint:  # the averaged weights come with the vocabulary of the run's start
        checkpoint["state_dict"][VOCABULARY] = task.get_extra_state()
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
    for owner in (LightningModule, LightningDataModule):  # their hyperparameters may hold objects that need pickle
        checkpoint.pop(owner.CHECKPOINT_HYPER_PARAMS_KEY, None)
    for name in checkpoint.keys() - {"state_dict"}:  # a NumPy scalar would make `weights_only` refuse the file
        checkpoint[name] = apply_to_collection(checkpoint[name], np.generic, np.generic.item)


def _optimization(task: Trainable) -> dict[str, Description]:
    """Describe the optimizer and the schedule, which a subclass need not have among its arguments."""
    return {"optimizer": task.optimizer.describe(), "schedule": task.schedule.describe()}


def restore_task(task: Any, checkpoint: dict[str, Any]) -> None:
    """Check that a Trainer's `ckpt_path` fits the task, and in `fit`, resume its run. A second call does nothing."""
    check_and_migrate(checkpoint)
    section = checkpoint[SECTION]
    if attached_trainer(task) is None or section.get("is_restored"):
        return
    section["is_restored"] = True
    if task.trainer.state.fn != "fit":
        _check_weights_fit(checkpoint, task)
        checkpoint.pop("callbacks", None)  # Lightning would ask for all the callbacks of the run
        return
    if changes := check_resume(checkpoint, task):
        say(f"Changed     {list_changes(changes)}")
    checkpoint["callbacks"].pop("Timer", None)  # `Budget` has the time, whether or not there was a limit
    task.schedule.load_state_dict(section["schedule"])
    task.tokens_seen = section["tokens_seen"]
    task.fine_tuning_lr = section["fine_tuning_lr"]
    task.provenance |= section["provenance"]
    for add_on, state in zip(task.add_ons, section["add_ons"], strict=True):
        add_on.load_run_state(state)
    task.load_run_state(section)


def described_in(checkpoint: dict[str, Any], kind: type[T], **settings: Any) -> T:
    """Build a checkpoint's model, which must be a `kind`, without its weights and with any `settings` replaced."""
    description = checkpoint[SECTION]["model"]
    with reporting_corruption(), size_limit(checkpoint["state_dict"], [description, plain(settings, "A setting")]):
        task = build(description | {"init_args": description["init_args"] | settings})
        for name, part in checkpoint[SECTION].get("optimization", {}).items():  # an export or an average has none
            if name not in description["init_args"] and not settings:
                setattr(task, name, build(part))
    require(isinstance(task, kind), f"The checkpoint holds a {type(task).__name__}, not a {kind.__name__}.")
    return task


def take_weights(task: Any, checkpoint: dict[str, Any]) -> None:
    """Load a checkpoint's weights and tokenizers, but no training state, into a task that has no Trainer yet."""
    _check_weights_fit(checkpoint, task)
    if "global_step" in checkpoint:  # unlike an export or an average, it has been through `on_save_checkpoint`
        task.on_load_checkpoint(checkpoint)
    with reporting_corruption(), size_limit(checkpoint["state_dict"], task.describe()):
        missing, unused = task.load_state_dict(checkpoint["state_dict"], strict=False)
        task.provenance = dict(checkpoint[SECTION].get("provenance", {}))
    unused = [name for name in unused if name.partition(".")[0] in _WEIGHTED]
    require(not unused, f"The checkpoint is damaged: its settings leave no place for {', '.join(unused[:3])}.")
    missing = [name for name in missing if not name.startswith("add_ons.")]
    require(not missing, f"The checkpoint is damaged, or is another model's: it lacks {', '.join(missing[:3])}.")
    task.fine_tuning_lr = checkpoint[SECTION].get("fine_tuning_lr")
    if checkpoint.get("global_step"):
        task.provenance["steps"] = checkpoint["global_step"]


def check_resume(checkpoint: dict[str, Any], task: Trainable) -> Changes:
    """Refuse the changed settings that a resumed run cannot apply, and return the allowed changes."""
    require(
        checkpoint.get("optimizer_states") and "ExactResume" in checkpoint.get("callbacks", ()),
        "This checkpoint holds weights only, and no run to resume. Fine-tune it with --init_from.",
    )
    section = checkpoint[SECTION]
    if section["fine_tuning_lr"]:
        resume_fine_tuning(task, section["optimization"])
    changes = differences(section["model"], task.describe(), "model")
    changes |= differences(section["optimization"], _optimization(task), "model")
    allowed = [*_declared(task, "may_change_on_resume"), *section["varied"]]
    refused = {name: change for name, change in changes.items() if not _is_under(name, allowed)}
    require(
        not refused,
        f"A resumed run must keep its model, but {list_changes(refused)}. "
        "To start a new run from these weights, use --init_from with a new --out.",
    )
    return changes


def refuse_other_initialisation(checkpoint: dict[str, Any], task: Trainable) -> None:
    """Refuse changed initialisation settings in fine-tuning, where the checkpoint's weights would override them."""
    names = _declared(task, "only_for_new_weights")
    changes = _changed_arguments(checkpoint, task)
    ignored = {name: (old, new) for name, (old, new) in changes.items() if name in names and new is not None}
    require(not ignored, f"The weights start from the checkpoint, but {list_changes(ignored)}. Leave that setting out.")


def _check_weights_fit(checkpoint: dict[str, Any], task: Trainable) -> None:
    """Refuse settings under which the same weights would compute something else."""
    allowed = _declared(task, "may_change_on_resume", "may_change_on_fine_tuning", "only_for_new_weights")
    changes = _changed_arguments(checkpoint, task)
    refused = {
        name: change
        for name, change in changes.items()
        if name.split(".")[1] in _WEIGHTED and not _is_under(name, allowed)
    }
    cure = " A trained model brings its own network: leave out the recipe." if "model.network" in refused else ""
    require(not refused, f"The checkpoint does not fit these settings: {list_changes(refused)}.{cure}")


def _changed_arguments(checkpoint: dict[str, Any], task: Trainable) -> Changes:
    return differences(checkpoint[SECTION]["model"]["init_args"], task.describe()["init_args"], "model")


def _declared(task: Trainable, *attributes: str) -> list[str]:
    """Return the dotted names of the settings that the classes of a task and its parts list in these attributes."""
    names = []
    for description in (task.describe(), _optimization(task)):
        for place, kind in classes_in(description, "model"):
            for base, attribute in itertools.product(kind.__mro__, attributes):
                names += [f"{place}.{name}" for name in vars(base).get(attribute, ())]
    return names


def _is_under(name: str, settings: list[str]) -> bool:
    return any(f"{name}.".startswith(f"{setting}.") for setting in settings)
