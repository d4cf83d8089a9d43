"""A translator's vocabulary as one of its target languages sees it."""

import dataclasses
import functools

from lit_seq.errors import require
from lit_seq.readers.languages import find_language
from lit_seq.tokenization.tagged import Tagged
from lit_seq.tokenization.vocabulary import Vocabulary


@functools.lru_cache(maxsize=16)
def towards(vocabulary: Vocabulary, to: str | None) -> Vocabulary:
    """Return the vocabulary with the tag of the language `to`, and with what was measured on the pairs into it."""
    languages, tags = vocabulary.languages or {}, vocabulary.source
    if not isinstance(tags, Tagged):
        only = f"only into {next(iter(languages))}" if languages else "into one language, and has no name for it"
        is_known = to is None or find_language(str(to), list(languages))
        require(is_known, f"This model translates {only}. Leave out --to {to} (in Python, `to=`).")
        return vocabulary
    name = "target" if to is None else str(to)
    language = (vocabulary.sides or {}).get(name) or find_language(name, tags.languages) or ""
    cause = "translates into several languages" if to is None else f"does not translate into {to!r}"
    require(language, f"This model {cause}. Name one with --to (in Python, `to=`): {', '.join(tags.languages)}.")
    facts = {key: value for key, value in languages.get(language, {}).items() if key != "sources"}
    return dataclasses.replace(vocabulary, language_tag=tags.id_of(language), **facts)
