"""Starting the server: `serve`, and its command."""

import contextlib
import gc
import importlib.util
import ipaddress
import os
import signal
import socket
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Literal

import lit_seq
from lit_seq.cli.arguments import load_model
from lit_seq.errors import UserError, require, say, warn
from lit_seq.part import Positive, Range, checked
from lit_seq.readers.corpus import CorpusSpec
from lit_seq.serving.allowed_hosts import AllowedHosts
from lit_seq.translation.translation_memory import Memory


def require_extra() -> None:
    """Say how to install the server's libraries, if any is missing."""
    is_installed = all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "python_multipart", "py3langid")))
    require(is_installed, "The server needs FastAPI, uvicorn and py3langid: pip install 'lit-seq[serve]'.")


@checked
def serve(
    models: Sequence[Any],
    host: str = "127.0.0.1",
    port: Annotated[int, Range(ge=0, le=65_535)] = 5000,
    api_key: str | None = None,
    *,
    allow_host: Sequence[str] = (),
    beam: Positive[int] = 5,
    engine: Literal["auto", "torch", "ctranslate2"] = "auto",
    max_characters: Positive[int] = 50_000,
    max_waiting: Positive[int] = 500_000,
    max_file_mb: Positive[float] = 10,
    memory: CorpusSpec | Memory | None = None,
    glossary: Mapping[str, str] | str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    protect_pattern: str | Sequence[str] = (),
    to: str | None = None,
    source_language: str | None = None,
    source_prefix: str | None = None,
) -> None:
    """Serve translators with a LibreTranslate-compatible API, and a web page at `/`, until SIGTERM or Ctrl-C.

    Args:
        models: Translators, or what `lit_seq.load` opens. No two may have the same direction.
        host: The address to listen on. `0.0.0.0` opens the server to other machines.
        port: The TCP port to listen on. 0 picks a free one.
        api_key: The API key that translation and detection requests must carry.
        allow_host: A further host name to accept, such as a proxy's. Host names are checked only without an API key.
        beam: The beam size. A request can get at most `beam - 1` alternative translations.
        engine: The inference engine, as in `translate`. A model is converted to CTranslate2 once, at startup.
        max_characters: The maximum number of characters in one text request.
        max_waiting: The maximum number of characters in all unanswered requests. Beyond it, text requests get HTTP 429.
        max_file_mb: The size of the largest file to translate, in megabytes.
        memory: A translation memory, as in `translate`. It is read once, at the start.
        glossary: A table of source terms and the target terms to use. With several directions, its first row
            names its languages.
        encoding: The encoding of a translation memory or a glossary that is not UTF-8.
        protect_pattern: A regular expression for further text to copy to the output untranslated.
        to: Serve only this target language. It also names the target of a model trained without language names.
        source_language: Serve only this source language. It also names the source of a model without language names.
        source_prefix: Text to put before each source, as in `translate`.
    """
    require_extra()
    import uvicorn

    from lit_seq.serving.api import Api
    from lit_seq.serving.app import IdleClosingProtocol, make_app
    from lit_seq.serving.dynamic_batching import WorkQueue
    from lit_seq.serving.model_routing import Routes
    from lit_seq.tokenization.tokenizers import Direction

    require(isinstance(models, list | tuple) and models, "models must be a list. For one model, pass [model].")
    require(api_key != "", "api_key is empty. Give a key, or leave it out.")
    allowed_hosts = AllowedHosts(host, allow_host)
    loaded = [lit_seq.load(model) if isinstance(model, str | os.PathLike) else model for model in models]
    routes = Routes(loaded, Direction(to, source_language, source_prefix), protect_pattern=protect_pattern)
    if glossary is not None:
        routes.add_glossary(glossary, encoding)
    if memory is not None:
        routes.add_memory(memory, encoding)
    with contextlib.ExitStack() as stack:
        on_ctranslate2 = []
        for route in routes.one_of_each_model():
            model = route.model
            on_ctranslate2.append(engine != "torch" and _keep_on_ctranslate2(model, stack))
            with warnings.catch_warnings(action="ignore"):  # a warm-up, which also shows any fault at the start
                model.search(["" if model.vocabulary.source.columns else "a"], beam, engine=engine, **route.options)
        queue = WorkQueue(max_waiting, beam=beam, engine=engine)
        api = Api(routes, queue, min(max_characters, max_waiting), int(max_file_mb * 1e6))
        app = make_app(api, api_key, allowed_hosts)
        config = uvicorn.Config(
            app, http=IdleClosingProtocol, log_level="error", access_log=False, server_header=False, ws="none"
        )
        server = uvicorn.Server(config)
        listener = stack.enter_context(_listening(host, port))
        address, port = listener.getsockname()[:2]
        if not (api_key or ipaddress.ip_address(address).is_loopback):
            warn(f"Anyone who can reach {host} can use this server. Give --api-key.")

        def work() -> None:
            while not serving.done():
                queue.work()

        # Warnings may quote a request. torch stays on this thread: another would start a second OpenMP thread pool.
        with server.capture_signals(), warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(2) as threads:
            say(f"Serving     {routes.describe()} at http://{f'[{address}]' if ':' in address else address}:{port}")
            serving = threads.submit(server.run, [listener])
            if all(on_ctranslate2):  # so that one round is prepared or answered while another is searched
                threads.submit(work)
            work()
            serving.result()


def _keep_on_ctranslate2(model: Any, stack: contextlib.ExitStack) -> bool:
    """Try to convert a model to CTranslate2, until `stack` closes. Return whether it now runs on CTranslate2."""
    if not hasattr(model, "parameters"):
        return hasattr(model, "folder")  # an export, and not an ensemble
    from lit_seq.translation.engines import cached_conversion  # an export is served without torch

    return stack.enter_context(cached_conversion(model))


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UserError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body waits 40 ms for its header
    return listener


def command(models: list[str], device: str = "auto", **options: Annotated[Any, serve]) -> None:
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
    serve(translators, **options)
