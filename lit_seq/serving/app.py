"""The web application: LibreTranslate's API, and the page."""

import asyncio
import hmac
import itertools
import json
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

from lit_seq.errors import UserError, require, say
from lit_seq.serving.documents import Document
from lit_seq.serving.hosts import OwnHost
from lit_seq.serving.queueing import FullError, Order, WorkQueue
from lit_seq.serving.routes import Routes
from lit_seq.tokenization.tokenizers import as_lines

MAX_TEXTS = 1000
_BYTES_PER_CHARACTER = 12  # as JSON or a form spells the widest
_SPARE_BYTES = 65_536
_SECONDS_FOR_BODY = 20
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:", "X-Content-Type-Options": "nosniff"}


def make_app(routes: Routes, queue: WorkQueue, api_key: str | None, own_host: OwnHost, max_characters: int) -> FastAPI:
    """Return the application. `lit_seq.serve` explains the arguments."""

    async def translate(request: Request) -> Response:
        try:
            fields = await _read_fields(request, max_characters)
            if api_key and not hmac.compare_digest(*(ascii(key) for key in (fields.get("api_key"), api_key))):
                return _json({"error": "The api_key is missing or wrong."}, 403)
            return _json(await _while_connected(request, _answer(fields, max_characters, routes, queue)))
        except (UserError, ClientDisconnect) as error:
            return _json({"error": str(error)}, 400)
        except FullError:
            return _json({"error": "Too much work is waiting. Try again shortly."}, 429, {"Retry-After": "1"})
        except HTTPException:
            raise
        except Exception as error:  # its message may quote the request, so only its place is logged
            for line in [*"".join(traceback.format_tb(error.__traceback__)).splitlines(), type(error).__name__]:
                say(line)
            return _json({"error": "The model failed on this request."}, 500)

    async def refuse(_: Request, error: Any) -> Response:
        return _json({"error": error.detail}, error.status_code, error.headers)

    app = FastAPI(openapi_url=None, exception_handlers={HTTPException: refuse})
    if api_key:  # which another site lacks, whatever its name
        app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["GET", "POST"])
    else:
        app.add_middleware(_only_for, own_host)
    app.add_route("/translate", translate, ["POST"])
    app.add_route("/languages", _always(json.dumps(routes.languages()), "application/json"), ["GET", "POST"])
    app.add_route("/health", _always('{"status": "ok"}', "application/json"))
    for path, (name, kind) in _PAGE.items():
        app.add_route(path, _always((resources.files(__package__) / "page" / name).read_text("utf-8"), kind))
    return app


def _only_for(app: ASGIApp, own_host: OwnHost) -> ASGIApp:
    """Wrap an application, so that it answers 403 to a request of another host or another site."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        refusal = own_host.refusal(headers.get("host"), headers.get("origin"))
        answer = _json({"error": refusal}, 403) if refusal else app
        await answer(scope, receive, send)

    return guarded


async def _read_fields(request: Request, max_characters: int) -> dict[str, Any]:
    """Return the fields of a JSON object or of a form, over those in the address."""
    limit = _BYTES_PER_CHARACTER * max_characters + _SPARE_BYTES
    body = bytearray()
    too_long = f"The request is too large. The limit is {max_characters:,} characters."
    require(int(request.headers.get("content-length", 0)) <= limit, too_long)
    try:
        async with asyncio.timeout(_SECONDS_FOR_BODY):
            async for chunk in request.stream():
                body += chunk
                require(len(body) <= limit, too_long)
    except TimeoutError:
        raise UserError(f"The request did not arrive within {_SECONDS_FOR_BODY} seconds.") from None
    if "json" in request.headers.get("content-type", "") or body.lstrip().startswith(b"{"):
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError):
            raise UserError("The request is not valid JSON.") from None
        require(isinstance(fields, dict), "The request must be a JSON object.")
        return dict(request.query_params) | fields

    async def replay() -> dict[str, Any]:
        """`curl -d` sends UTF-8 unescaped, which Starlette would read as Latin-1."""
        is_escaped = "urlencoded" in request.headers.get("content-type", "")
        return {"type": "http.request", "body": quote(body, bytes(range(128))).encode() if is_escaped else bytes(body)}

    try:
        form = await Request(request.scope, replay).form(max_files=0, max_fields=MAX_TEXTS + 20, max_part_size=limit)
    except (ValueError, LookupError):
        raise UserError("The request is not a valid form.") from None
    texts = form.getlist("q")
    return dict(request.query_params) | dict(form) | ({"q": texts} if len(texts) > 1 else {})


async def _answer(fields: dict[str, Any], max_characters: int, routes: Routes, queue: WorkQueue) -> dict[str, Any]:
    """Check the fields of a request to `/translate`, and return those of its answer. No message quotes its text."""
    for name in ("q", "source", "target"):
        require(fields.get(name) is not None, f"The parameter {name} is missing.")
    q, source, target = fields["q"], fields["source"], fields["target"]
    require(isinstance(q, str | list), "q must be a string, or a list of strings.")
    require(isinstance(q, str) or len(q) <= MAX_TEXTS, f"q has over {MAX_TEXTS:,} texts. Send them in parts.")
    texts = as_lines([q] if isinstance(q, str) else q, "q")
    size = sum(map(len, texts))
    require(size <= max_characters, f"q has {size:,} characters, and the limit is {max_characters:,}.")
    require(isinstance(source, str) and isinstance(target, str), "source and target must be codes of languages.")
    form = fields.get("format") or "text"
    require(isinstance(form, str) and form.lower() in ("text", "html"), "format must be text or html.")
    alternatives = fields.get("alternatives") or 0
    is_number = isinstance(alternatives, int | str) and str(alternatives).isdecimal() and len(str(alternatives)) < 9
    require(is_number, "alternatives must be a whole number, 0 or more.")

    order = Order(routes.find(source, target), int(alternatives), fields.get("confidence") in (True, "true"))
    documents = [Document(text, form.lower() == "html", order.route.source.partition("-")[0]) for text in texts]
    found = iter(await queue.search(order, [piece.line for document in documents for piece in document.pieces]))
    results = [(document, list(itertools.islice(found, len(document.pieces)))) for document in documents]
    answer: dict[str, list[Any]] = {"translatedText": [document.translated(best) for document, best in results]}
    if source.casefold() == "auto":
        answer["detectedLanguage"] = [{"confidence": 100, "language": order.route.source}] * len(results)
    if order.alternatives:
        answer["alternatives"] = [_alternatives(document, best) for document, best in results]
    if order.confidence:
        runs = [document.runs(best) for document, best in results]
        answer["words"] = [[{"text": text, "confidence": sure} for text, sure in words if text] for words in runs]
    return {name: values if isinstance(q, list) else values[0] for name, values in answer.items()}


def _alternatives(document: Document, best: list[dict[str, Any]]) -> list[str]:
    """Return the text with each line's second translation, with its third, and so on, as far as those differ."""
    ranks = range(max((len(line["nbest"]) for line in best), default=0))
    return list(dict.fromkeys(document.translated([line["nbest"][rank] for line in best]) for rank in ranks))[1:]


async def _while_connected(request: Request, work: Awaitable[Any]) -> Any:
    """Return the result of `work`, or give it up if the client leaves."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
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


def _always(content: str, kind: str) -> Callable[[Request], Awaitable[Response]]:
    async def answer(_: Request) -> Response:
        return Response(content, 200, _HEADERS, kind)

    return answer
