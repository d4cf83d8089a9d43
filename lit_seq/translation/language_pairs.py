"""The language pairs of a translator, and its vocabulary for one of them."""

import dataclasses
import functools
import re

from lit_seq.errors import UserError, require
from lit_seq.readers.language_codes import find_language, offer_languages
from lit_seq.tokenization.tokenizers import Direction, Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary

_TASK = re.compile(r"translate (\w+) to (\w+): ?")  # as T5 is told


@functools.lru_cache(maxsize=16)
def for_direction(vocabulary: Vocabulary, direction: Direction) -> Vocabulary:
    """Return the vocabulary with a direction's prefix and suffix tokens, and its target language's statistics."""
    prefix = vocabulary.source_prefix if direction.source_prefix is None else direction.source_prefix
    to = _target(vocabulary, direction.to)
    frame = vocabulary.source.frame(Direction(to, _source(vocabulary, to, direction.source_language), prefix))
    facts = {key: value for key, value in (vocabulary.languages or {}).get(to or "", {}).items() if key != "sources"}
    return dataclasses.replace(vocabulary, frame=frame, **facts)


def offered_directions(vocabulary: Vocabulary, prefix: str | None = None) -> dict[tuple[str, str], Direction]:
    """Return what the model must be told for each pair of languages. Unnamed ones are `source` and `target`."""
    tokenizer, trained = vocabulary.source, vocabulary.languages or {}
    pairs = [(source, target) for target, facts in trained.items() for source in facts["sources"]]
    if known := tokenizer.named_languages:
        sources = known if tokenizer.names_source else ["source"]
        pairs = pairs or [(source, target) for source in sources for target in known if source != target]
        return {(source, to): Direction(to, source if tokenizer.names_source else None, prefix) for source, to in pairs}
    if prefix is not None:
        prefixes = [prefix]
    else:
        prefixes = [vocabulary.source_prefix] if vocabulary.source_prefix else list(tokenizer.prefixes)
    tasks = {found.groups(): found[0] for text in prefixes if (found := _TASK.fullmatch(text))}
    if tasks and not pairs:
        return {(source, target): Direction(source_prefix=text) for (source, target), text in tasks.items()}
    return dict.fromkeys(pairs or [("source", "target")], Direction(source_prefix=prefix))


def _target(vocabulary: Vocabulary, to: str | None) -> str | None:
    if not vocabulary.source.named_languages:
        known = list(vocabulary.languages or ())
        only = f"only into {known[0]}" if known else "into one language, and has no name for it"
        is_known = to is None or find_language(str(to), known)
        require(is_known, f"This model translates {only}. Leave out --to {to} (in Python, `to=`).")
        return None
    cause = "translates into several languages" if to is None else f"does not translate into {to!r}"
    name = (vocabulary.sides or {}).get("target" if to is None else str(to), to)
    return _named(vocabulary.source, name, f"This model {cause}. Name one with --to (in Python, `to=`)")


def _source(vocabulary: Vocabulary, to: str | None, given: str | None) -> str | None:
    """Return the sources' language, if the model must be told: by default, the one that it last translated from."""
    if not vocabulary.source.names_source:
        return None
    sides, trained = vocabulary.sides or {}, (vocabulary.languages or {}).get(to or "", {}).get("sources", ())
    usual = sides.get("target" if to == sides.get("source") else "source") or (
        trained[0] if len(trained) == 1 else None
    )
    cause = "translates from several languages" if given is None else f"does not translate from {given!r}"
    cure = "Name one with --source-language (in Python, `source_language=`)"
    return _named(vocabulary.source, usual if given is None else given, f"This model {cause}. {cure}")


def _named(tokenizer: Tokenizer, name: str | None, refusal: str) -> str:
    """Return the tokenizer's own name for a language."""
    name = "" if name is None else str(name)
    (found,) = tokenizer.match_languages([name])
    if found not in tokenizer.named_languages:
        raise UserError(f"{refusal}: {offer_languages(name, tokenizer.named_languages)}.")
    return found
