"""The run folder: `best.ckpt`, `last.ckpt`, `config.yaml` and `metrics.csv`."""

import codecs
import contextlib
import math
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from filelock import FileLock, Timeout
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_seq.batch import Batch
from lit_seq.errors import UserError, require, require_not_negative, require_positive, say, warn
from lit_seq.files import local_path, replacing
from lit_seq.ranks import gather
from lit_seq.scoring.metrics import HIGHER_IS_BETTER
from lit_seq.training.budget import budget_of
from lit_seq.training.loop import ends_step, starts_step
from lit_seq.training.run_files import MetricsFile, is_whole

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task

_CONFIG_HEADER = b"# The settings of this run, written by lit_seq."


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
        best_model_path: What `ckpt_path="best"` means to the Trainer.
        config: What `config.yaml` and each checkpoint record of the run's settings.
    """

    def __init__(
        self, folder: str | os.PathLike[str], monitor: str | None = None, keep: int = 1, save_every: float = 60.0
    ) -> None:
        require_positive(keep=keep)
        require_not_negative(save_every=save_every)
        self.folder, self.keep, self.save_every = local_path(folder), keep, save_every
        self.monitor = monitor if monitor is None or monitor.startswith("val_") else f"val_{monitor}"
        self._is_asked = monitor is not None
        self.best: list[tuple[int, float]] = []
        self.best_model_path = str(self.folder / "best.ckpt")
        self.config: dict[str, Any] = {}
        self._lock: FileLock | None = None
        self._metrics: MetricsFile | None = None
        self._saved_at = 0.0
        self._trained = self._validated = False

    @property
    def last(self) -> Path | None:
        """The checkpoint from which the run here goes on, if there is one: `fit(..., ckpt_path=folder.last)`."""
        return next(filter(os.path.exists, (self.folder / "last.ckpt", self.folder / "best.ckpt")), None)

    def check(self, checkpoint: str | os.PathLike[str] | None) -> None:
        """Raise what `claim` would, without leaving a new folder behind."""
        if os.path.lexists(self.folder):
            self.claim(checkpoint)
            self.release()
            return
        parent = next(filter(os.path.lexists, self.folder.absolute().parents))
        with self._explaining_refusal(), tempfile.TemporaryFile(dir=parent):
            pass

    def claim(self, checkpoint: str | os.PathLike[str] | None) -> None:
        """Make sure that this run, which starts from `checkpoint` if there is one, and no other can write here."""
        lock = FileLock(self.folder / ".lock", blocking=False, thread_local=False)  # a process that dies gives it up
        with self._explaining_refusal():
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        self._lock = lock
        try:
            self._refuse_to_overwrite(checkpoint)
        except UserError:
            self.release()
            raise

    @contextlib.contextmanager
    def _explaining_refusal(self) -> Iterator[None]:
        try:
            yield
        except Timeout:
            raise UserError(f"Another run is writing to {self.folder}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.folder}: {error.strerror}. Choose another --out.") from None

    def _refuse_to_overwrite(self, checkpoint: str | os.PathLike[str] | None) -> None:
        continues = self._trained or (
            checkpoint and Path(checkpoint).expanduser().resolve().parent == self.folder.resolve()
        )
        require(
            continues or self.last is None,
            f"{self.folder} already holds a run. Add --ckpt_path last to continue it, or choose another --out.",
        )
        config = self.folder / "config.yaml"
        require(
            not config.is_file() or config.read_bytes().removeprefix(codecs.BOM_UTF8).startswith(_CONFIG_HEADER),
            f"The run would overwrite {config}. Rename that file, or choose another --out.",
        )

    def release(self) -> None:
        """Let another run write here."""
        if self._lock is not None:
            self._lock.release()
            self._lock = None

    def setup(self, trainer: Trainer, task: "Task", stage: str) -> None:
        if stage == "fit":
            self.monitor = task.monitor_on(task.data, self.monitor)

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "best": self.best, "config": self.config}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(
            state_dict["monitor"] == self.monitor or not self._is_asked,
            f"A resumed run must keep its monitor, but that was {state_dict['monitor']} and is now {self.monitor}.",
        )
        self.monitor, self.best = state_dict["monitor"], state_dict["best"]

    def on_fit_start(self, trainer: Trainer, task: "Task") -> None:
        self._trained &= trainer.global_step > 0  # only the same Trainer goes on without a checkpoint
        refusal = None
        if trainer.is_global_zero:
            try:
                self.claim(trainer.ckpt_path)
            except UserError as error:
                refusal = str(error)
        refusal = gather(refusal)[0]
        require(refusal is None, str(refusal))
        self.best = gather(self._surviving_best(trainer.ckpt_path) if trainer.is_global_zero else [])[0]

    def _surviving_best(self, resumed: str | os.PathLike[str] | None) -> list[tuple[int, float]]:
        """Return those of `best` whose files are whole, and replace a damaged `best.ckpt`."""
        best = self.folder / "best.ckpt"
        if not best.exists():  # as when a run is resumed into a new folder
            return []
        surviving = [(step, score) for step, score in self.best if is_whole(self.path_of(step))]
        if not is_whole(best):
            stand_in = self.path_of(surviving[0][0]) if surviving else resumed or self.folder / "last.ckpt"
            warn(f"{best} is damaged. {stand_in} takes its place.")
            _copy(Path(stand_in).expanduser(), best)
        return surviving

    def on_train_start(self, trainer: Trainer, task: "Task") -> None:
        if trainer.is_global_zero:
            self._metrics = MetricsFile(self.folder / "metrics.csv", trainer.global_step)
            with replacing(self.folder / "config.yaml") as file:
                file.write(_CONFIG_HEADER + b"\n")
                config = self.config or {"model": task.describe()}
                yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True, encoding="utf-8")
        self._saved_at, self._trained = budget_of(trainer).agreed_seconds(trainer), True

    def on_train_batch_start(self, trainer: Trainer, task: "Task", batch: Batch, batch_idx: int) -> None:
        if starts_step(trainer, batch_idx):
            waited = budget_of(trainer).agreed_seconds(trainer) - self._saved_at
            if self._validated or waited >= self.save_every:
                self.save_last(trainer)

    def save_last(self, trainer: Trainer) -> None:
        """Write `last.ckpt`. All ranks must call this."""
        trainer.save_checkpoint(self.folder / "last.ckpt")
        self._saved_at, self._validated = budget_of(trainer).settle_seconds(), False
        if trainer.is_global_zero:  # only now, since the previous `last.ckpt` still counted on them
            kept = {self.path_of(step) for step, _ in self.best}
            for file in set(self.folder.glob("step-[0-9]*.ckpt")) - kept if self.keep > 1 else ():
                with contextlib.suppress(PermissionError):  # Windows keeps an open file; the next save tries again
                    file.unlink()

    def path_of(self, step: int) -> Path:
        """Return the file of one of the `best`."""
        return self.folder / (f"step-{step}.ckpt" if self.keep > 1 else "best.ckpt")

    def on_train_batch_end(self, trainer: Trainer, task: "Task", outputs: Any, batch: Batch, batch_idx: int) -> None:
        interval = trainer.log_every_n_steps or math.inf  # type: ignore[attr-defined]
        if ends_step(trainer, batch_idx) and (trainer.global_step == 1 or trainer.global_step % interval == 0):
            self._record(trainer, task, validated=False)

    def on_validation_end(self, trainer: Trainer, task: "Task") -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        self._record(trainer, task, validated=True)
        self._validated = True
        require(
            self.monitor in trainer.callback_metrics,
            f"Validation did not log {self.monitor}, which picks best.ckpt. Call super() in your validation_step.",
        )
        step, score = trainer.global_step, float(trainer.callback_metrics[str(self.monitor)])
        if math.isnan(score):
            return
        sign = -1 if str(self.monitor).endswith(HIGHER_IS_BETTER) else 1
        others = [entry for entry in self.best if entry[0] != step]
        self.best = sorted([(step, score), *others], key=lambda entry: sign * entry[1])[: self.keep]  # later wins ties
        if (step, score) in self.best:
            trainer.save_checkpoint(self.path_of(step))
        if self.best[0][0] == step and self.keep > 1 and trainer.is_global_zero:
            _copy(self.path_of(step), self.folder / "best.ckpt")

    def _record(self, trainer: Trainer, task: "Task", validated: bool) -> None:
        if self._metrics is None:
            return
        logged = {name: f"{float(value):.8g}" for name, value in trainer.callback_metrics.items()}
        values = {name: value for name, value in logged.items() if validated or not name.startswith("val_")}
        seconds = budget_of(trainer).seconds
        place = {"epoch": trainer.current_epoch, "seconds": f"{seconds:.2f}", "tokens": task.tokens_seen}
        self._metrics.add(trainer.global_step, place | values)

    def on_train_end(self, trainer: Trainer, task: "Task") -> None:
        self.save_last(trainer)

    def on_fit_end(self, trainer: Trainer, task: "Task") -> None:
        if not self._trained:
            say(
                f"Nothing ran: the run is at step {trainer.global_step:,} and has ended. Give a larger budget "
                "to go on, or fine-tune it with --init_from and a new --out."
            )
        for step, score in self.best:
            say(f"Best        {self.path_of(step)}: {self.monitor} {score:.4g} at step {step:,}")
        model = shlex.quote((self.folder if self.best else self.folder / "last.ckpt").as_posix())
        say(f"Next        lit-seq {task.next_command.format(model=model)}")

    def teardown(self, trainer: Trainer, task: "Task", stage: str) -> None:
        self.release()

    def on_exception(self, trainer: Trainer, task: "Task", exception: BaseException) -> None:
        self.release()


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, replacing(target) as file:
        shutil.copyfileobj(original, file)
