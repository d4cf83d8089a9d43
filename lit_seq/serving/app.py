"""The routes: LibreTranslate's, and the page."""

import asyncio
import contextlib
import hmac
import itertools
import json
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import resources
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from lit_seq.errors import UserError
from lit_seq.messages import say
from lit_seq.serving.asking import Question, read_fields
from lit_seq.serving.documents import Document
from lit_seq.serving.hosts import OwnHost
from lit_seq.serving.queueing import FullError, Order, WorkQueue
from lit_seq.serving.routes import Routes

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:", "X-Content-Type-Options": "nosniff"}


def make_app(routes: Routes, queue: WorkQueue, api_key: str | None, own_host: OwnHost, max_characters: int) -> FastAPI:
    """Return the application. `lit_seq.serve` explains the arguments."""

    @contextlib.asynccontextmanager
    async def working(_: FastAPI) -> AsyncIterator[None]:
        worker = asyncio.create_task(queue.run())
        yield
        worker.cancel()

    async def translate(request: Request) -> Response:
        try:
            fields = await read_fields(request, max_characters)
            if api_key and not hmac.compare_digest(*(ascii(key) for key in (fields.get("api_key"), api_key))):
                return _json({"error": "The api_key is missing or wrong."}, 403)
            return _json(await _while_connected(request, _answer(Question.of(fields, max_characters), routes, queue)))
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

    app = FastAPI(lifespan=working, openapi_url=None, exception_handlers={HTTPException: refuse})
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


async def _answer(question: Question, routes: Routes, queue: WorkQueue) -> dict[str, Any]:
    route = routes.find(question.source, question.target)
    documents = [Document(text, question.is_html, route.source.partition("-")[0]) for text in question.texts]
    lines = [piece.line for document in documents for piece in document.pieces]
    found = iter(await queue.search(Order(route, question.alternatives, question.confidence), lines))
    answers = [(each, list(itertools.islice(found, len(each.pieces)))) for each in documents]
    fields: dict[str, list[Any]] = {"translatedText": [each.translated(best) for each, best in answers]}
    if question.source.casefold() == "auto":
        fields["detectedLanguage"] = [{"confidence": 100, "language": route.source}] * len(answers)
    if question.alternatives:
        fields["alternatives"] = [_alternatives(each, best) for each, best in answers]
    if question.confidence:
        fields["words"] = [
            [{"text": text, "confidence": sure} for text, sure in each.runs(best) if text] for each, best in answers
        ]
    return {name: values if question.is_list else values[0] for name, values in fields.items()}


def _alternatives(document: Document, best: list[dict[str, Any]]) -> list[str]:
    """Return the text with each line's second translation, with its third, and so on, as far as those differ."""
    ranks = range(max((len(each["nbest"]) for each in best), default=0))
    return list(dict.fromkeys(document.translated([each["nbest"][rank] for each in best]) for rank in ranks))[1:]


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
