"""The FastAPI application: its routes, access control and error responses."""

import asyncio
import hmac
import json
import re
import traceback
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from lit_seq.errors import UserError, say
from lit_seq.serving.allowed_hosts import AllowedHosts
from lit_seq.serving.api import Api
from lit_seq.serving.dynamic_batching import FullError
from lit_seq.serving.request_fields import read_fields

_BYTES_PER_CHARACTER = 12  # the worst case, escaped in JSON or in a form
_IDLE_SECONDS = 10
_FLAG = re.compile("--(column|encoding)")  # CLI flags in a document's errors, reworded as form fields
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:", "X-Content-Type-Options": "nosniff"}

Endpoint = Callable[[Request], Awaitable[Response]]


def make_app(api: Api, api_key: str | None, allowed_hosts: AllowedHosts) -> FastAPI:
    """Return the application. `lit_seq.serve` explains the arguments."""

    async def translate_file(fields: dict[str, Any], request: Request) -> dict[str, Any]:
        token, name = await api.translate_file(fields)
        return {"translatedFileUrl": str(request.url_for("download", token=token)), "translatedFileName": name}

    async def download(request: Request) -> Response:
        if not (file := api.downloads.get(request.path_params["token"])):
            raise HTTPException(404, "There is no such file, or it has expired. Translate it again.")
        private = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name)}",
            "Cache-Control": "no-store",
        }
        return Response(file.content, 200, _HEADERS | private, "application/octet-stream")

    async def refuse(_: Request, error: Any) -> Response:
        return _json({"error": error.detail}, error.status_code, error.headers)

    app = FastAPI(openapi_url=None, exception_handlers={HTTPException: refuse})
    if api_key:  # the key already keeps other sites out, so any origin may call
        app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["GET", "POST"])
    else:
        app.add_middleware(_with_host_check, allowed_hosts)
    for_text = (api_key, _BYTES_PER_CHARACTER * api.max_characters, f"{api.max_characters:,} characters")
    for_file = (api_key, api.max_file_bytes, f"{api.max_file_bytes:,} bytes")
    app.add_route("/translate", _posted(lambda fields, _: api.translate(fields), *for_text), ["POST"])
    app.add_route("/detect", _posted(lambda fields, _: api.detect(fields), *for_text), ["POST"])
    app.add_route("/translate_file", _posted(translate_file, *for_file), ["POST"])
    app.add_route("/download_file/{token}", download)
    app.add_route("/languages", _always(json.dumps(api.languages)), ["GET", "POST"])
    app.add_route("/frontend/settings", _always(json.dumps(api.settings(bool(api_key)))))
    app.add_route("/health", _always('{"status": "ok"}'))
    for path, (name, kind) in _PAGE.items():
        app.add_route(path, _always((resources.files(__package__) / "page" / name).read_text("utf-8"), kind))
    return app


class IdleClosingProtocol(H11Protocol):
    """Closes a connection that sends no request, or never finishes its header. uvicorn would wait for ever."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _watch(self) -> None:
        was_idle = self.cycle is None or self.cycle.response_complete
        self._timer = self.loop.call_later(_IDLE_SECONDS, self._check, was_idle, self.cycle)

    def _check(self, was_idle: bool, last_request: object) -> None:
        if was_idle and self.cycle is last_request:
            self.transport.close()
        else:
            self._watch()


def _posted(answer: Callable[..., Awaitable[Any]], api_key: str | None, max_bytes: int, limit: str) -> Endpoint:
    """Return an endpoint that reads a request's fields, checks its key, and sends `answer(fields, request)`."""
    too_large = f"The request is too large. The limit is {limit}."

    async def endpoint(request: Request) -> Response:
        try:
            fields = await read_fields(request, max_bytes, too_large)
            if api_key and not hmac.compare_digest(*(ascii(key) for key in (fields.get("api_key"), api_key))):
                return _json({"error": "The api_key is missing or wrong."}, 403)
            return _json(await _while_connected(request, answer(fields, request)))
        except (UserError, ClientDisconnect) as error:
            return _json({"error": _FLAG.sub(r"the field '\1'", str(error))}, 400)
        except FullError:
            return _json({"error": "Too much work is waiting. Try again shortly."}, 429, {"Retry-After": "1"})
        except Exception as error:  # its message may quote the request, so log only its traceback and type
            for line in [*"".join(traceback.format_tb(error.__traceback__)).splitlines(), type(error).__name__]:
                say(line)
            return _json({"error": "The model failed on this request."}, 500)

    return endpoint


def _with_host_check(app: ASGIApp, allowed_hosts: AllowedHosts) -> ASGIApp:
    """Wrap an application, so that it answers 403 to a request of another host or another site."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        refusal = allowed_hosts.refusal(headers.get("host"), headers.get("origin"))
        answer = _json({"error": refusal}, 403) if refusal else app
        await answer(scope, receive, send)

    return guarded


async def _while_connected(request: Request, work: Awaitable[Any]) -> Any:
    """Await `work`, or cancel it and raise `ClientDisconnect` if the client disconnects first."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    body = json.dumps(content, ensure_ascii=False).encode(errors="replace")
    return Response(body, status, _HEADERS | (headers or {}), "application/json")


def _always(content: str, kind: str = "application/json") -> Endpoint:
    async def answer(_: Request) -> Response:
        return Response(content, 200, _HEADERS, kind)

    return answer
