"""Which model translates between which languages."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lit_seq.errors import UserError, require
from lit_seq.readers.language_codes import closest_language, language_code, language_name, offer_languages
from lit_seq.tokenization.tokenizers import Direction
from lit_seq.translation.language_pairs import offered_directions

_UNNAMED = ("source", "target")
_MOST_DESCRIBED = 8


class Route(NamedTuple):
    """A model, what it must be told, and the code of the language that it reads."""

    model: Any
    direction: Direction
    source: str


class Routes:
    """The directions of all `models`, by the usual codes of their languages, or those that `asked` leaves."""

    def __init__(self, models: Sequence[Any], asked: Direction) -> None:
        self._routes: dict[str, dict[str, Route]] = {}  # by source, then by target
        for number, model in enumerate(models, 1):
            require(hasattr(model, "translate"), f"Model {number} is a {type(model).__name__}, and not a Translator.")
            offered = list(_directions(model, asked))
            require(offered, f"Model {number} has no direction that fits --source-language and --to.")
            codes = _codes({name for pair, _ in offered for name in pair})
            for pair, direction in offered:
                source, target = (codes[name] for name in pair)
                require(
                    target not in self._routes.setdefault(source, {}),
                    f"Model {number} translates {source} → {target}, as an earlier one does. Use another --port.",
                )
                self._routes[source][target] = Route(model, direction, source)
        self._targets = list(dict.fromkeys(target for targets in self._routes.values() for target in targets))

    def find(self, source: str, target: str) -> Route:
        """Return the route between two languages. The source `auto` is the only one that has this target."""
        target = self._code(target, self._targets)
        sources = [code for code, targets in self._routes.items() if target in targets]
        if source.casefold() != "auto":
            return self._routes[self._code(source, sources, f" as a source for {target}")][target]
        require(len(sources) == 1, f"Languages are not detected. Set source to one of {offer_languages('', sources)}.")
        return self._routes[sources[0]][target]

    @staticmethod
    def _code(name: str, codes: list[str], role: str = " as a target") -> str:
        if not (found := name if name in codes else closest_language(name[:60], codes)):
            raise UserError(f"{name[:40]!r} is not supported{role}. There are {offer_languages(name[:40], codes)}.")
        return found

    def languages(self) -> list[dict[str, Any]]:
        """Return the answer to `/languages`."""
        return [
            {"code": code, "name": language_name(code), "targets": list(self._routes.get(code, ()))}
            for code in dict.fromkeys([*self._routes, *self._targets])
        ]

    def one_of_each_model(self) -> list[Route]:
        """Return a route for each model."""
        return list({route.model: route for targets in self._routes.values() for route in targets.values()}.values())

    def describe(self) -> str:
        """Word the directions for a message."""
        pairs = [f"{source} → {target}" for source, targets in self._routes.items() for target in targets]
        if "source → target" in pairs:
            pairs[pairs.index("source → target")] += " (--source-language and --to name these)"
        return ", ".join(pairs) if len(pairs) <= _MOST_DESCRIBED else f"{len(pairs):,} directions"


def _directions(model: Any, asked: Direction) -> Iterator[tuple[tuple[str, str], Direction]]:
    offered = offered_directions(model.vocabulary, asked.source_prefix)
    names = sorted({name for pair in offered for name in pair})
    chosen = [name and (closest_language(name, names) or name) for name in (asked.source_language, asked.to)]
    for pair, direction in offered.items():
        source, target = (new if new and old in _UNNAMED else old for old, new in zip(pair, chosen, strict=True))
        if chosen[0] in (None, source) and chosen[1] in (None, target):
            yield (source, target), direction


def _codes(names: set[str]) -> dict[str, str]:
    """Return each name's usual code. Names that would share one, as Twi and Fante do, stay as they are."""
    codes = {name: language_code(name) for name in names}
    uses = Counter(codes.values())
    return {name: code if uses[code] == 1 else name for name, code in codes.items()}
