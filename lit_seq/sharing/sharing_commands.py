"""The commands `export` and `info`."""

from typing import Literal

import lit_seq
from lit_seq.cli.arguments import load_model
from lit_seq.cli.streams import line_writer

Form = Literal["checkpoint", "ctranslate2", "tokenizers", "transformers"]


def export(
    model: str, *, to: Form, out: str, quantization: Literal["float32", "int8"] = "float32", device: str = "auto"
) -> None:
    """Write a model for other people or other programs.

    Args:
        to: The export format: a checkpoint without training state, CTranslate2, only the tokenizers, or transformers.
        out: The folder to write, which must be new or empty.
        quantization: The type in which a CTranslate2 export stores the weights.
    """
    lit_seq.export(load_model(model, device), out, to, quantization)


def info(model: str, output: str = "-") -> None:
    """Print a model's card: its languages, data, scores and use."""
    with line_writer(output, "text", model) as write:
        write(lit_seq.info(model).splitlines())
