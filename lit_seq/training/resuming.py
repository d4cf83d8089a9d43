"""Atomic checkpoint writes, and exact resuming: a resumed run equals an uninterrupted one."""

import zipfile
from pathlib import Path
from typing import IO, Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, WeightAveraging
from lightning.pytorch.plugins import TorchCheckpointIO

from lit_seq.errors import UserError, require, say, warn
from lit_seq.files import is_url, local_path, replacing
from lit_seq.part import differences, list_changes
from lit_seq.ranks import gather
from lit_seq.seeds import seed_device, seed_from
from lit_seq.training.loop import Trainable, callbacks_of


def is_intact(checkpoint: Path | IO[bytes]) -> bool:
    """Whether a checkpoint is intact. It is a zip archive, whose checksums torch writes but never verifies."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, NotImplementedError):
        return False


def damaged(file: object) -> UserError:
    """Return the error for a checkpoint that cannot be loaded. It suggests any intact checkpoint of the same run."""
    message = f"{file} is damaged, or is not a lit_seq checkpoint. If it was copied, copy it again."
    if isinstance(file, str | Path):
        for other in (Path(file).with_name("best.ckpt"), Path(file).with_name("last.ckpt")):
            if other != Path(file) and is_intact(other):
                message += f" Or use {other}, which is whole."
    return UserError(message)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Saves checkpoints atomically. Lightning's own are atomic only if the temporary folder is on the same disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if is_url(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        local_path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(local_path(path)) as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, map_location: Any = "cpu", weights_only: bool | None = None) -> dict[str, Any]:
        if not is_url(path) and local_path(path).is_file() and not is_intact(local_path(path)):
            raise damaged(local_path(path))
        return super().load_checkpoint(path, "cpu", weights_only=weights_only is not False)  # type: ignore[arg-type]


class ExactResume(Callback):
    """Makes each batch, and its randomness, a function of the seed and of the position in the run.

    No RNG state then needs saving. The loader reads the position from Lightning's loop. When a checkpoint is loaded,
    this callback rewinds the loop to the start of an optimizer step, wherever in the step it was saved.
    """

    def __init__(self) -> None:
        self._seed: int | None = None
        self._layout: dict[str, Any] = {}

    def setup(self, trainer: Trainer, task: Trainable, stage: str) -> None:
        if stage != "fit":
            return
        self._seed = None
        self._first_step = trainer.global_step
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = AtomicCheckpointIO()
        _require_same_on_all_ranks({"data": task.data.state_dict()})  # before DDP fails on unequal vocabularies

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._seed, "layout": self._layout}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._seed = state_dict["seed"]

    def on_save_checkpoint(self, trainer: Trainer, task: Trainable, checkpoint: dict[str, Any]) -> None:
        state = checkpoint["callbacks"][self.state_key]
        state["data"] = type(task.data).__name__
        state["epoch_length"] = trainer.num_training_batches  # `limit_train_batches` may cut an epoch short

    def on_load_checkpoint(self, trainer: Trainer, task: Trainable, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        saved = checkpoint["callbacks"][self.state_key]
        if not saved["layout"]:  # `Tuner.lr_find` saves and restores a run that has not begun
            return
        data = type(task.data).__name__
        require(saved["data"] == data, f"A resumed run must keep its data, but {saved['data']} is now {data}.")
        require(
            callbacks_of(trainer, WeightAveraging) or "averaging_state" not in checkpoint,
            "This run averages its weights. To resume it, give the same --trainer.callbacks again.",
        )
        for stopper in callbacks_of(trainer, EarlyStopping):
            if state := checkpoint["callbacks"].get(stopper.state_key):
                state["patience"] = stopper.patience  # Lightning would ignore a changed one
                trainer.should_stop |= state["wait_count"] >= max(stopper.patience, 1)

        self._first_step = checkpoint["global_step"]
        layout = _layout(trainer, task)
        _rewind_to_step(checkpoint["loops"]["fit_loop"], saved, layout)
        say(f"Resuming    at step {self._first_step:,}")
        if changes := differences(saved["layout"], layout, ""):
            warn(
                f"The run goes on, but not as an unbroken one would: {list_changes(changes).replace('.', '')}. "
                "Batches and dropout differ from here, the rest of this epoch may repeat or miss examples, "
                "and a language model's carried state may start afresh."
            )

    def on_fit_start(self, trainer: Trainer, task: Trainable) -> None:
        steps = gather(self._first_step)
        require(
            min(steps) == max(steps),
            f"The ranks would start from different steps ({min(steps)} and {max(steps)}). "
            "Put --out on a disk that all nodes share.",
        )
        task.data.order_seed = self._seed = gather(torch.initial_seed() if self._seed is None else self._seed)[0]
        self._layout = _layout(trainer, task)
        _require_same_on_all_ranks({"tokenizers": task.vocabulary.fingerprint, "plan": self._layout})

    def on_train_epoch_start(self, trainer: Trainer, task: LightningModule) -> None:
        seed_device(seed_from(self._seed, "epoch", trainer.current_epoch), task.device)  # for `AddOn.start_epoch`

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Any, batch_idx: int) -> None:
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step  # loggers' steps drift on resuming
        # A batch has the same slot whether its step is divided among ranks or accumulated.
        slot = batch_idx % trainer.accumulate_grad_batches * trainer.world_size + trainer.global_rank
        seed_device(seed_from(self._seed, trainer.global_step, slot), task.device)


def _require_same_on_all_ranks(values: dict[str, Any]) -> None:
    first, *others = gather(values)
    for rank, other in enumerate(others, 1):
        changes = ", ".join(name[1:] for name in differences(first, other, ""))
        require(not changes, f"Ranks 0 and {rank} hold different data ({changes}). Give all nodes the same files.")


def _layout(trainer: Trainer, task: Trainable) -> dict[str, Any]:
    return {
        "the number of ranks": trainer.world_size,
        "accumulate_grad_batches": trainer.accumulate_grad_batches,
        "batches per epoch": len(task.data.train_dataloader()),
        "precision": trainer.precision,
    }


def _rewind_to_step(loop: dict[str, Any], saved: dict[str, Any], layout: dict[str, Any]) -> None:
    """Rewind Lightning's saved loop to a step boundary, at the same fraction of its epoch under the new `layout`."""
    training = loop["epoch_loop.batch_progress"]
    epoch = max(loop["epoch_progress"]["total"]["started"] - 1, 0)
    batches = training["current"]["processed"]
    if batches >= saved["epoch_length"]:
        epoch += 1
        batches = 0
    batches = batches * layout["batches per epoch"] // saved["layout"]["batches per epoch"]
    unfinished = batches % layout["accumulate_grad_batches"]
    _set_batch_counts(training, max(training["total"]["processed"] - unfinished, 0), batches - unfinished)
    _set_batch_counts(loop["epoch_loop.val_loop.batch_progress"], 0, 0)
    begun = epoch + 1 if batches > unfinished else epoch
    for counts in loop["epoch_progress"].values():
        counts.update(ready=begun, started=begun, processed=epoch, completed=epoch)


def _set_batch_counts(progress: dict[str, Any], total: int, current: int) -> None:
    progress["total"] = dict.fromkeys(progress["total"], total)
    progress["current"] = dict.fromkeys(progress["current"], current)
    progress["is_last_batch"] = False
