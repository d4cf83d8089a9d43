"""The checkpoint format: an ordinary Lightning checkpoint with one more entry, `lit_seq`.

It is documented in `docs/checkpoints.md`. Files are only ever loaded with `weights_only=True`.
"""

import contextlib
import os
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from lit_seq.errors import UserError, is_out_of_memory, require
from lit_seq.tokenization.vocabulary import Vocabulary

FORMAT = 1
SECTION = "lit_seq"
VOCABULARY = "_extra_state"  # the name under which torch puts a module's own state into its `state_dict`


def find_checkpoint(path: str | os.PathLike[str]) -> Path:
    """Return the file that `path` stands for: itself, or a run folder's `best.ckpt`."""
    path = Path(path).expanduser()
    require(path.exists(), f"{path}: not found. Give a checkpoint or a run folder.")
    if not path.is_dir():
        return path
    cure = f"To use the run as it stands, give {path / 'last.ckpt'}." if (path / "last.ckpt").exists() else ""
    require((path / "best.ckpt").is_file(), f"{path} holds no best.ckpt. {cure or 'Is it a run folder?'}")
    return path / "best.ckpt"


def read_checkpoint(path: str | os.PathLike[str] | IO[bytes]) -> dict[str, Any]:
    """Load a checkpoint, or a run folder's best one, onto the CPU, and check that it is ours."""
    file = find_checkpoint(path) if isinstance(path, str | os.PathLike) else path
    try:
        _check_sums(file)
        with warnings.catch_warnings(action="ignore"):
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except PermissionError:
        raise UserError(f"{file} cannot be read: permission denied.") from None
    except Exception as error:  # a damaged file raises nearly anything
        if is_out_of_memory(error):
            raise
        raise UserError(
            f"{file} is damaged, or is not a lit_seq checkpoint. If it was copied, copy it again."
        ) from None
    check_format(checkpoint, str(file))
    return checkpoint


def _check_sums(file: Path | IO[bytes]) -> None:
    """A checkpoint is a zip archive, whose checksums torch writes and never reads."""
    with zipfile.ZipFile(file) as archive:
        if archive.testzip():
            raise zipfile.BadZipFile
    if not isinstance(file, Path):
        file.seek(0)


@contextlib.contextmanager
def refusing_damage() -> Iterator[None]:
    """Explain a failure to use what a checkpoint holds."""
    try:
        yield
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"The checkpoint is damaged, or does not fit these settings ({cause}).") from error


def check_format(checkpoint: Any, name: str = "The file") -> None:
    """Refuse a checkpoint that another program, or a later release, has written."""
    section = checkpoint.get(SECTION) if isinstance(checkpoint, Mapping) else None
    if not isinstance(section, Mapping) or not isinstance(section.get("format"), int):
        raise UserError(f"{name} is not a lit_seq checkpoint: another program wrote it.")
    require(
        section["format"] <= FORMAT,
        f"{name} has format {section['format']}, and this lit_seq reads up to {FORMAT}. Upgrade lit_seq.",
    )
    weights = checkpoint.get("state_dict")
    whole = isinstance(section.get("model"), dict) and isinstance(weights, Mapping) and VOCABULARY in weights
    require(whole, f"{name} is damaged: it lacks the model's description or its weights.")


def vocabulary_to_tensor(vocabulary: Vocabulary | None) -> Tensor:
    """Return the vocabulary's JSON as bytes, so that a `state_dict` holds nothing but tensors."""
    text = "null" if vocabulary is None else vocabulary.to_json()
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def vocabulary_from_tensor(data: Tensor) -> Vocabulary | None:
    """Read what `vocabulary_to_tensor` returned."""
    text = data.cpu().numpy().tobytes()
    return None if text == b"null" else Vocabulary.from_json(text)
