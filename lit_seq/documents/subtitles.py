"""SubRip and WebVTT. A sentence that runs over lines or cues is translated whole, and broken again."""

import html
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from lit_seq.documents.document import Document, Edit, Segment, library
from lit_seq.documents.inline_markup import Code, Inline, Part, Role, divide
from lit_seq.errors import UserError
from lit_seq.translation.text.sentences import split_sentences
from lit_seq.translation.text.spans import UNSPACED, find_markup, pattern

_MAX_PAUSE = 3  # seconds, within a sentence
_MAX_OVERLAP = 0.2
_MAX_LINES = 8  # per sentence, since captions may have no punctuation
# A timing line, valid or broken.
_TIMING = regex.compile(r"(?m)^(?=.*-->)(?=.*\d:\d).*|^[ \t]*+\d+:\d\d[:.][\d:.,]*+[ \t\r]*+(?:-.*)?$")
_LONG_RUN = regex.compile(r"(?<!\d)\d{40}|(?<!\s)\s{500}")  # on which srt takes quadratic time
_SPEAKER = regex.compile(r"[-–—](?!\d)|♪|>>|&gt;&gt;|<v[ .][^<>]*+>")
_MARKUP = regex.compile(r"(</?\w[^<>]*+>|\{\\[^{}]*+\}|\\[hN])")
_BODY = regex.compile(  # a line without its speaker and music marks, and without tags that enclose all of it
    rf"(?:\s|{_SPEAKER.pattern}|{_MARKUP.pattern})*+(?P<body>[^<]*[^<\s♪])(?:\s|♪|{_MARKUP.pattern})*+"
    rf"|(?:\s|{_SPEAKER.pattern})*+(?P<body>.*\S)\s*"
)
_SOUND = regex.compile(r"\[.*\]|\(.*\)|\W*")  # a sound description, or a line of punctuation
_GAPS = pattern(rf" +|(?<=[{UNSPACED}])(?<![\u0e40-\u0e44\u17d2\u1039「『（])(?=[[{UNSPACED}]&&\p{{L}}])")
_Cue = tuple[float, float, str]  # its start and end in seconds, and its text


class _Line(NamedTuple):
    start: int
    text: str
    starts_cue: bool


