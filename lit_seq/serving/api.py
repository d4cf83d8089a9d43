"""LibreTranslate's API: translating text and files, detecting a language, and downloading a translated file.

It maps request fields to response fields. No error message quotes a request's text.
"""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath, PureWindowsPath
from typing import Any, NamedTuple

from lit_seq.documents.document import Settings
from lit_seq.documents.translation_job import DOCUMENT_FORMATS, MAX_LINE_LENGTH, Job, Result
from lit_seq.errors import UserError, require
from lit_seq.serving.dynamic_batching import DecodingOptions, FullError, WorkQueue
from lit_seq.serving.language_detection import Detection, choose_language, rank_languages
from lit_seq.serving.model_routing import Route, Routes
from lit_seq.serving.request_fields import MAX_TEXTS, Upload, checked_encoding
from lit_seq.tokenization.tokenizers import as_lines

_QUICK_CHARACTERS = 2000  # characters; a request up to this size is parsed on the event loop, not in a thread
_FILES_AT_ONCE = 4
_UNPACKED_FACTOR = 5  # an archive may unpack to this multiple of `max_file_bytes`
_DOWNLOADS_FACTOR = 20  # all stored downloads together may take this multiple of `max_file_bytes`
_DOWNLOAD_LIFETIME = 1800  # seconds
_MIN_DOWNLOAD_BYTES = 4096  # the minimum size charged per file
_WEBLATE_CHECK = {"q": ["test"], "source": "en", "target": "de"}
_NAMES = {"text": "q.txt", "html": "q.html"}

Fields = dict[str, Any]


