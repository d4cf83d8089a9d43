"""Which model translates between which languages, and with which options."""

import functools
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lit_seq.documents.document import Settings
from lit_seq.errors import UserError, require
from lit_seq.readers.language_codes import closest_language, language_code, language_name, language_tag, offer_languages
from lit_seq.readers.table_columns import find_column
from lit_seq.readers.tables import read_table
from lit_seq.tokenization.tokenizers import Direction
from lit_seq.translation.language_pairs import locale_of, offered_directions
from lit_seq.translation.pipeline import Pipeline, TextOptions
from lit_seq.translation.text.glossary import as_glossary
from lit_seq.translation.text.spans import Range
from lit_seq.translation.translation_memory import Memory

_UNNAMED = ("source", "target")
_MAX_DESCRIBED = 8
_MAX_WITH_MEMORY = 100
_MAY_END_SENTENCE = re.compile(r"[^\w ]")
_USUAL_SENTENCE = 64  # characters


@dataclass(frozen=True, eq=False)
class Route:
    """One served direction: a model, its names for the two languages, and the `TextOptions` to translate with."""

    model: Any
    source: str
    target: str
    direction: Direction
    options: dict[str, Any]

    @functools.cached_property
    def settings(self) -> Settings:
        """The document `Settings` with this route's source and target language."""
        return Settings(locale_of(self.source) or self.source, locale_of(self.target) or self.target)

    def is_in_memory(self, text: str) -> bool:
        """Whether the translation memory has a text."""
        memory = self.options.get("memory")
        return bool(memory and memory.entries(self.model.vocabulary, self.direction).find(text))

    def split(self, line: str, max_sentences: int) -> list[Range]:
        """Return the spans of a line's sentences, as the model splits them, if over `max_sentences`; or else []."""
        if len(line) <= max_sentences * _USUAL_SENTENCE and len(_MAY_END_SENTENCE.findall(line)) < max_sentences:
            return []
        vocabulary = self.model.vocabulary
        if vocabulary.source.columns:
            return []
        no_engine: Any = None
        segments = Pipeline(no_engine, vocabulary, TextOptions(**self.options)).split(line)
        return [segment.range for segment in segments] if len(segments) > max_sentences else []


