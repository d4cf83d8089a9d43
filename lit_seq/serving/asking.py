"""Reading and checking what a client asks of `/translate`."""

import asyncio
import json
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from fastapi import Request

from lit_seq.errors import UserError, require
from lit_seq.tokenization.segments import as_lines

MAX_TEXTS = 1000
_BYTES_PER_CHARACTER = 12  # as JSON or a form spells the widest
_SPARE_BYTES = 65_536
_SECONDS_FOR_BODY = 20


async def read_fields(request: Request, max_characters: int) -> dict[str, Any]:
    """Return the fields of a JSON object or of a form, over those in the address."""
    limit, body = _BYTES_PER_CHARACTER * max_characters + _SPARE_BYTES, bytearray()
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


class Question(NamedTuple):
    """What is asked. `is_list` says whether `q` was a list, and `confidence` is ours, for the page."""

    texts: list[str]
    is_list: bool
    source: str
    target: str
    is_html: bool
    alternatives: int
    confidence: bool

    @classmethod
    def of(cls, fields: dict[str, Any], max_characters: int) -> Self:
        """Check a request's fields. No message quotes its text."""
        for name in ("q", "source", "target"):
            require(fields.get(name) is not None, f"The parameter {name} is missing.")
        q, source, target, form = *(fields[name] for name in ("q", "source", "target")), fields.get("format") or "text"
        require(isinstance(q, str | list), "q must be a string, or a list of strings.")
        require(isinstance(q, str) or len(q) <= MAX_TEXTS, f"q has over {MAX_TEXTS:,} texts. Send them in parts.")
        texts = as_lines([q] if isinstance(q, str) else q, "q")
        size = sum(map(len, texts))
        require(size <= max_characters, f"q has {size:,} characters, and the limit is {max_characters:,}.")
        require(isinstance(source, str) and isinstance(target, str), "source and target must be codes of languages.")
        require(isinstance(form, str) and form.lower() in ("text", "html"), "format must be text or html.")
        alternatives = fields.get("alternatives") or 0
        is_number = type(alternatives) in (int, str) and str(alternatives).isdecimal() and len(str(alternatives)) < 9
        require(is_number, "alternatives must be a whole number, 0 or more.")
        confidence = fields.get("confidence") in (True, "true")
        return cls(texts, isinstance(q, list), source, target, form.lower() == "html", int(alternatives), confidence)
