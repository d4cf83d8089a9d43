"""The run folder: `best.ckpt`, `last.ckpt`, `config.yaml` and `metrics.csv`."""

import codecs
import contextlib
import csv
import io
import math
import os
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_seq.csv_writer import as_cell, format_row
from lit_seq.errors import RunError, UserError, causes, require, say, warn
from lit_seq.files import local_path, replacing
from lit_seq.part import NonNegative, Positive, checked
from lit_seq.ranks import gather
from lit_seq.scoring.corpus_metrics import HIGHER_IS_BETTER
from lit_seq.training.budget import budget_of
from lit_seq.training.loop import Trainable, ends_step, starts_step
from lit_seq.training.resuming import is_intact

_CONFIG_HEADER = b"# The settings of this run, written by lit_seq."


@checked
class RunFolder(Checkpoint):
    """A callback that writes a run's checkpoints, config and metrics to one folder, as `lit-seq fit --out` does.

    It replaces `ModelCheckpoint`, whose `last.ckpt` is not the latest state, and which forgets the best score
    when a folder is moved.

    Args:
        folder: The run folder. It must not already hold a run, unless the Trainer resumes that run.
        monitor: The validation score that picks `best.ckpt`, such as `val_loss`; by default the task's own.
        keep: How many of the best checkpoints to keep. Above 1, they are also kept as `step-N.ckpt`.
        save_every: The seconds between writes of `last.ckpt`. It is also written after each validation.

    Attributes:
        best: The steps and scores of the best validations, best first.
        best_model_path: The file that the Trainer loads for `ckpt_path="best"`.
        config: The run's settings, as recorded in `config.yaml` and in each checkpoint.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        monitor: str | None = None,
        keep: Positive[int] = 1,
        save_every: NonNegative[float] = 60.0,
    ) -> None:
        self.folder = local_path(folder)
        self.monitor = None if monitor is None else f"val_{monitor.removeprefix('val_')}"
        self.keep = keep
        self.save_every = save_every
        self.best: list[tuple[int, float]] = []
        self.best_model_path = str(self.folder / "best.ckpt")
        self.config: dict[str, Any] = {}
        self._is_monitor_given = monitor is not None
        self._lock: FileLock | None = None
        self._has_trained = False

    @property
    def last(self) -> Path | None:
        """The checkpoint to resume from, or None if the folder has none: `fit(..., ckpt_path=folder.last)`."""
        return next(filter(os.path.exists, (self.folder / "last.ckpt", self.folder / "best.ckpt")), None)

    def path_of(self, step: int) -> Path:
        """Return the path of the checkpoint that is kept for `step`, one of the steps in `best`."""
        return self.folder / (f"step-{step}.ckpt" if self.keep > 1 else "best.ckpt")

    def check(self, checkpoint: str | os.PathLike[str] | None) -> None:
        """Raise a `UserError` early if `fit` could not write to the folder. This does not create the folder."""
        refusal = self._claim(checkpoint, create=False)
        self._release()
        require(not refusal, refusal)

    def _claim(self, checkpoint: str | os.PathLike[str] | None, create: bool = True) -> str:
        """Lock the folder for a run that starts from `checkpoint`, if any. Return an error message, or ""."""
        try:
            if not create and not os.path.lexists(self.folder):
                tempfile.TemporaryFile(dir=next(filter(os.path.lexists, self.folder.absolute().parents))).close()
                return ""
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self.folder / ".lock", blocking=False, thread_local=False)
            self._lock.acquire()  # released automatically if the process dies
        except Timeout:
            return f"Another run is writing to {self.folder}. Wait for it, or choose another --out."
        except OSError as error:
            return f"Cannot write to {self.folder}: {error.strerror}. Choose another --out."
        resumes_here = checkpoint and Path(checkpoint).expanduser().resolve().parent == self.folder.resolve()
        if self.last and not (resumes_here or self._has_trained):
            return f"{self.folder} already holds a run. Add --ckpt_path last to continue it, or choose another --out."
        config = self.folder / "config.yaml"
        if config.is_file() and not config.read_bytes().removeprefix(codecs.BOM_UTF8).startswith(_CONFIG_HEADER):
            return f"The run would overwrite {config}. Rename that file, or choose another --out."
        return ""

    def _release(self) -> None:
        if self._lock is not None:
            self._lock.release()
            self._lock = None

    def setup(self, trainer: Trainer, task: Trainable, stage: str) -> None:
        if stage == "fit":
            self.monitor = task.monitor_on(task.data, self.monitor)

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "best": self.best, "config": self.config}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(
            state_dict["monitor"] == self.monitor or not self._is_monitor_given,
            f"A resumed run must keep its monitor, but that was {state_dict['monitor']} and is now {self.monitor}.",
        )
        self.monitor = state_dict["monitor"]
        self.best = state_dict["best"]

    def on_fit_start(self, trainer: Trainer, task: Trainable) -> None:
        self._has_trained &= trainer.global_step > 0  # only the same Trainer may continue without a checkpoint
        if refusal := gather(self._claim(trainer.ckpt_path) if trainer.is_global_zero else "")[0]:
            raise UserError(refusal)
        self.best = gather(self._surviving_best(trainer.ckpt_path) if trainer.is_global_zero else [])[0]

    def _surviving_best(self, resumed: str | os.PathLike[str] | None) -> list[tuple[int, float]]:
        """Return the entries of `best` whose files are intact, and replace a damaged `best.ckpt`."""
        best = self.folder / "best.ckpt"
        if not best.exists():  # as when a run is resumed into a new folder
            return []
        surviving = [(step, score) for step, score in self.best if is_intact(self.path_of(step))]
        if not is_intact(best):
            replacement = self.path_of(surviving[0][0]) if surviving else resumed or self.folder / "last.ckpt"
            warn(f"{best} is damaged. {replacement} takes its place.")
            self._copy_to_best(Path(replacement).expanduser())
        return surviving

    def _copy_to_best(self, source: Path) -> None:
        with source.open("rb") as original, replacing(self.folder / "best.ckpt") as file:
            shutil.copyfileobj(original, file)

    def on_train_start(self, trainer: Trainer, task: Trainable) -> None:
        if trainer.is_global_zero:
            self._metrics = MetricsFile(self.folder / "metrics.csv", trainer.global_step)
            self.config = self.config and self.config | {"model": task.describe()}  # with what was really applied
            with replacing(self.folder / "config.yaml") as file:
                file.write(_CONFIG_HEADER + b"\n")
                config = self.config or {"model": task.describe()}
                yaml.safe_dump(config, file, sort_keys=False, allow_unicode=True, encoding="utf-8")
        self._save_at = budget_of(trainer).shared_seconds(task) + self.save_every
        self._has_trained = True

    def on_train_batch_start(self, trainer: Trainer, task: Trainable, batch: Any, batch_idx: int) -> None:
        if starts_step(trainer, batch_idx) and budget_of(trainer).shared_seconds(task) >= self._save_at:
            self.save_last(trainer)

    def save_last(self, trainer: Trainer) -> None:
        """Write `last.ckpt`. All ranks must call this."""
        trainer.save_checkpoint(self.folder / "last.ckpt")
        self._save_at = budget_of(trainer).sync_seconds() + self.save_every
        if trainer.is_global_zero and self.keep > 1:  # only now: the previous `last.ckpt` still listed these files
            for file in set(self.folder.glob("step-[0-9]*.ckpt")) - {self.path_of(step) for step, _ in self.best}:
                with contextlib.suppress(PermissionError):  # Windows keeps an open file; the next save tries again
                    file.unlink()

    def on_train_batch_end(self, trainer: Trainer, task: Trainable, outputs: Any, batch: Any, batch_idx: int) -> None:
        interval = trainer.log_every_n_steps or math.inf  # type: ignore[attr-defined]
        if ends_step(trainer, batch_idx) and (trainer.global_step == 1 or trainer.global_step % interval == 0):
            self._add_row(trainer, task, validated=False)

    def on_validation_end(self, trainer: Trainer, task: Trainable) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        self._add_row(trainer, task, validated=True)
        self._save_at = 0.0  # save `last.ckpt` before the next step
        require(
            self.monitor in trainer.callback_metrics,
            f"Validation did not log {self.monitor}, which picks best.ckpt. Call super() in your validation_step.",
        )
        step = trainer.global_step
        score = float(trainer.callback_metrics[str(self.monitor)])
        if math.isnan(score):
            return
        sign = -1 if str(self.monitor).endswith(HIGHER_IS_BETTER) else 1
        others = [entry for entry in self.best if entry[0] != step]
        self.best = sorted([(step, score), *others], key=lambda entry: sign * entry[1])[: self.keep]  # later wins ties
        if (step, score) in self.best:
            trainer.save_checkpoint(self.path_of(step))
        if self.best[0][0] == step and self.keep > 1 and trainer.is_global_zero:
            self._copy_to_best(self.path_of(step))

    def _add_row(self, trainer: Trainer, task: Trainable, validated: bool) -> None:
        if not trainer.is_global_zero:
            return
        seconds = budget_of(trainer).seconds
        row = {"epoch": trainer.current_epoch, "seconds": f"{seconds:.2f}", "tokens": task.tokens_seen}
        for name, value in trainer.callback_metrics.items():
            if validated or not name.startswith("val_"):
                row[name] = f"{float(value):.8g}"
        self._metrics.add(trainer.global_step, row)

    def on_train_end(self, trainer: Trainer, task: Trainable) -> None:
        self.save_last(trainer)
        if trainer.is_global_zero:
            for add_on in task.add_ons:
                for name, rows in add_on.tables(task).items():
                    with replacing(self.folder / name) as file:
                        file.writelines(f"{format_row(row)}\n".encode(errors="replace") for row in rows)

    def on_fit_end(self, trainer: Trainer, task: Trainable) -> None:
        if not self._has_trained:
            say(
                f"Nothing ran: the run is at step {trainer.global_step:,} and has ended. Give a larger budget "
                "to go on, or fine-tune it with --init_from and a new --out."
            )
        for step, score in self.best:
            say(f"Best        {self.path_of(step)}: {self.monitor} {score:.4g} at step {step:,}")
        model = shlex.quote((self.folder if self.best else self.folder / "last.ckpt").as_posix())
        say(f"Next        lit-seq {task.next_command.format(model=model)}")

    def teardown(self, trainer: Trainer, task: Trainable, stage: str) -> None:
        self._release()

    def on_exception(self, trainer: Trainer, task: Trainable, exception: BaseException) -> None:
        self._release()


class MetricsFile:
    """`metrics.csv`, with one row per logged step. Lightning's CSV logger would erase it on resuming.

    Args:
        path: The CSV file.
        last_step: Rows after this step are dropped: the run is about to take those steps again.
    """

    def __init__(self, path: Path, last_step: int) -> None:
        self._path = path
        whole_lines = path.read_text("utf-8-sig", errors="replace").rpartition("\n")[0] if path.exists() else ""
        reader = csv.DictReader(whole_lines.split("\n"))
        self._rows = {int(row["step"]): row for row in reader if (row.get("step") or "").isdecimal()}
        self._rows = {step: row for step, row in self._rows.items() if step <= last_step}
        self._columns = list(reader.fieldnames or ["step"])
        self._is_stale = True  # whether the file must be rewritten, rather than appended to
        self._rewrite()

    def add(self, step: int, values: dict[str, Any]) -> None:
        """Record `values`, in the row that `step` already has if there is one."""
        values = {"step": step} | {as_cell(name): value for name, value in values.items()}
        new_columns = [name for name in values if name not in self._columns]
        self._is_stale |= step in self._rows or bool(new_columns)
        self._columns += new_columns
        self._rows[step] = self._rows.get(step, {}) | values
        try:
            with self._path.open("a", encoding="utf-8", newline="") as file:  # fails at once if the file is locked
                if not self._is_stale:
                    csv.DictWriter(file, self._columns, lineterminator="\n").writerow(values)
            if self._is_stale:
                self._rewrite()
        except (OSError, RunError) as error:
            cause = next(cause for cause in causes(error) if isinstance(cause, OSError))
            if not isinstance(cause, PermissionError):  # on Windows, a spreadsheet's lock raises that
                raise RunError(f"Cannot write {self._path}: {cause.strerror}. The checkpoints are whole.") from None
            self._is_stale = True
            warn(f"Cannot write {self._path}. Close any program that has it open, and its rows will be added.")

    def _rewrite(self) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n", extrasaction="ignore")
        writer.writeheader()
        writer.writerows(self._rows.values())
        with replacing(self._path) as file:
            file.write(text.getvalue().encode())
        self._is_stale = False
