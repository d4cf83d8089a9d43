"""The command `serve`."""

import gc
import os
import signal
from typing import Annotated, Any

import lit_seq
from lit_seq.cli.arguments import load_model
from lit_seq.serving.serve import require_extra


def serve(models: list[str], device: str = "auto", **options: Annotated[Any, lit_seq.serve]) -> None:
    """Serve translators over HTTP, with a page to try them.

    Args:
        models: For each direction, a checkpoint, a run folder, an export, or hf:NAME for a pretrained model.
        api_key: The API key that requests must carry. By default, $LIT_SEQ_API_KEY.
    """
    require_extra()
    translators = [load_model(path, device, "translate") for path in models]
    options.setdefault("api_key", os.environ.get("LIT_SEQ_API_KEY") or None)
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn finishes its work, and then raises the signal again
    gc.freeze()  # a garbage collection that scans the libraries' objects would stall every request
    lit_seq.serve(translators, **options)
