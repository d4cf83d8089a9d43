"""HTML. Everything except the translated text is preserved byte for byte."""

import html
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from html.parser import HTMLParser

from lit_seq.documents.document import Document, Edit, Segment
from lit_seq.documents.inline_markup import Code, Inline, Part, Role

CODE_ELEMENTS = ("code", "kbd", "samp", "tt", "var")
_UNTRANSLATED = (*CODE_ELEMENTS, "script", "style", "pre", "textarea", "svg", "math")
_VOID = ("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr")
_BLOCKS = re.compile(
    "address|article|aside|blockquote|body|button|caption|center|d[dlt]|details|dialog|div|fieldset|figcaption|figure|"
    "footer|form|h[1-6r]|head|header|html|iframe|legend|li|link|main|menu|meta|nav|noscript|[ou]l|optgroup|option|p|"
    "pre|script|section|select|style|summary|t[dhr]|table|tbody|template|textarea|tfoot|thead|title"
)
_ENDED_BY = {  # the elements whose end tag is optional
    "p": "address|article|aside|blockquote|d[dlt]|div|figure|footer|form|h[1-6r]|header|li|nav|[ou]l|p|pre|section|"
    "t[dhr]|table",
    "li": "li",
    "dt": "d[dt]",
    "dd": "d[dt]",
    "td": "t[dhr]",
    "th": "t[dhr]",
    "tr": "tr",
    "option": "option|optgroup",
}
_ENTITY = re.compile(r"&#?\w{1,32};?")  # `html.unescape` raises an error on thousands of digits
_Token = tuple[int, int, Part | None]


class Html(Document):
    """An HTML page or fragment. Block elements end a segment, and inline elements become tags within it."""

    charset = re.compile(rb"""(?is)\A.{0,1024}?<meta[^<>]{0,200}charset\s*=\s*["']?(?!utf)([\w.-]+)""")

    def segments(self) -> Iterator[Segment]:
        return html_segments(self, 0, len(self.text))

    def write(self, segments: Sequence[Segment]) -> bytes:
        return self.replaced(html_edits(segments), self.encoding)


def html_segments(document: Document, start: int, end: int) -> Iterator[Segment]:
    """Yield a segment for each run of text between block tags, within `document.text[start:end]`."""
    tokens = _Tokenizer().tokens(document.text[start:end])
    for is_block, group in itertools.groupby(tokens, lambda token: token[2] is None):
        for run in [] if is_block else _links_apart(list(group)):
            if (inline := Inline((part for _, _, part in run if part), wraps=True)).has_words:
                first, last = start + run[0][0], start + run[-1][1]
                yield Segment(inline.text, document.place(first), (first, last, inline))


def _links_apart(run: list[_Token]) -> list[list[_Token]]:
    """Split a run of tokens before each link if all its words are inside links, as in a navigation menu."""
    runs: list[list[_Token]] = [[]]
    in_link = False
    for token in run:
        part = token[2]
        if isinstance(part, Code) and part.name == "a":
            in_link = part.role is Role.OPENING
            if in_link:
                runs.append([])
        elif isinstance(part, str) and not in_link and any(map(str.isalpha, part)):
            return [run]
        runs[-1].append(token)
    return runs if len(runs) > 2 else [run]


def html_edits(segments: Sequence[Segment]) -> Iterator[Edit]:
    """Yield the HTML for each segment that has changed. Only the source's own markup is left unescaped."""
    for segment in segments:
        start, end, inline = segment.context
        if segment.text != inline.text:
            yield start, end, "".join(map(_written, inline.restore(segment.text)))


def _written(part: Part) -> str:
    return part.value if isinstance(part, Code) else html.escape(part, quote=False).replace("\xa0", "&nbsp;")


class _Tokenizer(HTMLParser):
    def tokens(self, page: str) -> Iterator[_Token]:
        """Yield each token's start, end and part. The part is None for a block tag or an unterminated tag."""
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", page))]
        self._events: list[tuple[int, Role | str, str]] = []  # each token's start, kind and element
        self._open = [("", False)]  # each element, and whether it is left untranslated
        self._counts = Counter[str]()
        # The parser raises errors on some entities and marked sections, and `close` takes quadratic time.
        self.feed(page.replace("&", "+").replace("<![", "<!+"))
        self._add("block")
        for (start, kind, name), (end, _, _) in itertools.pairwise(self._events):
            if isinstance(kind, Role):
                yield start, end, Code(kind, page[start:end], name)
            elif kind == "text":
                yield start, end, _ENTITY.sub(lambda entity: html.unescape(entity[0]), page[start:end])
            else:
                yield start, end, None

    def _add(self, kind: Role | str, name: str = "") -> None:
        line, column = self.getpos()
        if not (kind is Role.WORD and self._events and self._events[-1][1] is Role.WORD):  # adjacent WORD tokens merge
            self._events.append((self._line_starts[line - 1] + column, kind, name))

    def _add_tag(self, role: Role, tag: str, is_kept: bool) -> None:
        is_within_kept = is_kept and self._open[-1][1]
        if _BLOCKS.fullmatch(tag) and not is_within_kept:
            self._add("block")
        else:
            self._add(Role.WORD if is_kept else role, tag)

    def _close(self) -> tuple[str, bool]:
        self._counts[self._open[-1][0]] -= 1
        return self._open.pop()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        while re.fullmatch(_ENDED_BY.get(self._open[-1][0], ""), tag):
            self._close()
        if tag in _VOID:
            self.handle_startendtag(tag, attrs)
            return
        values = {name: (value or "").lower() for name, value in attrs}
        is_marked = values.get("translate") == "no" or "notranslate" in values.get("class", "").split()
        is_kept = values.get("translate") != "yes" and (is_marked or tag in _UNTRANSLATED or self._open[-1][1])
        self._add_tag(Role.OPENING, tag, is_kept)
        self._open.append((tag, is_kept))
        self._counts[tag] += 1

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add_tag(Role.BREAK if tag == "br" else Role.EMPTY, tag, self._open[-1][1])

    def handle_endtag(self, tag: str) -> None:
        name = ""
        is_kept = self._open[-1][1]
        while self._counts[tag] and name != tag:
            name, is_kept = self._close()
        self._add_tag(Role.CLOSING, tag, is_kept)

    def handle_data(self, data: str) -> None:
        self._add(Role.WORD if self._open[-1][1] else "text")

    def handle_comment(self, data: str) -> None:
        self._add(Role.WORD if self._open[-1][1] else Role.EMPTY)

    handle_decl = handle_pi = handle_comment  # type: ignore[assignment]
