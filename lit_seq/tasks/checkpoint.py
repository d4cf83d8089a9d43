"""The checkpoint format: an ordinary Lightning checkpoint with one more entry, `lit_seq`.

It is documented in `docs/checkpoints.md`. Files are only ever loaded with `weights_only=True`.
"""

import contextlib
import os
import posixpath
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

import fsspec
import torch
from torch import Tensor

from lit_seq.errors import UserError, is_out_of_memory, require
from lit_seq.files import is_pretrained, is_url, local_path, no_such_model
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.run_files import damaged, is_whole

FORMAT = 1
SECTION = "lit_seq"
VOCABULARY = "_extra_state"  # the name under which torch puts a module's own state into its `state_dict`


def file_system(path: str | os.PathLike[str]) -> fsspec.AbstractFileSystem:
    """Return what reads a path or a URL."""
    try:
        return fsspec.url_to_fs(path if is_url(path) else "file://")[0]
    except (ImportError, ValueError) as error:
        raise UserError(f"{path} cannot be opened: {error}") from None


def find_checkpoint(path: str | os.PathLike[str]) -> str:
    """Return the file that a path or a URL stands for: itself, or a run folder's `best.ckpt`."""
    require(not is_pretrained(path), f"{path} is a pretrained model, and holds no run. Fine-tune it with --init_from.")
    files, path = file_system(path), os.fspath(path if is_url(path) else local_path(path))
    require(files.exists(path), no_such_model(path))
    if files.isfile(path):
        return path
    best, last = (posixpath.join(path, name) for name in ("best.ckpt", "last.ckpt"))
    cure = f"To use the run as it stands, give {last}." if files.exists(last) else "Is it a run folder?"
    cure = f"For a Hugging Face model, give hf:{path}." if files.exists(posixpath.join(path, "config.json")) else cure
    require(files.isfile(best), f"{path} holds no best.ckpt. {cure}")
    return best


def read_checkpoint(path: str | os.PathLike[str] | IO[bytes]) -> dict[str, Any]:
    """Load a checkpoint, or a run folder's best one, onto the CPU, and check that it is ours. `hf:` makes one."""
    if is_pretrained(path):
        from lit_seq.pretrained.importing import as_checkpoint

        return as_checkpoint(str(path).removeprefix("hf:"))
    file = find_checkpoint(path) if isinstance(path, str | os.PathLike) else path
    try:
        with file_system(file).open(file) if isinstance(file, str) else contextlib.nullcontext(file) as stream:
            if not is_whole(stream):
                raise zipfile.BadZipFile
            stream.seek(0)
            with warnings.catch_warnings(action="ignore"):
                checkpoint = torch.load(stream, map_location="cpu", weights_only=True)
    except PermissionError:
        raise UserError(f"{file} cannot be read: permission denied.") from None
    except Exception as error:  # a damaged file raises nearly anything
        if is_out_of_memory(error):
            raise
        raise damaged(file) from None
    check_format(checkpoint, str(file))
    return checkpoint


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


def text_to_tensor(text: str) -> Tensor:
    """Return text as bytes, so that a `state_dict` holds nothing but tensors."""
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def text_from_tensor(data: Tensor) -> str:
    """Read what `text_to_tensor` returned."""
    return data.cpu().numpy().tobytes().decode()


def vocabulary_from_tensor(data: Tensor) -> Vocabulary | None:
    """Read the vocabulary in a task's `state_dict`."""
    return None if (text := text_from_tensor(data)) == "null" else Vocabulary.from_json(text)
