"""Starting the server."""

import contextlib
import importlib.util
import ipaddress
import os
import socket
import warnings
from collections.abc import Sequence
from typing import Any

import lit_seq
from lit_seq.errors import UserError, require, require_positive
from lit_seq.messages import say, warn
from lit_seq.serving.hosts import OwnHost


def require_extra() -> None:
    """Say how to install the server's libraries, if any is missing."""
    is_installed = all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "python_multipart")))
    require(is_installed, "The server needs FastAPI and uvicorn: pip install 'lit-seq[serve]'.")


def serve(
    models: Sequence[Any],
    host: str = "127.0.0.1",
    port: int = 5000,
    api_key: str | None = None,
    *,
    allow_host: Sequence[str] = (),
    beam: int = 5,
    max_characters: int = 50_000,
    max_waiting: int = 500_000,
    to: str | None = None,
    source_language: str | None = None,
    source_prefix: str | None = None,
) -> None:
    """Serve translators under LibreTranslate's routes, with a page at `/`, until SIGTERM or Ctrl-C.

    Args:
        models: Translators, or what `lit_seq.load` opens. No two may have the same direction.
        host: The address to listen on. `0.0.0.0` opens the server to other machines.
        port: 0 takes a free one.
        api_key: Refuse to translate for a request without it.
        allow_host: Without a key, the server answers only under its own names and these, such as a proxy's.
        beam: The width of the search. A request gets fewer alternatives than this.
        max_characters: The most in one request.
        max_waiting: The most characters in all requests that are not yet answered.
        to: Serve only this target language. It also names that of a model which does not know its own.
        source_language: The same for the source.
        source_prefix: Text to put before each source, as in `translate`.
    """
    require_extra()
    import uvicorn

    from lit_seq.serving.app import make_app
    from lit_seq.serving.calling_thread import CallingThread
    from lit_seq.serving.queueing import WorkQueue
    from lit_seq.serving.routes import Routes
    from lit_seq.serving.sharing import shared_search
    from lit_seq.tokenization.frames import Direction

    require(isinstance(models, list | tuple) and models, "models must be a list. For one model, pass [model].")
    require(0 <= port < 2**16, f"port must be from 0 to 65535, but is {port}.")
    require(api_key != "", "api_key is empty. Give a key, or leave it out.")
    require_positive(beam=beam, max_characters=max_characters, max_waiting=max_waiting)
    own_host = OwnHost(host, allow_host)
    loaded = [lit_seq.load(each) if isinstance(each, str | os.PathLike) else each for each in models]
    routes = Routes(loaded, Direction(to, source_language, source_prefix))
    with contextlib.ExitStack() as stack:
        with warnings.catch_warnings(action="ignore"):  # here and below: one about a request may quote its text
            for model, direction, _ in routes.one_of_each_model():  # a fault shows now, and no request waits longer
                model.search(["" if model.bound.source.columns else "a"], beam, **direction.given())
            searcher, this_thread = stack.enter_context(shared_search(loaded)), CallingThread()
        queue = WorkQueue(beam, max_waiting, this_thread, searcher)
        app = make_app(routes, queue, api_key, own_host, min(max_characters, max_waiting))
        config = uvicorn.Config(app, log_level="error", access_log=False, server_header=False, ws="none")
        server, listener = uvicorn.Server(config), stack.enter_context(_listening(host, port))
        address, port = listener.getsockname()[:2]
        if not (api_key or ipaddress.ip_address(address).is_loopback):
            warn(f"Anyone who can reach {host} can use this server. Give --api-key.")
        with server.capture_signals(), warnings.catch_warnings(action="ignore"):
            say(f"Serving     {routes.describe()} at http://{f'[{address}]' if ':' in address else address}:{port}")
            this_thread.work_during(lambda: server.run([listener]))


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UserError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body waits 40 ms for its header
    return listener
