"""Reaching `transformers` and `peft`, which are an extra."""

import contextlib
import importlib
import warnings
from collections.abc import Iterator
from typing import Any

from lit_seq.errors import UserError
from lit_seq.messages import is_watched


def extra(name: str = "transformers") -> Any:
    """Return a module of the extra, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        package = name.partition(".")[0]
        raise UserError(f"A Hugging Face model needs {package}: pip install 'lit-seq[transformers]'.") from None


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hold back the library's advice to its own callers, and keep its progress bars out of log files."""
    logging = extra("transformers.utils.logging")
    verbosity, hides_bars = logging.get_verbosity(), logging.is_progress_bar_enabled() and not is_watched()
    logging.set_verbosity_error()
    if hides_bars:
        logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")  # which encoding never calls
            yield
    finally:
        logging.set_verbosity(verbosity)
        if hides_bars:
            logging.enable_progress_bar()
