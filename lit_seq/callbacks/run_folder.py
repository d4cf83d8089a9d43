"""The run folder: `best.ckpt`, `last.ckpt`, `config.yaml` and `metrics.csv`."""

import math
import os
import shlex
import shutil
import time
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_seq.callbacks.run_files import AtomicCheckpointIO, MetricsFile
from lit_seq.errors import UserError, require, require_not_negative, require_positive
from lit_seq.files import replacing
from lit_seq.messages import say
from lit_seq.metrics import HIGHER_IS_BETTER
from lit_seq.ranks import gather, max_over_ranks


class RunFolder(Checkpoint):
    """Keeps a run in one folder, as `lit-seq fit --out` does.

    It stands in for `ModelCheckpoint`, whose `last.ckpt` is not the latest state, and which forgets the best score
    when a folder is moved.

    Args:
        folder: Where to write. It must hold no run, unless the Trainer resumes one.
        monitor: The validation score that picks `best.ckpt`, such as `val_loss`; by default the task's own.
        keep: How many of the best checkpoints to keep. Above 1, they are also kept as `step-N.ckpt`.
        save_every: The seconds between writes of `last.ckpt`. It is also written after each validation.

    Attributes:
        best: The steps and scores of the best validations, best first.
        config: What `config.yaml` and each checkpoint record of the run's settings.
    """

    def __init__(
        self, folder: str | os.PathLike[str], monitor: str | None = None, keep: int = 1, save_every: float = 60.0
    ) -> None:
        require_positive(keep=keep)
        require_not_negative(save_every=save_every)
        self.folder, self.keep, self.save_every = Path(folder).expanduser(), keep, save_every
        self.monitor = monitor if monitor is None or monitor.startswith("val_") else f"val_{monitor}"
        self.best: list[tuple[int, float]] = []
        self.config: dict[str, Any] = {}
        self._lock: FileLock | None = None
        self._metrics: MetricsFile | None = None
        self._earlier_seconds = 0.0
        self._started: float | None = None
        self._saved_at, self._validated = 0.0, False

    def claim(self, checkpoint: str | os.PathLike[str] | None) -> None:
        """Make sure that this run, which starts from `checkpoint` if there is one, and no other can write here."""
        if self._lock is None:
            # The system gives the lock up if the process dies.
            lock = FileLock(self.folder / ".lock", blocking=False, thread_local=False)
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                lock.acquire()
            except Timeout:
                raise UserError(
                    f"Another run is writing to {self.folder}. Wait for it, or choose another --out."
                ) from None
            except OSError as error:
                raise UserError(f"Cannot write to {self.folder}: {error.strerror}. Choose another --out.") from None
            self._lock = lock
        ours = self._trained or (checkpoint and Path(checkpoint).resolve().parent == self.folder.resolve())
        if not ours and any((self.folder / name).exists() for name in ("last.ckpt", "best.ckpt")):
            self.release()
            raise UserError(
                f"{self.folder} already holds a run. Add --ckpt_path last to continue it, or choose another --out."
            )

    def release(self) -> None:
        """Let another run write here."""
        if self._lock is not None:
            self._lock.release()
            self._lock = None

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        trainer.strategy.checkpoint_io = AtomicCheckpointIO()
        self.monitor = self.monitor or task.monitor
        known = [f"val_{name}" for name in task.scores]
        require(self.monitor in known, f"monitor must be one of {', '.join(known)}, but is {self.monitor!r}.")

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "best": self.best, "seconds": self.seconds, "config": self.config}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(
            state_dict["monitor"] == self.monitor,
            f"A resumed run must keep its monitor, but that was {state_dict['monitor']} and is now {self.monitor}.",
        )
        # Resumed into a new folder, a run has no best checkpoint yet.
        self.best = state_dict["best"] if gather((self.folder / "best.ckpt").exists())[0] else []
        self._earlier_seconds = state_dict["seconds"]

    @property
    def seconds(self) -> float:
        """The time spent training and validating, over all the run's starts."""
        return self._earlier_seconds + (0.0 if self._started is None else time.monotonic() - self._started)

    @property
    def _trained(self) -> bool:
        """Whether training has begun since this object was made."""
        return self._saved_at > 0

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        refusal = None
        if trainer.is_global_zero:
            try:
                self.claim(trainer.ckpt_path)
            except UserError as error:
                refusal = str(error)
        refusal = gather(refusal)[0]
        require(refusal is None, str(refusal))

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        if trainer.is_global_zero:
            self._metrics = MetricsFile(self.folder / "metrics.csv", trainer.global_step)
            with replacing(self.folder / "config.yaml") as file:
                config = self.config or {"model": task.describe()}
                yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True, encoding="utf-8")
        self._started = self._saved_at = time.monotonic()
        self._validated = trainer.global_step == 0  # so that a folder with a `best.ckpt` always has a `last.ckpt`

    def on_train_batch_start(self, trainer: Trainer, task: Any, batch: Any, batch_idx: int) -> None:
        """Here the last step's validation and logging are done, and no gradient is pending."""
        if batch_idx % trainer.accumulate_grad_batches == 0:
            waited = max_over_ranks(time.monotonic() - self._saved_at)
            if self._validated or waited >= self.save_every:
                self._save_last(trainer)

    def _save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.folder / "last.ckpt")
        self._saved_at, self._validated = time.monotonic(), False
        if trainer.is_global_zero:  # only now, since the previous `last.ckpt` still counted on them
            kept = {self.path_of(step) for step, _ in self.best}
            for file in set(self.folder.glob("step-[0-9]*.ckpt")) - kept if self.keep > 1 else ():
                file.unlink()

    def path_of(self, step: int) -> Path:
        """Return the file of one of the `best`."""
        return self.folder / (f"step-{step}.ckpt" if self.keep > 1 else "best.ckpt")

    def on_train_batch_end(self, trainer: Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if stepped and (trainer.global_step == 1 or trainer.global_step % max(trainer.log_every_n_steps, 1) == 0):  # type: ignore[attr-defined]
            self._record(trainer, task, validated=False)

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        self._record(trainer, task, validated=True)
        self._validated = True
        step, score = trainer.global_step, float(trainer.callback_metrics[str(self.monitor)])
        if math.isnan(score):
            return
        sign = -1 if str(self.monitor).endswith(HIGHER_IS_BETTER) else 1
        others = [entry for entry in self.best if entry[0] != step]
        self.best = sorted([(step, score), *others], key=lambda entry: sign * entry[1])[: self.keep]  # later wins ties
        if (step, score) in self.best:
            trainer.save_checkpoint(self.path_of(step))
        if self.best[0][0] == step and self.keep > 1 and trainer.is_global_zero:
            with self.path_of(step).open("rb") as source, replacing(self.folder / "best.ckpt") as file:
                shutil.copyfileobj(source, file)

    def _record(self, trainer: Trainer, task: Any, validated: bool) -> None:
        if self._metrics is None:
            return
        logged = {name: f"{float(value):.8g}" for name, value in trainer.callback_metrics.items()}
        values = {name: value for name, value in logged.items() if validated or not name.startswith("val_")}
        place = {"epoch": trainer.current_epoch, "seconds": f"{self.seconds:.2f}", "tokens": task.tokens_seen}
        self._metrics.add(trainer.global_step, place | values)

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        self._save_last(trainer)
        self._earlier_seconds, self._started = self.seconds, None

    def on_fit_end(self, trainer: Trainer, task: Any) -> None:
        if not self._trained:
            say(
                f"Nothing ran: the run is at step {trainer.global_step:,} and has ended. Give a larger budget "
                "to go on, or fine-tune it with --init_from and a new --out."
            )
        for step, score in self.best:
            say(f"Best        {self.path_of(step)}: {self.monitor} {score:.4g} at step {step:,}")
        model = shlex.quote(str(self.folder if self.best else self.folder / "last.ckpt"))
        say(f"Next        lit-seq {task.next_command.format(model=model)}")

    def teardown(self, trainer: Trainer, task: Any, stage: str) -> None:
        self.release()

    def on_exception(self, trainer: Trainer, task: Any, exception: BaseException) -> None:
        self.release()
