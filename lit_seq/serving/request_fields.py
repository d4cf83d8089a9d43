"""Reading the fields of a request: JSON, a form, or a form with a file."""

import asyncio
import codecs
import contextlib
import json
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from python_multipart.multipart import FormParser, parse_options_header
from starlette.requests import Request

from lit_seq.errors import UserError, require

MAX_TEXTS = 1000
_MAX_FIELDS = MAX_TEXTS + 20
_SPARE_BYTES = 65_536
_SECONDS_FOR_BODY = 20
_SLOWEST_UPLOAD = 50_000  # bytes a second


class Upload(NamedTuple):
    """A file in a form."""

    name: str
    content: bytes


async def read_fields(request: Request, max_bytes: int, too_large: str) -> dict[str, Any]:
    """Return the body's fields, which override the query string's. A form may repeat `q`, which gives a list."""
    body = await _read_body(request, max_bytes + _SPARE_BYTES, too_large)
    kind, parameters = parse_options_header(request.headers.get("content-type"))
    charset = parameters.get(b"charset", b"utf-8")
    try:
        pairs = _urlencoded(query, b"utf-8") if (query := request.scope["query_string"]) else []
        if b"json" in kind or body.lstrip().startswith(b"{"):
            return dict(pairs) | _json_object(body)
        if kind.lower() == b"multipart/form-data":
            form = await asyncio.to_thread(_multipart, body, parameters[b"boundary"], charset)
        else:
            form = _urlencoded(body, charset)
    except UserError:
        raise
    except (ValueError, LookupError):
        raise UserError("The request is not a valid form.") from None
    texts = [value for name, value in form if name == "q"]
    return dict(pairs + form) | ({"q": texts} if len(texts) > 1 else {})


async def _read_body(request: Request, limit: int, too_large: str) -> bytes:
    require(int(request.headers.get("content-length", 0)) <= limit, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(_SECONDS_FOR_BODY) as timeout:
            deadline = timeout.when() or 0
            async for chunk in request.stream():
                body += chunk
                require(len(body) <= limit, too_large)
                if len(body) > _SLOWEST_UPLOAD:
                    timeout.reschedule(deadline + len(body) / _SLOWEST_UPLOAD)
    except TimeoutError:
        raise UserError("The request took too long to arrive.") from None
    return bytes(body)


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        raise UserError("The request is not valid JSON in UTF-8.") from None
    require(isinstance(fields, dict), "The request must be a JSON object.")
    return fields


def _urlencoded(form: bytes, charset: bytes) -> list[tuple[str, Any]]:
    """Parse a URL-encoded form. Latin-1 preserves each byte, whether percent-escaped or raw, as from `curl -d`."""
    pairs = parse_qsl(form.decode("latin-1"), keep_blank_values=True, encoding="latin-1", max_num_fields=_MAX_FIELDS)
    return [(name, _decoded(value.encode("latin-1"), charset)) for name, value in pairs]


def _multipart(body: bytes, boundary: bytes, charset: bytes) -> list[tuple[str, Any]]:
    pairs: list[tuple[str, Any]] = []

    def add(part: Any, value: str | Upload) -> None:
        require(len(pairs) < _MAX_FIELDS, f"The form has over {_MAX_FIELDS:,} fields. Send them in parts.")
        pairs.append((part.field_name.decode("latin-1"), value))

    def on_field(field: Any) -> None:
        add(field, _decoded(field.value, parse_options_header(field.content_type)[1].get(b"charset", charset)))

    def on_file(file: Any) -> None:
        add(file, Upload(file.file_name.decode(errors="replace"), file.file_object.getvalue()))

    in_memory = {"MAX_MEMORY_FILE_SIZE": len(body)}
    parser = FormParser("multipart/form-data", on_field, on_file, boundary=boundary, config=in_memory)
    parser.write(body)
    parser.finalize()
    return pairs


def _decoded(value: bytes, charset: bytes) -> str:
    name = checked_encoding(charset.decode("latin-1"))
    try:
        return value.decode(name)
    except (ValueError, LookupError):
        raise UserError(f"The form is not valid {name}. Send UTF-8, or name its charset in Content-Type.") from None


def checked_encoding(name: str) -> str:
    """Return `name` if it is a known encoding. punycode and idna are rejected, since they take quadratic time."""
    with contextlib.suppress(LookupError, ValueError):
        if codecs.lookup(name).name not in ("punycode", "idna"):
            return name
    raise UserError(f"{name[:40]!r} is no known encoding. Send UTF-8.")
