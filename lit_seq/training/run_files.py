"""How the files of a run folder are written."""

import csv
import io
import zipfile
from pathlib import Path
from typing import IO, Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from lit_seq.errors import RunError, UserError, causes, warn
from lit_seq.files import is_url, local_path, replacing
from lit_seq.tables import as_cell


def is_whole(checkpoint: Path | IO[bytes]) -> bool:
    """Check a checkpoint's sums. It is a zip archive, whose checksums torch writes and never reads."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, NotImplementedError):
        return False


def damaged(file: object) -> UserError:
    """Return the error for a checkpoint that cannot be loaded. It names any whole one of the same run."""
    others = [Path(file).with_name(name) for name in ("best.ckpt", "last.ckpt")] if isinstance(file, str | Path) else []
    cures = [f" Or use {other}, which is whole." for other in others if str(other) != str(file) and is_whole(other)]
    return UserError(
        f"{file} is damaged, or is not a lit_seq checkpoint. If it was copied, copy it again.{''.join(cures)}"
    )


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own saves are atomic only if the system's temporary folder is on the checkpoint's disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if is_url(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        local_path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(local_path(path)) as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, map_location: Any = "cpu", weights_only: bool | None = None) -> dict[str, Any]:
        if not is_url(path) and local_path(path).is_file() and not is_whole(local_path(path)):
            raise damaged(local_path(path))
        return super().load_checkpoint(path, "cpu", weights_only=weights_only is not False)  # type: ignore[arg-type]


class MetricsFile:
    """`metrics.csv`, with one row per logged step. Lightning's CSV logger would erase it on resuming.

    Args:
        path: The file.
        last_step: Rows after this step are dropped: the run is about to take those steps again.
    """

    def __init__(self, path: Path, last_step: int) -> None:
        self._path = path
        whole_lines = path.read_text("utf-8-sig", errors="replace").rpartition("\n")[0] if path.exists() else ""
        rows = csv.DictReader(whole_lines.split("\n"))
        self._rows: list[dict[str, Any]] = [
            row for row in rows if (row.get("step") or "").isdecimal() and int(row["step"]) <= last_step
        ]
        self._columns = list(rows.fieldnames or ["step"])
        self._needs_rewrite = False
        self._rewrite()

    def add(self, step: int, values: dict[str, Any]) -> None:
        """Record `values`, in the row that `step` already has if there is one."""
        values = {as_cell(name): value for name, value in values.items()}
        merges = bool(self._rows) and int(self._rows[-1]["step"]) == step
        self._rows.append((self._rows.pop() if merges else {"step": step}) | values)
        new = [name for name in values if name not in self._columns]
        self._columns += new
        self._needs_rewrite |= merges or bool(new)
        try:
            with self._path.open("a", encoding="utf-8", newline="") as file:
                if not self._needs_rewrite:
                    csv.DictWriter(file, self._columns, lineterminator="\n").writerow(self._rows[-1])
            if self._needs_rewrite:
                self._rewrite()
                self._needs_rewrite = False
        except (OSError, RunError) as error:
            if any(isinstance(cause, PermissionError) for cause in causes(error)):  # on Windows, a spreadsheet's lock
                self._needs_rewrite = True
                warn(f"Cannot write {self._path}. Close any program that has it open, and its rows will be added.")
            elif isinstance(error, OSError):
                raise RunError(f"Cannot write {self._path}: {error.strerror}. The checkpoints are whole.") from None
            else:
                raise

    def _rewrite(self) -> None:
        writer = csv.DictWriter(text := io.StringIO(), self._columns, lineterminator="\n", extrasaction="ignore")
        writer.writeheader()
        writer.writerows(self._rows)
        with replacing(self._path) as file:
            file.write(text.getvalue().encode())
