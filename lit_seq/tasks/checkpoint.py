"""Reading a checkpoint that may be damaged or untrusted. It is a Lightning checkpoint with one more key, `lit_seq`.

The format is documented in `docs/reference/checkpoints.md`. Files are only ever loaded with `weights_only=True`.
"""

import contextlib
import inspect
import math
import os
import posixpath
import threading
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import fsspec
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lit_seq.errors import UserError, is_out_of_memory, require
from lit_seq.files import is_pretrained, is_url, local_path, no_such_model
from lit_seq.layers.interfaces import Network
from lit_seq.loading import opener
from lit_seq.migrate import migrate_checkpoint, migrate_vocabulary
from lit_seq.part import classes_in, is_public
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.resuming import damaged, is_intact

FORMAT = 2
SECTION = "lit_seq"
VOCABULARY = "_extra_state"  # the name under which torch puts a module's own state into its `state_dict`

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)
_TIMES_SAVED = 4  # a weight is registered again when it is tied, replaced or given an adapter
_SPARE_TENSORS = 500  # for the add-ons that a user adds to a trained model
_SPARE_NUMBERS = 2**24
_MAX_BUFFER = 2**26  # masks and tables of positions are not saved


def file_system(path: str | os.PathLike[str]) -> fsspec.AbstractFileSystem:
    """Return the fsspec file system of a local path or a URL."""
    try:
        return fsspec.url_to_fs(path if is_url(path) else "file://")[0]
    except (ImportError, ValueError) as error:
        raise UserError(f"{path} cannot be opened: {error}") from None


def find_checkpoint(path: str | os.PathLike[str]) -> str:
    """Return the file that a path or a URL stands for: itself, or a run folder's `best.ckpt`."""
    require(not is_pretrained(path), f"{path} is a pretrained model, and holds no run. Fine-tune it with --init_from.")
    files = file_system(path)
    path = os.fspath(path if is_url(path) else local_path(path))
    require(files.exists(path), no_such_model(path))
    if files.isfile(path):
        return path
    if files.isfile(best := posixpath.join(path, "best.ckpt")):
        return best
    if files.exists(posixpath.join(path, "config.json")):
        raise UserError(f"{path} holds no best.ckpt. For a Hugging Face model, give hf:{path}.")
    if files.exists(last := posixpath.join(path, "last.ckpt")):
        raise UserError(f"{path} holds no best.ckpt. To use the run as it stands, give {last}.")
    raise UserError(f"{path} holds no best.ckpt. Is it a run folder?")


def read_checkpoint(path: str | os.PathLike[str] | IO[bytes]) -> dict[str, Any]:
    """Load a checkpoint, or a run folder's best one, onto the CPU and in the present format. `hf:NAME` makes one."""
    if is_pretrained(path):
        return opener("hf")(str(path).removeprefix("hf:"))
    file = find_checkpoint(path) if isinstance(path, str | os.PathLike) else path
    try:
        with file_system(file).open(file) if isinstance(file, str) else contextlib.nullcontext(file) as stream:
            if not is_intact(stream):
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
    check_and_migrate(checkpoint, str(file))
    return checkpoint


def check_and_migrate(checkpoint: Any, name: str = "The file") -> None:
    """Refuse a checkpoint of another program or of a later format, and bring an earlier one up to date in place."""
    section = checkpoint.get(SECTION) if isinstance(checkpoint, Mapping) else None
    if not isinstance(section, Mapping) or not isinstance(section.get("format"), int):
        raise UserError(f"{name} is not a lit_seq checkpoint: another program wrote it.")
    if section["format"] > FORMAT:
        raise UserError(
            f"{name} has format {section['format']}, and this lit_seq reads up to {FORMAT}. Upgrade lit_seq."
        )
    weights = checkpoint.get("state_dict")
    is_complete = isinstance(section.get("model"), dict) and isinstance(weights, Mapping) and VOCABULARY in weights
    require(is_complete, f"{name} is damaged: it lacks the model's description or its weights.")
    with reporting_corruption():
        migrate_checkpoint(checkpoint)


@contextlib.contextmanager
def reporting_corruption() -> Iterator[None]:
    """Turn the errors that a checkpoint's invalid contents cause into a `UserError`."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"The checkpoint is damaged, or does not fit these settings ({cause}).") from error


def text_to_tensor(text: str) -> Tensor:
    """Encode text as a uint8 tensor of UTF-8, so that a `state_dict` holds nothing but tensors."""
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def text_from_tensor(data: Tensor) -> str:
    """Decode the text in a uint8 tensor from `text_to_tensor`."""
    return data.cpu().numpy().tobytes().decode()


def vocabulary_from_tensor(data: Tensor) -> Vocabulary | None:
    """Decode the vocabulary tensor of a task's `state_dict`, migrating it if an earlier release wrote it."""
    text = migrate_vocabulary(data.cpu().numpy().tobytes(), translates=False)
    return None if text == b"null" else Vocabulary.from_json(text)


def stored_vocabulary(checkpoint: dict[str, Any]) -> Vocabulary | None:
    """Return a checkpoint's vocabulary."""
    return vocabulary_from_tensor(checkpoint["state_dict"][VOCABULARY])


@contextlib.contextmanager
def size_limit(weights: Mapping[str, Tensor], description: Any) -> Iterator[None]:
    """Abort building a model that is far larger than the saved `weights`. The exact shapes are checked on loading.

    A user's own task, add-on or new kind of network lifts the limit: it may hold a teacher that it does not save.
    """
    if not all(_saves_all_it_builds(kind) for _, kind in classes_in(description, "")):
        yield
        return
    with _SizeLimit(weights) as limit, nn.modules.module.register_module_parameter_registration_hook(limit.count):
        yield


def _saves_all_it_builds(kind: type) -> bool:
    networks = [base for base in kind.__mro__ if issubclass(base, Network) and not inspect.isabstract(base)]
    return kind.__module__.startswith("lit_seq.") or any(map(is_public, networks))


class _SizeLimit(TorchFunctionMode):
    """Checks the size of each tensor before it is allocated, and counts each parameter before it is initialised."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._saved = sum(tensor.untyped_storage().nbytes() // tensor.element_size() for tensor in weights.values())
        self._tensors_left = _TIMES_SAVED * len(weights) + _SPARE_TENSORS
        self._numbers_left = _TIMES_SAVED * self._saved + _SPARE_NUMBERS
        self._thread = threading.get_ident()
        self._refusal = (
            f"The checkpoint is damaged, or does not fit these settings: they describe a far larger network than its "
            f"{self._saved:,} weights. Copy it again, or leave the settings as they were trained."
        )

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _FACTORIES and args:
            shape = args if isinstance(args[0], int) else args[0]
            require(math.prod(shape) <= max(self._saved, _MAX_BUFFER), self._refusal)
        return function(*args, **(kwargs or {}))

    def count(self, module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        """Count a new parameter against the limits. The hook is global, so other threads' parameters are ignored."""
        if threading.get_ident() == self._thread:
            self._tensors_left -= 1
            self._numbers_left -= parameter.numel()
            require(self._tensors_left >= 0 and self._numbers_left >= 0, self._refusal)
