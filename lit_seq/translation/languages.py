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
    language = tags.find(None if to is None else str(to))
    facts = {name: value for name, value in languages.get(language, {}).items() if name != "sources"}
    return dataclasses.replace(vocabulary, language_tag=tags.id_of(language), **facts)