class Api:
    """Answers requests with the models of `routes`. `lit_seq.serve` explains the limits."""

    def __init__(self, routes: Routes, queue: WorkQueue, max_characters: int, max_file_bytes: int) -> None:
        self.max_characters = max_characters
        self.max_file_bytes = max_file_bytes
        self.languages = routes.languages()
        self.downloads = Downloads(_DOWNLOADS_FACTOR * max_file_bytes)
        self._routes = routes
        self._queue = queue
        self._file_slots = asyncio.Semaphore(_FILES_AT_ONCE)

    def settings(self, needs_key: bool) -> Fields:
        """Return the response body of `/frontend/settings`."""
        names = {language["code"]: {"code": language["code"], "name": language["name"]} for language in self.languages}
        first = self.languages[0]
        return {
            "charLimit": self.max_characters,
            "frontendTimeout": 250,
            "apiKeys": needs_key,
            "keyRequired": needs_key,
            "suggestions": False,
            "filesTranslation": True,
            "supportedFilesFormat": list(DOCUMENT_FORMATS),
            "fileSizeLimit": self.max_file_bytes,
            "fileLifetime": _DOWNLOAD_LIFETIME,
            "language": {"source": names[first["code"]], "target": names[first["targets"][0]]},
        }

    async def detect(self, fields: Fields) -> list[Detection]:
        """Answer `/detect`."""
        codes = [language["code"] for language in self.languages]
        best, *others = await asyncio.to_thread(rank_languages, " ".join(self._texts(fields)), codes)
        return [best, *(other for other in others if other["confidence"])]

    async def translate(self, fields: Fields) -> Fields:
        """Answer `/translate`."""
        texts = self._texts(fields)
        form = fields.get("format") or "text"
        require(isinstance(form, str) and form.lower() in _NAMES, "format must be text or html.")
        alternatives = str(fields.get("alternatives") or 0)
        require(alternatives.isdecimal() and len(alternatives) < 9, "alternatives must be a whole number, 0 or more.")
        files = [Upload(_NAMES[form.lower()], text.encode()) for text in texts]
        try:
            route, detected = await self._route(fields, files, encoding="utf-8")
        except UserError:
            if _WEBLATE_CHECK.items() <= fields.items():  # Weblate's en-de probe must pass on any server
                return {"translatedText": texts}
            raise
        decoding = DecodingOptions(route, int(alternatives), fields.get("confidence") in (True, "true"))
        is_quick = sum(map(len, texts)) <= _QUICK_CHARACTERS
        jobs = await _run(is_quick, lambda: [_text_job(file, decoding) for file in files])
        results = await self._queue.search(decoding, [line for job in jobs for line in job.lines])
        answer = await _run(is_quick, lambda: _answer(jobs, results, decoding, form.lower() == "html"))
        if detected:
            answer["detectedLanguage"] = [detected] * len(texts)
        return {name: values if isinstance(fields["q"], list) else values[0] for name, values in answer.items()}

    async def translate_file(self, fields: Fields) -> tuple[str, str]:
        """Translate the field `file`, and return the result's token in `downloads` and its name."""
        file = fields.get("file")
        if not isinstance(file, Upload):
            raise UserError("The parameter file is missing. Send it as multipart/form-data.")
        require(len(file.content) <= self.max_file_bytes, f"The file has over {self.max_file_bytes:,} bytes. Split it.")
        column = fields.get("column") or ""
        encoding = fields.get("encoding") or ""
        require(isinstance(column, str) and isinstance(encoding, str), "column and encoding must be names.")
        settings: Fields = {"columns": [column] if column else [], "max_bytes": _UNPACKED_FACTOR * self.max_file_bytes}
        settings["encoding"] = checked_encoding(encoding) if encoding else None
        name = PureWindowsPath(file.name[-200:])  # which takes either slash
        file = file._replace(name=name.name)
        self.downloads.require_capacity(file)
        if self._file_slots.locked():
            raise FullError
        async with self._file_slots:
            route, _ = await self._route(fields, [file], **settings)
            decoding = DecodingOptions(route, 0, False)
            job = await asyncio.to_thread(_job, file, decoding, **settings)
            content = await asyncio.to_thread(job.write, await self._search_in_blocks(decoding, job.lines))
        suffix = ".po" if name.suffix == ".pot" else name.suffix
        translated = Upload(f"{name.stem}.{route.settings.target}{suffix}", content)
        return self.downloads.add(translated), translated.name

    async def _search_in_blocks(self, decoding: DecodingOptions, lines: list[str]) -> list[Result]:
        """Translate a file's lines in blocks no larger than a text request, retrying while the queue is full."""
        size = max(self.max_characters // max([100, *map(len, lines)]), 1)
        results: list[Result] = []
        while block := lines[len(results) : len(results) + size]:
            try:
                results += await self._queue.search(decoding, block)
            except FullError:
                await asyncio.sleep(1)
        return results

    def _texts(self, fields: Fields) -> list[str]:
        q = fields.get("q")
        if not isinstance(q, str | list):
            raise UserError("The parameter q is missing." if q is None else "q must be a string, or a list of strings.")
        require(isinstance(q, str) or len(q) <= MAX_TEXTS, f"q has over {MAX_TEXTS:,} texts. Send them in parts.")
        texts = as_lines([q] if isinstance(q, str) else q, "q")
        size = sum(map(len, texts))
        require(size <= self.max_characters, f"q has {size:,} characters, and the limit is {self.max_characters:,}.")
        return texts

    async def _route(self, fields: Fields, files: list[Upload], **settings: Any) -> tuple[Route, Detection | None]:
        """Return the route that a request asks for and, if its source is `auto`, the language that was chosen."""
        for name in ("source", "target"):
            require(fields.get(name) is not None, f"The parameter {name} is missing.")
            require(isinstance(fields[name], str), "source and target must be codes of languages.")
        if fields["source"].casefold() != "auto":
            return self._routes.find(fields["source"], fields["target"]), None
        sources = self._routes.sources(fields["target"])
        detected = Detection(confidence=0, language=sources[0])
        if len(sources) > 1:
            first = self._routes.find(sources[0], fields["target"]).settings._replace(**settings)
            detected = await asyncio.to_thread(lambda: choose_language(_text_of(files, first), sources))
        return self._routes.find(detected["language"], fields["target"]), detected


async def _run(is_quick: bool, work: Callable[[], Any]) -> Any:
    return work() if is_quick else await asyncio.to_thread(work)


def _text_of(files: list[Upload], settings: Settings) -> str:
    return " ".join(line for file in files for line in Job(*file, settings).lines)


def _job(file: Upload, decoding: DecodingOptions, **settings: Any) -> Job:
    """Parse a file into lines that each take at most about one round of the queue."""
    return Job(*file, decoding.route.settings._replace(**settings), decoding.route.is_in_memory, decoding.split)


class _OneLine(NamedTuple):
    """A fast substitute for `Job` in the usual request: one line of plain text, which needs no parsing."""

    lines: list[str]

    def write(self, results: Sequence[Result]) -> bytes:
        return results[0]["text"].encode()


def _text_job(file: Upload, decoding: DecodingOptions) -> Job | _OneLine:
    text = file.content.decode()
    is_line = 0 < len(text) <= MAX_LINE_LENGTH and text.isprintable() and text == text.strip()
    if is_line and file.name == _NAMES["text"] and not decoding.split(text):
        return _OneLine([text])
    return _job(file, decoding, encoding="utf-8")


def _answer(
    jobs: list[Job | _OneLine], results: list[Result], decoding: DecodingOptions, is_html: bool
) -> dict[str, list[Any]]:
    """Return the response fields of `/translate`, each as a list with one value per input text."""
    unused = iter(results)
    versions = [_versions(job, list(itertools.islice(unused, len(job.lines)))) for job in jobs]
    answer: dict[str, list[Any]] = {"translatedText": [next(iter(texts)) for texts in versions]}
    if decoding.alternatives:
        answer["alternatives"] = [list(texts)[1:] for texts in versions]
    if decoding.confidence or any("origin" in result for result in results):
        words = [[list(_words(*version, decoding.confidence, is_html)) for version in own.items()] for own in versions]
        answer["words"] = [best for best, *_ in words]
        if decoding.alternatives:
            answer["alternativeWords"] = [others for _, *others in words]
    return answer


def _versions(job: Job | _OneLine, best: list[Result]) -> dict[str, list[Result]]:
    """Map each distinct version of a text to its results. Version n uses every line's n-th best hypothesis."""
    versions = {job.write(best).decode(): best}
    for rank in range(1, max((len(line.get("nbest", ())) for line in best), default=0)):
        results = [line["nbest"][rank] if rank < len(line.get("nbest", ())) else line for line in best]
        versions.setdefault(job.write(results).decode(), results)
    return versions


def _words(text: str, results: Sequence[Result], is_rated: bool, is_html: bool) -> Iterator[Fields]:
    """Yield a translated text as consecutive spans, each with its confidence and origin if it has them."""
    certain = {"confidence": 1.0} if is_rated else {}
    words: list[Fields] = []
    for result in results:
        if "origin" in result:
            words.append({"text": result["text"], "origin": result["origin"]} | certain)
        else:
            words += result["words"] if is_rated else [{"text": result["text"]}]
    if is_html and words:  # a word could match inside a tag, so use one span with the lowest confidence
        words = [min(words, key=lambda word: ("origin" in word, word.get("confidence", 0))) | {"text": text}]
    at = 0
    for word in words:
        if word["text"] and (start := text.find(word["text"], at)) >= 0:
            if start > at:
                yield {"text": text[at:start]} | certain
            yield word
            at = start + len(word["text"])
    if text[at:]:
        yield {"text": text[at:]} | certain


class Downloads:
    """An expiring store of at most `max_bytes` of files, each under a random token that only its client is told."""

    def __init__(self, max_bytes: int, lifetime: float = _DOWNLOAD_LIFETIME) -> None:
        self._free = max_bytes
        self._lifetime = lifetime
        self._files: dict[str, Upload] = {}

    def require_capacity(self, file: Upload) -> None:
        """Raise `FullError` if there is no room for a file of this size."""
        if _download_size(file) > self._free:
            raise FullError

    def add(self, file: Upload) -> str:
        """Store a file, and return the token to fetch it by."""
        self.require_capacity(file)
        token = secrets.token_urlsafe(32) + PurePath(file.name).suffix
        self._files[token] = file
        self._free -= _download_size(file)
        asyncio.get_running_loop().call_later(self._lifetime, self._remove, token)
        return token

    def get(self, token: str) -> Upload | None:
        """Return a file, unless it has expired."""
        return self._files.get(token)

    def _remove(self, token: str) -> None:
        self._free += _download_size(self._files.pop(token))


def _download_size(file: Upload) -> int:
    return max(len(file.content), _MIN_DOWNLOAD_BYTES)
