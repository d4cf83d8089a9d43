"""Markdown, with GitHub's tables, notes and formulas. Only the text of a paragraph, heading or cell is written anew."""

import html
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import regex

from lit_seq.documents.document import Document, Edit, Segment, library
from lit_seq.documents.html import CODE_ELEMENTS, html_edits, html_segments
from lit_seq.documents.inline_markup import Code, Inline, Part, Role

_HIDDEN = regex.compile(  # from the parser: front matter, the fences of admonitions, alerts, and the boxes of tasks
    r"(?m)\A(---|\+\+\+)[ \t\r]*\n(?!\s*\n)(?s:.*?)^(?:\1|\.\.\.)[ \t\r]*$|^[ \t]*+(?::::|!!!).*"
    r"|(?<=> ?)\[![A-Za-z]+\]|(?<=[-*+.] )\[[ xX]\] |\r"
)
_SPECIAL = regex.compile(r"(?m)[\\`*\[\]<&~$]|(?<!\w)_|_(?![^\W_])|!\Z|^[-+=#>:]|(?<=^\d{1,9})[.)]|(?<= )#+\Z")
_CELLS = ("th", "td")
_EMPHASIS = {"*": "em", "_": "em", "**": "strong", "__": "strong", "~~": "del"}


class Markdown(Document):
    """A Markdown file. Code, URLs, front matter and block markers are preserved byte for byte."""

    def segments(self) -> Iterator[Segment]:
        self._parser = _parser()
        self._env: dict[str, Any] = {}  # the definitions of links
        tokens = self._parser.parse(_HIDDEN.sub(lambda hidden: "\n" * hidden[0].count("\n"), self.text), self._env)
        at = 0
        for block, token in itertools.pairwise(tokens[:1] + tokens):
            if token.type == "html_block":
                yield from self._html_segments(token)
            if token.type != "inline" or not token.content:
                continue
            is_cell = block.tag in _CELLS
            lines = [line.strip() for line in token.content.replace("|", "\\|" if is_cell else "|").split("\n")]
            starts = [self._find(line, token.map[0] + number, at, is_cell) for number, line in enumerate(lines)]
            if min(starts) < 0:
                continue
            at = starts[-1] + len(lines[-1])
            inline = Inline(_parts(token.children), wraps=True)
            if inline.has_words:
                indent = self.text[self.line_starts[token.map[0] + 1] : starts[1]] if len(lines) > 1 else ""
                yield Segment(inline.text, self.place(starts[0]), (starts[0], at, inline, block.tag, indent))

    def write(self, segments: Sequence[Segment]) -> bytes:
        in_html = [segment for segment in segments if len(segment.context) == 3]
        changed = (new for new in segments if len(new.context) > 3 and new.text != new.context[2].text)
        return self.replaced([*html_edits(in_html), *map(self._edit, changed)])

    def _find(self, text: str, line: int, at: int, is_cell: bool) -> int:
        """Return the offset of `text` in a line, or -1. A cell is searched for from `at`, other text from the end."""
        start, end = self.line_starts[line : line + 2]
        return self.text.find(text, max(start, at), end) if is_cell else self.text.rfind(text, start, end)

    def _html_segments(self, token: Any) -> Iterator[Segment]:
        start = self._find(token.content.partition("\n")[0], token.map[0], 0, False)
        if start >= 0 and ">" not in self.text[self.line_starts[token.map[0]] : start]:  # skip HTML in a blockquote
            yield from html_segments(self, start, self.line_starts[token.map[1]] - 1)

    def _edit(self, segment: Segment) -> Edit:
        """Return the edit for a translation: unescaped if it parses back to the same parts, or else escaped.

        Emphasis that would no longer parse in its new position, as between `”` and a letter, is written as HTML.
        """
        start, end, inline, tag, indent = segment.context
        parts = inline.restore(segment.text)
        escaped = [_SPECIAL.sub(r"\\\g<0>", part) if isinstance(part, str) else part for part in parts]
        attempts = map(_written, (parts, escaped))
        starts_block = not self.text[max(start - 9, 0) : start].rstrip(" \t").endswith(("#", "|"))
        fitting = (text for text in attempts if self._reads_as(text, parts, starts_block))
        text = next(fitting, _written(map(_as_html, escaped)))
        if tag in _CELLS:  # where a final backslash would escape the next bar
            text = text.replace("|", "\\|") + (" " if text.endswith("\\") else "")
        return start, end, regex.sub(r"\n[ \t]*", lambda _: f"\n{indent}", text)

    def _reads_as(self, text: str, parts: Sequence[Part], starts_block: bool) -> bool:
        tokens = self._parser.parse(text if starts_block else f"# {text}", dict(self._env))
        if len(tokens) != 3 or tokens[1].type != "inline" or tokens[1].content != text.strip():
            return False
        is_rule = not text.strip("-* ")  # as it would be with the mark of a list before it
        return not is_rule and Inline(_parts(tokens[1].children), True).text == Inline(parts, True).text