class SubRip(Document):
    """An SRT subtitle file. Only the text lines are rewritten, so cue numbers, times and settings are unchanged."""

    header = ""

    def cues(self, text: str) -> list[_Cue]:
        """Parse subtitle text into cues, or return [] if it is not valid in this format."""
        srt = library("srt")
        try:
            return [(cue.start.total_seconds(), cue.end.total_seconds(), cue.content) for cue in srt.parse(text)]
        except (srt.SRTParseError, ValueError, OverflowError):
            return []

    def unescaped(self, text: str) -> str:
        """Return a cue's text as it is shown."""
        return text

    def escaped(self, text: str) -> str:
        """Escape text for a cue. SubRip has no escapes, so markup characters are replaced with lookalikes."""
        return regex.sub(r"<(?=[/\p{L}])", "‹", text).replace("-->", "→").replace("{\\", "{∖")

    def segments(self) -> Iterator[Segment]:
        for lines in self._sentences():
            inline = Inline(self._parts(" ".join(line.text for line in lines)))
            if inline.has_words:
                yield Segment(inline.text, self.place(lines[0].start), (lines, inline))

    def write(self, segments: Sequence[Segment]) -> bytes:
        changed = (segment for segment in segments if segment.text != segment.context[1].text)
        return self.replaced(edit for segment in changed for edit in self._edits(segment))

    def _timed_cues(self) -> Iterator[tuple[int, _Cue]]:
        """Yield (end offset of the timing line, cue). Raise on a broken timing, which srt and webvtt would skip."""
        if run := _LONG_RUN.search(self.text):
            raise UserError(f"{self.place(run.start())}: too many digits or spaces in a row. Remove them.")
        cues = self.cues(self.text)
        timings = list(_TIMING.finditer(self.text))
        if len(cues) != len(timings) or not (cues or self.text.strip().startswith(self.header.strip() or "\0")):
            broken = (timing.start() for timing in timings if not self.cues(f"{self.header}{timing[0]}\ntext\n"))
            raise UserError(f"{self.place(next(broken, 0))}: not a valid header, cue number or timing. Mend it there.")
        return zip((timing.end() for timing in timings), cues, strict=True)

    def _sentences(self) -> Iterator[list[_Line]]:
        lines: list[_Line] = []
        last_end = 0.0
        for at, (start, end, content) in self._timed_cues():
            for number, text in enumerate(filter(str.strip, content.splitlines())):
                at = self.text.index(text, at) + len(text)
                if not (match := _BODY.fullmatch(text)):  # only dashes or notes of music
                    last_end = -math.inf
                    continue
                follows = number or -_MAX_OVERLAP <= start - last_end <= _MAX_PAUSE
                is_new = _SPEAKER.search(text, 0, match.start("body")) or not follows
                if lines and (is_new or len(lines) >= _MAX_LINES or self._are_apart(lines[-1].text, match["body"])):
                    yield lines
                    lines = []
                lines.append(_Line(at - len(text) + match.start("body"), match["body"], number == 0))
                last_end = end
        if lines:
            yield lines

    def _are_apart(self, first: str, second: str) -> bool:
        both = f"{first} {second}"
        ends = [end for _, end in split_sentences(both, find_markup(both), self.settings.source)]
        return len(first) in ends or any(_SOUND.fullmatch(_MARKUP.sub("", line)) for line in (first, second))

    def _parts(self, text: str) -> Iterator[Part]:
        for number, piece in enumerate(_MARKUP.split(text)):
            if number % 2 == 0:
                yield self.unescaped(piece)
            elif tag := regex.match(r"<(/?)(\p{L}+)", piece):
                yield Code(Role.CLOSING if tag[1] else Role.OPENING, piece, tag[2])
            else:
                yield Code(Role.EMPTY, piece)

    def _edits(self, segment: Segment) -> Iterator[Edit]:
        """Distribute a translation over its source's lines. A tag that spans a line break is closed and reopened."""
        lines, inline = segment.context
        shares = divide(segment.text, [len(_MARKUP.sub("<g1>", line.text)) + 1 for line in lines], _GAPS)
        opened: list[Code] = []
        written = ""
        for part in inline.restore("\n".join(shares)):
            if isinstance(part, str):
                closing = "".join(f"</{code.name}>" for code in reversed(opened))
                written += self.escaped(part).replace("\n", closing + "\n" + "".join(code.value for code in opened))
                continue
            written += part.value
            if part.role is Role.OPENING:
                opened.append(part)
            elif part.role is Role.CLOSING:
                del opened[-1:]
        texts = written.split("\n") + [""] * len(lines)
        for line, text in zip(lines, texts, strict=False):
            start, end = line.start, line.start + len(line.text)
            if not text.strip() and not line.starts_cue and self.text[start - 1] == "\n":
                yield start - 1, end, ""  # an empty line would end the cue
            else:
                yield start, end, text.strip() or "…"


class WebVtt(SubRip):
    """A WebVTT subtitle file. Its NOTE, STYLE and REGION blocks are unchanged."""

    header = "WEBVTT\n\n"

    def cues(self, text: str) -> list[_Cue]:
        webvtt = library("webvtt")
        try:
            return [(cue.start_in_seconds, cue.end_in_seconds, cue.raw_text) for cue in webvtt.from_string(text)]
        except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError):
            return []

    def unescaped(self, text: str) -> str:
        return regex.sub(r"&#?\w{1,32};", lambda entity: html.unescape(entity[0]).replace("\n", " "), text)

    def escaped(self, text: str) -> str:
        return html.escape(text, quote=False)
