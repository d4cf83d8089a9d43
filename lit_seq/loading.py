"""Opening a trained model, whatever its task and form."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


def is_exported(path: str | os.PathLike[str]) -> bool:
    """Whether a path is a folder for CTranslate2, which runs without torch."""
    return (Path(path).expanduser() / "model.bin").is_file()


def load(path: str | os.PathLike[str], device: "torch.device | str" = "cpu") -> Any:
    """Return a trained model, ready to use.

    Args:
        path: A checkpoint, a run folder for its `best.ckpt`, a folder exported for CTranslate2, or `hf:NAME` or
            `hf:FOLDER` for a Hugging Face model.
        device: Where to put the model, such as `cuda`.
    """
    if is_exported(path):
        from lit_seq.translation.exported import ExportedTranslator

        return ExportedTranslator(Path(path).expanduser(), str(device))
    from lit_seq.tasks.task import Task

    return Task.load_from_checkpoint(path, device).eval()
