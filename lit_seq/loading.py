"""Loading a trained model of any task, from a checkpoint, an export or Hugging Face."""

import os
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lit_seq

if TYPE_CHECKING:
    import torch

_OPENERS = {  # as strings, so that each subpackage is imported only when a model needs it
    "ctranslate2": "lit_seq.translation.ctranslate2_engine:ExportedTranslator",
    "hf": "lit_seq.pretrained.hf_checkpoint:as_checkpoint",
}


def opener(form: str) -> Any:
    """Import and return the loader of a model format other than a checkpoint: `ctranslate2` or `hf`."""
    return pkgutil.resolve_name(_OPENERS[form])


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
        return opener("ctranslate2")(Path(path).expanduser(), str(device))
    return lit_seq.Task.load_from_checkpoint(path, device).eval()
