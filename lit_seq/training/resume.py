"""Making a resumed run equal to an unbroken one."""

from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, WeightAveraging
from lightning.pytorch.plugins import TorchCheckpointIO

from lit_seq.batch import Batch
from lit_seq.errors import require, say, warn
from lit_seq.part import differences, list_changes
from lit_seq.ranks import gather
from lit_seq.seeds import seed_device, seed_from
from lit_seq.training import lightning_internals as lightning
from lit_seq.training.loop import callbacks_of
from lit_seq.training.run_files import AtomicCheckpointIO

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task


class ExactResume(Callback):
    """Makes each batch, and its randomness, a function of the seed and of the position in the run.

    No generator's state then needs saving. The loader reads the position from Lightning's loop, which this puts on
    a step's boundary when a checkpoint is loaded, wherever in a step it was saved.
    """

    def __init__(self) -> None:
        self._seed: int | None = None
        self._step = 0
        self._layout: dict[str, Any] = {}

    def setup(self, trainer: Trainer, task: "Task", stage: str) -> None:
        if stage != "fit":
            return
        self._seed, self._step = None, trainer.global_step
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = AtomicCheckpointIO()
        _require_alike({"data": task.data.state_dict()})  # before DDP fails on unequal vocabularies

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._seed, "layout": self._layout}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._seed = state_dict["seed"]

    def on_save_checkpoint(self, trainer: Trainer, task: "Task", checkpoint: dict[str, Any]) -> None:
        checkpoint["callbacks"][self.state_key].update(
            data=type(task.data).__name__,
            epoch_length=trainer.num_training_batches,  # `limit_train_batches` may cut an epoch short
        )

    def on_load_checkpoint(self, trainer: Trainer, task: "Task", checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        saved, data = checkpoint["callbacks"][self.state_key], type(task.data).__name__
        if not saved["layout"]:  # `Tuner.lr_find` saves and restores a run that has not begun
            return
        require(saved["data"] == data, f"A resumed run must keep its data, but {saved['data']} is now {data}.")
        require(
            callbacks_of(trainer, WeightAveraging) or "averaging_state" not in checkpoint,
            "This run averages its weights. To resume it, give the same --trainer.callbacks again.",
        )
        for stopper in callbacks_of(trainer, EarlyStopping):
            if state := checkpoint["callbacks"].get(stopper.state_key):
                state["patience"] = stopper.patience  # Lightning would ignore a changed one
                trainer.should_stop |= state["wait_count"] >= max(stopper.patience, 1)

        self._step, layout = checkpoint["global_step"], _layout(trainer, task)
        _move_to_step(checkpoint, saved, layout)
        say(f"Resuming    at step {self._step:,}")
        if changes := differences(saved["layout"], layout, ""):
            warn(
                f"The run goes on, but not as an unbroken one would: {list_changes(changes).replace('.', '')}. "
                "Batches and dropout differ from here, the rest of this epoch may repeat or miss examples, "
                "and a language model's carried state may start afresh."
            )

    def on_fit_start(self, trainer: Trainer, task: "Task") -> None:
        steps = gather(self._step)
        require(
            len(set(steps)) == 1,
            f"The ranks would start from different steps ({min(steps)} and {max(steps)}). "
            "Put --out on a disk that all nodes share.",
        )
        task.data.order_seed = self._seed = gather(torch.initial_seed() if self._seed is None else self._seed)[0]
        self._layout = _layout(trainer, task)
        _require_alike({"tokenizers": task.bound.fingerprint, "plan": self._layout})

    def on_train_epoch_start(self, trainer: Trainer, task: "Task") -> None:
        seed_device(seed_from(self._seed, "epoch", trainer.current_epoch), task.device)  # for `AddOn.start_epoch`

    def on_train_batch_start(self, trainer: Trainer, task: "Task", batch: Batch, batch_idx: int) -> None:
        lightning.log_at_global_step(trainer)
        slot = batch_idx % trainer.accumulate_grad_batches * trainer.world_size + trainer.global_rank
        place = (self._seed, trainer.global_step, slot)  # the same whether a step is divided by rank or by batch
        seed_device(seed_from(*place), task.device)


def saved_precision(checkpoint: dict[str, Any]) -> str:
    """Return the precision in which a checkpoint's run was trained."""
    return _saved_layout(checkpoint).get("precision", "32-true")


def saved_ranks(checkpoint: dict[str, Any]) -> int:
    """Return the number of ranks on which a checkpoint's run was trained, or 0 if it does not say."""
    return _saved_layout(checkpoint).get("the number of ranks", 0)


def _saved_layout(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return checkpoint.get("callbacks", {}).get(ExactResume.__name__, {}).get("layout", {})


def _require_alike(view: dict[str, Any]) -> None:
    first, *others = gather(view)
    for rank, other in enumerate(others, 1):
        changes = ", ".join(name[1:] for name in differences(first, other, ""))
        require(not changes, f"Ranks 0 and {rank} hold different data ({changes}). Give all nodes the same files.")


def _layout(trainer: Trainer, task: "Task") -> dict[str, Any]:
    return {
        "the number of ranks": trainer.world_size,
        "accumulate_grad_batches": trainer.accumulate_grad_batches,
        "batches per epoch": len(task.data.train_dataloader()),
        "precision": trainer.precision,
    }


def _move_to_step(checkpoint: dict[str, Any], saved: dict[str, Any], layout: dict[str, Any]) -> None:
    """Put the saved loop at the start of a step, as far through its epoch under the new `layout` as it was."""
    epoch, batches = lightning.saved_position(checkpoint)
    if batches >= saved["epoch_length"]:
        epoch, batches = epoch + 1, 0
    batches = batches * layout["batches per epoch"] // saved["layout"]["batches per epoch"]
    lightning.move_saved_position(checkpoint, epoch, batches, undone=batches % layout["accumulate_grad_batches"])
