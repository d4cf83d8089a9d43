"""Making a resumed run equal to an unbroken one."""

import hashlib
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, WeightAveraging

from lit_seq.errors import require
from lit_seq.messages import say, warn
from lit_seq.ranks import gather
from lit_seq.spec import differences, list_changes


class ExactResume(Callback):
    """Makes each batch, and its randomness, a function of the seed and of the position in the run.

    No generator's state then needs saving. The loader reads the position from Lightning's loop, which this puts on
    a step's boundary when a checkpoint is loaded, wherever in a step it was saved.
    """

    def __init__(self) -> None:
        self._seed: int | None = None
        self._layout: dict[str, Any] = {}

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        self._seed = None

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._seed, "layout": self._layout}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._seed = state_dict["seed"]

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        if state := checkpoint.get("callbacks", {}).get(self.state_key):
            state["epoch_length"] = trainer.num_training_batches  # `limit_train_batches` may cut an epoch short

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint["callbacks"].get(self.state_key)
        if trainer.state.fn != "fit" or not saved:
            return
        averages = any(isinstance(each, WeightAveraging) for each in trainer.callbacks)  # type: ignore[attr-defined]
        require(
            averages or "averaging_state" not in checkpoint,
            "This run averages its weights. To resume it, give the same --trainer.callbacks again.",
        )
        loop = checkpoint["loops"]["fit_loop"]
        epoch = max(loop["epoch_progress"]["total"]["started"] - 1, 0)
        batches = loop["epoch_loop.batch_progress"]["current"]["processed"]
        layout = _layout(trainer, task)
        if batches >= saved["epoch_length"]:
            epoch, batches = epoch + 1, 0
        batches = batches * layout["batches per epoch"] // saved["layout"]["batches per epoch"]
        _place(loop, epoch, batches - batches % trainer.accumulate_grad_batches)
        say(f"Resuming    at step {checkpoint['global_step']:,}")
        if changes := differences(saved["layout"], layout, ""):
            warn(
                f"The run goes on, but not as an unbroken one would: {list_changes(changes).replace('.', '')}. "
                "Batches and dropout differ from here, the rest of this epoch may repeat or miss examples, "
                "and a language model's carried state may start afresh."
            )

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        seeds = gather(torch.initial_seed() if self._seed is None else self._seed)
        task.data.order_seed = self._seed = seeds[0]
        self._layout = _layout(trainer, task)
        views = gather({"data": task.data.state_dict(), "tokenizers": task.bound.fingerprint, "plan": self._layout})
        for rank, view in enumerate(views):
            changes = ", ".join(name[1:] for name in differences(views[0], view, ""))
            require(not changes, f"Ranks 0 and {rank} hold different data ({changes}). Give all nodes the same files.")
        for stopper in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(stopper, EarlyStopping) and stopper.wait_count >= max(stopper.patience, 1):
                trainer.should_stop = True  # the run had stopped early

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        steps = gather(trainer.global_step)
        require(
            len(set(steps)) == 1,
            f"The ranks would resume from different steps ({min(steps)} and {max(steps)}). "
            "Put --out on a disk that all nodes share.",
        )

    def on_train_batch_start(self, trainer: Trainer, task: Any, batch: Any, batch_idx: int) -> None:
        place = (self._seed, trainer.global_step, batch_idx % trainer.accumulate_grad_batches, trainer.global_rank)
        torch.manual_seed(int.from_bytes(hashlib.blake2b(repr(place).encode(), digest_size=7).digest()))


def _layout(trainer: Trainer, task: Any) -> dict[str, Any]:
    return {
        "the number of ranks": trainer.world_size,
        "accumulate_grad_batches": trainer.accumulate_grad_batches,
        "batches per epoch": len(task.data.train_dataloader()),
        "precision": trainer.precision,
    }


def _place(loop: dict[str, Any], epoch: int, batches: int) -> None:
    """Rewrite the saved loop as one that has finished `batches` of `epoch`, with any validation due by then."""
    progress = loop["epoch_loop.batch_progress"]
    total = progress["total"]["processed"]
    progress.update(
        total=dict.fromkeys(progress["total"], total),
        current=dict.fromkeys(progress["current"], batches),
        is_last_batch=False,
    )
    begun = epoch + (batches > 0)
    for counts in loop["epoch_progress"].values():
        counts.update(ready=begun, started=begun, processed=epoch, completed=epoch)
    validation = loop["epoch_loop.val_loop.batch_progress"]
    validation.update({name: dict.fromkeys(validation[name], 0) for name in ("total", "current")}, is_last_batch=False)