def _written(parts: Any) -> str:
    return "".join(part.replace("\xa0", "&nbsp;") if isinstance(part, str) else part.value for part in parts)


def _as_html(part: Part) -> Part:
    if isinstance(part, str) or part.name not in _EMPHASIS:
        return part
    return part._replace(value=f"<{'/' if part.role is Role.CLOSING else ''}{_EMPHASIS[part.name]}>")


def _parser() -> Any:
    parser = library("markdown_it").MarkdownIt("commonmark").enable(["table", "strikethrough"])
    parser.use(library("mdit_py_plugins.footnote").footnote_plugin, inline=False, move_to_end=False)
    parser.use(library("mdit_py_plugins.dollarmath").dollarmath_plugin, allow_space=False, allow_digits=False)
    ruler = parser.inline.ruler
    for name, rule in zip(ruler.get_active_rules(), ruler.getRules(""), strict=True):
        ruler.at(name, _recording(rule))
    return parser


def _recording(rule: Callable[[Any, bool], bool]) -> Callable[[Any, bool], bool]:
    """Wrap an inline rule to record its last token's source text. A link's closing token gets all after the label."""

    def recorded(state: Any, silent: bool) -> bool:
        start = state.pos
        count = len(state.tokens)
        is_matched = rule(state, silent)
        if len(state.tokens) > count:
            token = state.tokens[-1]
            written = state.src[start : state.pos]
            if token.markup == "autolink":
                state.tokens[-2].content = ""
            elif token.type == "link_close":
                length = state.md.helpers.parseLinkLabel(state, start, True) - start
                is_shortcut = written[length:] in ("]", "][]")  # a reference link whose text is its label
                written = f"]{written[: length + 1]}" if is_shortcut else written[length:]
            token.meta["written"] = written
        return is_matched

    return recorded


def _parts(tokens: Sequence[Any]) -> Iterator[Part]:
    in_code = False
    for token in tokens:
        written = token.meta.get("written", "")
        if token.type == "text":
            yield Code(Role.WORD, html.escape(token.content, quote=False)) if in_code else token.content
        elif token.type == "softbreak":
            yield "\n"
        elif token.type == "hardbreak":
            yield Code(Role.BREAK, "\\\n" if written.startswith("\\") else "  \n")
        elif token.type == "html_inline":
            name = "".join(regex.findall(r"^</?(\w+)", written)).lower()
            role = Role.CLOSING if written.startswith("</") else Role.OPENING
            in_code = role is Role.OPENING if name in CODE_ELEMENTS else in_code
            yield Code({"br": Role.BREAK, "img": Role.EMPTY, "": Role.EMPTY}.get(name, role), written, name)
        elif token.nesting and token.markup != "autolink":
            marks = token.markup or written or "["
            yield Code(Role.OPENING if token.nesting > 0 else Role.CLOSING, marks, token.markup)
        elif written:
            yield Code(Role.EMPTY if token.type in ("image", "footnote_ref") else Role.WORD, written)
