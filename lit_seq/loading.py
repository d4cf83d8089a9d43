"""Opening a trained model, whatever its task and form."""

import os
from pathlib import Path
from typing import Any

import torch

from lit_seq.tasks.task import Task


def load(path: str | os.PathLike[str], device: torch.device | str = "cpu") -> Any:
    """Return a trained model, ready to use.

    Args:
        path: A checkpoint, a run folder for its `best.ckpt`, a folder exported for CTranslate2, or `hf:NAME` or
            `hf:FOLDER` for a Hugging Face model.
        device: Where to put the model, such as `cuda`.
    """
    folder = Path(path).expanduser()
    if (folder / "model.bin").is_file():
        from lit_seq.translation.exported import ExportedTranslator

        return ExportedTranslator(folder, torch.device(device))
    return Task.load_from_checkpoint(path, device).eval()