class Routes:
    """The routing table: each direction of `models` that matches `asked`, with these `TextOptions`."""

    def __init__(self, models: Sequence[Any], asked: Direction, **options: Any) -> None:
        self._routes: dict[str, dict[str, Route]] = {}  # by source, then by target
        for number, model in enumerate(models, 1):
            require(hasattr(model, "translate"), f"Model {number} is a {type(model).__name__}, and not a Translator.")
            offered = list(_directions(model, asked))
            require(offered, f"Model {number} has no direction that fits --source-language and --to.")
            codes = _distinct({name: language_code(name) for pair, _ in offered for name in pair})
            for pair, direction in offered:
                source, target = (codes[name] for name in pair)
                require(
                    target not in self._routes.setdefault(source, {}),
                    f"Model {number} translates {source} → {target}, as an earlier one does. Use another --port.",
                )
                self._routes[source][target] = Route(model, *pair, direction, direction.given() | options)
        self._targets = list(dict.fromkeys(target for targets in self._routes.values() for target in targets))
        bare = {
            code: code.partition("-")[0] if language_tag(code) else code for code in [*self._routes, *self._targets]
        }
        self._listed = _distinct(bare)  # `ko` for `ko-Hang`, unless there is another Korean
        self._full = {listed: code for code, listed in self._listed.items()}

    def __iter__(self) -> Iterator[Route]:
        return itertools.chain.from_iterable(targets.values() for targets in self._routes.values())

    def add_memory(self, corpora: Any, encoding: str | None = None) -> None:
        """Read a translation memory for each direction."""
        routes = list(self)
        advice = "Choose some with --source-language and --to."
        require(len(routes) <= _MAX_WITH_MEMORY, f"A memory serves at most {_MAX_WITH_MEMORY} directions. {advice}")
        memory = corpora if isinstance(corpora, Memory) else Memory(corpora, encoding)
        for route in routes:
            memory.entries(route.model.vocabulary, route.direction)
            route.options["memory"] = memory

    def add_glossary(self, glossary: Any, encoding: str | None = None) -> None:
        """Read a glossary for the only direction, or for those whose languages its header names."""
        routes = list(self)
        is_table = isinstance(glossary, str | os.PathLike)
        if len(routes) > 1:
            advice = "Give a table whose first row names the languages, or serve one direction with --to."
            require(is_table, f"The glossary does not say which direction it is for. {advice}")
            names = {name for route in routes for name in (route.source, route.target)}

            def named(header: Sequence[str], place: str) -> list[str]:
                return [name for name in names if find_column(header, locale_of(name) or name, None, place)]

            table = read_table(glossary, lambda *row: [0, 1] if len(named(*row)) > 1 else [], encoding, ragged=True)
            in_header = named(table.header, table.name)
            routes = [route for route in routes if route.source in in_header and route.target in in_header]
            require(routes, f"{glossary} names none of the directions {self.describe()}. {advice}")
        for route in routes:
            route.options["glossary"] = as_glossary(glossary, encoding, route.settings.source, route.settings.target)

    def sources(self, target: str) -> list[str]:
        """Return the listed codes of the languages that are translated into `target`."""
        target = self._code(target, self._targets)
        return [self._listed[code] for code, targets in self._routes.items() if target in targets]

    def find(self, source: str, target: str) -> Route:
        """Return the route between two languages."""
        target = self._code(target, self._targets)
        sources = [code for code, targets in self._routes.items() if target in targets]
        return self._routes[self._code(source, sources, f" as a source for {self._listed[target]}")][target]

    def _code(self, name: str, codes: list[str], role: str = " as a target") -> str:
        match = self._full[name] if self._full.get(name) in codes else closest_language(name[:60], codes)
        if not match:
            offered = offer_languages(name[:40], [self._listed[code] for code in codes])
            raise UserError(f"{name[:40]!r} is not supported{role}. There are {offered}.")
        return match

    def languages(self) -> list[dict[str, Any]]:
        """Return the response body of `/languages`."""
        return [
            {"code": listed, "name": language_name(listed), "targets": self._listed_targets(code)}
            for code, listed in self._listed.items()
        ]

    def _listed_targets(self, source: str) -> list[str]:
        return [self._listed[target] for target in self._routes.get(source, ())]

    def one_of_each_model(self) -> list[Route]:
        """Return a route for each model."""
        return list({route.model: route for route in self}.values())

    def describe(self) -> str:
        """Return the served directions as text for a message, or only their count if there are many."""
        pairs = [f"{self._listed[code]} → {target}" for code in self._routes for target in self._listed_targets(code)]
        if "source → target" in pairs:
            pairs[pairs.index("source → target")] += " (--source-language and --to name these)"
        return ", ".join(pairs) if len(pairs) <= _MAX_DESCRIBED else f"{len(pairs):,} directions"


def _directions(model: Any, asked: Direction) -> Iterator[tuple[tuple[str, str], Direction]]:
    offered = offered_directions(model.vocabulary, asked.source_prefix)
    names = sorted({name for pair in offered for name in pair})
    chosen = [name and (closest_language(name, names) or name) for name in (asked.source_language, asked.to)]
    for pair, direction in offered.items():
        source, target = (new if new and old in _UNNAMED else old for old, new in zip(pair, chosen, strict=True))
        if chosen[0] in (None, source) and chosen[1] in (None, target):
            yield (source, target), direction


def _distinct(codes: dict[str, str]) -> dict[str, str]:
    """Return the name-to-code map, where names whose codes collide, such as Twi and Fante, map to themselves."""
    uses = Counter(codes.values())
    return {name: code if uses[code] == 1 else name for name, code in codes.items()}
