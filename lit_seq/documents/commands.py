"""The command `translate-file`."""

from typing import Annotated, Any

from lit_seq.cli.arguments import load_model
from lit_seq.decoding.options import Search
from lit_seq.documents import translate_file as translate
from lit_seq.translation.pipeline import TextOptions


def translate_file(
    model: str,
    path: str,
    *,
    out: str,
    device: str = "auto",
    **options: Annotated[Any, translate.translate_file, Search, TextOptions],
) -> None:
    """Translate a file, or a folder of them. Each comes back in its own format, with only its text changed.

    The formats are PO, XLIFF, SRT, WebVTT, HTML, Markdown, DOCX, XLSX, CSV, TSV, JSON and plain text.

    Args:
        model: A checkpoint, a run folder, an export, or hf:NAME for a pretrained model.
    """
    translate.translate_file(load_model(model, device, "translate"), path, out, **options)


translate_file.lacks = translate.NO_PLACE  # type: ignore[attr-defined]
