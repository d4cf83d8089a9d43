"""A translation memory: approved translations that are returned in the place of the model's."""

import contextlib
import gc
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lit_seq.errors import UserError, counted, require, say, warn
from lit_seq.readers.corpus import CorpusSpec, PairCorpus, open_pairs
from lit_seq.readers.language_codes import find_language, language_tag
from lit_seq.readers.lines import extension
from lit_seq.readers.localization import UNSTATED, Marked
from lit_seq.readers.table_columns import NoSuchColumnsError, Pair, read_pairs
from lit_seq.tokenization.tokenizers import Direction, one_line
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.language_pairs import for_direction
from lit_seq.translation.text.corpus_stats import stats_of

# The number in `%1$s`, `%1`, `{0}` or `[X1X]`, or a whole tag or inline code.
_PLACEHOLDER = re.compile(
    r"(?<=%)\d++(?!\w|\.\d)|(?<=\{)\d++(?=[}:,!])|(?<=\[X)\d++(?=X\])"
    r"|(?P<closing></\w[^<>]*+>)|(?P<opening><\w[^<>]*+(?<!/)>)|<\w[^<>]*+>|\{x\d+\}"
)
_MAY_HOLD_PLACEHOLDER = re.compile(r"[%{\[<]")


class Entries:
    """The entries of a memory for one direction."""

    def __init__(self) -> None:
        self._by_template = defaultdict[str, list[tuple[tuple[str, ...], str]]](list)

    def add(self, source: str, target: str) -> None:
        """Add a translation. It overrides earlier ones of the same source."""
        template, placeholders = _template(source)
        self._by_template[template].append((placeholders, target))

    def find(self, text: str) -> str | None:
        """Return the latest translation of `text`, with the placeholders numbered as they are in `text`."""
        if not self._by_template:  # every line and sentence is looked up, also without a memory
            return None
        template, own = _template(text)
        for placeholders, target in reversed(self._by_template.get(template, ())):
            if placeholders == own:
                return one_line(target)
            if set(placeholders) == set(_template(target)[1]):
                return one_line(_renumbered(target, dict(zip(placeholders, own, strict=True))))
        return None


class Memory:
    """A translation memory, for the argument `memory` of `translate`. It reads its files once for each direction.

    Args:
        corpora: Pairs in any form that `ParallelDataModule` trains on. Later entries override earlier ones, and
            unreviewed ones are skipped.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
    """

    def __init__(self, corpora: CorpusSpec, encoding: str | None = None) -> None:
        self._spec = list(map(_parsed, corpora)) if isinstance(corpora, list) else corpora
        self._encoding = encoding
        self._entries: dict[tuple[tuple[str, ...], str], Entries] = {}
        self.files: list[Path] = []

    def entries(self, vocabulary: Vocabulary, direction: Direction) -> Entries:
        """Return the entries for the language pair that `direction` selects in the model with this `vocabulary`."""
        sources, target = key = _languages(vocabulary, direction)
        if key not in self._entries:
            entries = Entries()
            with _without_collection():
                for source in sources:
                    for corpus in open_pairs(self._spec, source or None, target or None, self._encoding):
                        self._read(corpus, source, target, entries)
            self._entries[key] = entries
        return self._entries[key]

    def _read(self, corpus: PairCorpus, source: str, target: str, entries: Entries) -> None:
        self.files += corpus.files
        count = skipped = 0
        for part in corpus.parts or [corpus]:
            for _, text, (translation, *_), _ in part if part.table is None else self._pairs(part, source, target):
                if not (text and translation):
                    skipped += 1
                    continue
                count += 1
                entries.add(text, translation)
                if isinstance(text, Marked) and text.with_tags != text:
                    entries.add(text.with_tags, getattr(translation, "with_tags", translation))
        direction = f" {source} → {target}" if source else ""
        note = f" (skipped: {skipped:,} untranslated or not approved)" if skipped else ""
        say(f"Memory      {counted(count, 'pair')}{direction} from {corpus.name}{note}")

    def _pairs(self, part: PairCorpus, source: str, target: str) -> Iterator[Pair]:
        """Yield a table's pairs, unless it is in other languages."""
        try:
            yield from self._columns(part, source, source, target)
        except NoSuchColumnsError as error:
            # A `pt` column serves a `pt-BR` model. A .po catalog's source is read as English, but may be any language.
            first, second = (find_language(_bare(side), error.names) for side in (source, target))
            if second and extension(part.name) == ".po":
                first, second = "source", "target"
            names = error.names[1:] if error.names[0] == "id" else error.names
            if not (first and second) and source and {*map(_bare, names)} - {"", _bare(source), _bare(target)}:
                warn(f"{part.name} has {', '.join(names[:8])}, so it is no memory for {source} → {target}.")
                return
            try:
                yield from self._columns(part, source, *((first, second) if first and second else ("", "")))
            except NoSuchColumnsError:
                cure = "Name them by their languages, or `source` and `target`."
                raise UserError(f"{part.name}: cannot tell which two columns hold the memory. {cure}") from None

    def _columns(self, part: PairCorpus, source: str, first: str, second: str) -> Iterator[Pair]:
        """Yield the pairs in the columns `first` and `second`. A table without language names serves one target."""
        is_second_target = any(source in sources for sources, _ in self._entries)
        for pairs, report in read_pairs(part.table, first or None, second or None, self._encoding, ()):
            require(
                report.direction or not is_second_target,
                f"{report.name} does not name its languages, but the memory serves several targets. Add a header.",
            )
            is_reversed = report.columns.startswith(repr(UNSTATED))  # by the guess that a catalog's source is English
            for line, text, targets, fields in pairs:
                if is_reversed and text:
                    yield line, targets[0], (text,), fields
                yield line, text, targets, fields


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector, whose passes over the new entries would take a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _bare(name: str) -> str:
    return language_tag(name).partition("-")[0]


def _parsed(name: Any) -> Any:
    """Parse a command-line value `[a.de, a.en]` into a list of files, as `--data.train` does."""
    if isinstance(name, str) and re.fullmatch(r"\[[^][]*,[^][]*\]", name) and not os.path.lexists(name):
        return [side.strip(" '\"") for side in name[1:-1].split(",")]
    return name


def _languages(vocabulary: Vocabulary, direction: Direction) -> tuple[tuple[str, ...], str]:
    """Return a direction's source languages and its target language, as the model names them, or else as ""."""
    stats = stats_of(for_direction(vocabulary, direction))
    trained = vocabulary.languages or {}
    asked = (vocabulary.sides or {}).get(direction.to or "target", direction.to) or next(iter(trained), "")
    target = find_language(asked, list(trained)) or stats.target_language or asked
    sources = trained.get(target, {}).get("sources") or [stats.language]
    if direction.source_language:
        sources = [direction.source_language]
    if any(name in ("", "source", "target") or name.isdecimal() for name in (*sources, target)):
        return ("",), ""
    return tuple(sources), target


def _template(text: str) -> tuple[str, tuple[str, ...]]:
    """Return a lookup key in which the text's placeholders are renumbered from 0, and the original placeholders."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if not _MAY_HOLD_PLACEHOLDER.search(text):
        return text, ()
    numbers: dict[str, int] = {}

    def count(match: re.Match[str]) -> str:
        return f"\0{match.lastgroup} {numbers.setdefault(match[0], len(numbers))}\0"

    return _PLACEHOLDER.sub(count, text), tuple(numbers)


def _renumbered(text: str, placeholders: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: placeholders.get(match[0], match[0]), text)
