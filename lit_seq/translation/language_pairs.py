"""The language pairs of a translator, and its vocabulary for one of them."""

import contextlib
import dataclasses
import functools
import re

import babel

from lit_seq.errors import UserError, require
from lit_seq.readers.language_codes import find_language, language_code, language_tag, offer_languages
from lit_seq.tokenization.tokenizers import Direction, Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.corpus_stats import stats_of

_TASK = re.compile(r"\s*[Tt]ranslate (\w[\w ]*) to (\w[\w ]*):?\s*")  # T5's task prefix


@functools.lru_cache(maxsize=16)
def for_direction(vocabulary: Vocabulary, direction: Direction) -> Vocabulary:
    """Return the vocabulary with a direction's prefix and suffix tokens, its statistics and its two languages."""
    prefix = vocabulary.source_prefix if direction.source_prefix is None else direction.source_prefix
    to = _target(vocabulary, direction.to)
    source = _source(vocabulary, to, direction.source_language)
    trained = vocabulary.languages or {}
    target = to or next(iter(trained), "")
    facts = dict(trained.get(target, {}))
    sources = facts.pop("sources", [])
    vocabulary = dataclasses.replace(
        vocabulary, template=vocabulary.source.template(Direction(to, source, prefix)), **facts
    )

    stats = stats_of(vocabulary)
    if task := _TASK.fullmatch(prefix or ""):
        sources = [task[1]]
        target = task[2]
    if given := source or direction.source_language:
        sources = [str(given)]
    locales = set(map(locale_of, sources or [stats.language]))
    language = locales.pop() if len(locales) == 1 else ""
    stats = dataclasses.replace(stats, language=language, target_language=locale_of(target))
    by_source = (vocabulary.terms or {}).get(to or next(iter(trained), ""), {})
    terms = {} if sources else by_source  # no terms, unless the source language is unnamed or identified below
    if len(sources) == 1 and (name := find_language(sources[0], list(by_source))):
        terms = {name: by_source[name]}
    return dataclasses.replace(vocabulary, habits=dataclasses.asdict(stats), terms={target: terms} if terms else None)


def locale_of(name: str) -> str:
    """Return Babel's locale, as in `de` or `pt_BR`, for a side named `deu_Latn`, `German` or `de.bpe`; or else ""."""
    for part in reversed(name.split(".")):
        if part not in ("tok", "und") and language_tag(part):  # `.tok` marks tokenised text, and not Toki Pona
            subtags = language_code(part).split("-")
            for count in range(len(subtags), 0, -1):
                with contextlib.suppress(babel.UnknownLocaleError, ValueError):
                    return str(babel.Locale.parse("_".join(subtags[:count])))
    return ""


def offered_directions(vocabulary: Vocabulary, prefix: str | None = None) -> dict[tuple[str, str], Direction]:
    """Map each (source, target) language pair of a model to its `Direction`. Unnamed sides are `source`, `target`."""
    tokenizer = vocabulary.source
    trained = vocabulary.languages or {}
    pairs = [(source, target) for target, facts in trained.items() for source in facts["sources"]]
    if known := tokenizer.named_languages:
        sources = known if tokenizer.names_source else ["source"]
        pairs = pairs or [(source, target) for source in sources for target in known if source != target]
        return {(source, to): Direction(to, source if tokenizer.names_source else None, prefix) for source, to in pairs}
    if prefix is not None:
        prefixes = [prefix]
    else:
        prefixes = [vocabulary.source_prefix] if vocabulary.source_prefix else list(tokenizer.prefixes)
    tasks = {match.groups(): match[0] for text in prefixes if (match := _TASK.fullmatch(text))}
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
    """Return the source language, if the model needs one. The default is that of its latest training run."""
    if not vocabulary.source.names_source:
        return None
    sides = vocabulary.sides or {}
    trained = (vocabulary.languages or {}).get(to or "", {}).get("sources", ())
    usual = sides.get("target" if to == sides.get("source") else "source")
    if not usual and len(trained) == 1:
        usual = trained[0]
    cause = "translates from several languages" if given is None else f"does not translate from {given!r}"
    cure = "Name one with --source-language (in Python, `source_language=`)"
    return _named(vocabulary.source, usual if given is None else given, f"This model {cause}. {cure}")


def _named(tokenizer: Tokenizer, name: str | None, refusal: str) -> str:
    """Return the tokenizer's own name for a language."""
    name = "" if name is None else str(name)
    (language,) = tokenizer.match_languages([name])
    if language not in tokenizer.named_languages:
        raise UserError(f"{refusal}: {offer_languages(name, tokenizer.named_languages)}.")
    return language
