"""Resolves language codes and names, such as `de`, `deu_Latn` and `German`, and matches them to a model's languages."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import langcodes
from langcodes.data_dicts import MACROLANGUAGES
from language_data import names
from language_data.util import data_filename

_MAX_NAME_LENGTH = 50
_MAX_LISTED = 12
_FILLER_WORDS = re.compile(r"\b(source|target|src|tgt|trg|original|translation|text|sentence)\b|[()\[\]:]")


def fold(name: str) -> str:
    """Normalise a name for comparison: case-fold it, collapse its spaces, and replace `_` by `-`."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", "-").split())


@functools.lru_cache(maxsize=1024)
def language_tag(name: str) -> str:
    """Return the lower-case BCP 47 tag for a name such as `fin`, `Suomi`, `Finnish text` or `pt_BR`; or else ""."""
    if len(name) > _MAX_NAME_LENGTH:
        return ""
    name = name.encode(errors="replace").decode().casefold().replace("_", "-")  # the trie refuses lone surrogates
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name))
    for spelling in (name, unaccented, name.partition("(")[0]):
        spelling = _FILLER_WORDS.sub("", spelling).strip(" -")
        named_tags = _tags_by_name().get(names.normalize_name(spelling))
        for tag in (spelling, named_tags[0].decode() if named_tags else ""):
            if re.fullmatch(r"[a-z]{2,3}(-\w+)*", tag) and langcodes.tag_is_valid(tag):
                return langcodes.Language.get(tag).prefer_macrolanguage().to_tag().lower()
    return ""


def language_code(name: str) -> str:
    """Return a language's standard code, such as `pt-BR`; or `name` itself, if it is not a known language."""
    return langcodes.Language.get(tag).simplify_script().to_tag() if (tag := language_tag(name)) else name


def language_name(name: str) -> str:
    """Return a language's English name; or `name` itself, if it is not a known language."""
    english = langcodes.Language.get(language_code(name)).display_name() if language_tag(name) else name
    return name if english.startswith("Unknown language") else english


def find_language(name: str, known: Sequence[str]) -> str | None:
    """Return the entry of `known` that equals `name` ignoring case, or else has the same language tag; or None."""
    for key in (str.casefold, language_tag):
        if matches := [code for code in known if key(name) and key(code) == key(name)]:
            return matches[0]
    return None


def match_languages(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """Map each name to the entry of `known` for the same language. A name without one is returned as it is.

    Different names never map to the same entry, even if they share a language tag, as Twi and Fante do.
    """
    spelled = {name.casefold(): name for name in [*reversed(names), *known]}
    free = [code for code in known if code.casefold() not in map(str.casefold, names)]
    for key in dict.fromkeys(map(str.casefold, names)):
        if spelled[key] not in known and (match := find_language(key, free)):
            spelled[key] = free.pop(free.index(match))
    return [spelled[name.casefold()] for name in names]


def closest_language(name: str, codes: Sequence[str]) -> str | None:
    """As `find_language`, but also match a more specific code: `zh` finds `zho_Hans`, by its default script."""
    if (exact := find_language(name, codes)) or not (tag := language_tag(name)):
        return exact
    alpha3 = langcodes.Language.get(name, normalize=False).to_alpha3() if re.fullmatch("[a-z]{2}", name) else name
    wanted = langcodes.Language.get(tag)
    tags = {code: langcodes.Language.get(language_tag(code) or "und") for code in codes}
    varieties = [code for code in codes if code.partition("_")[0] == alpha3] or _varieties(name, codes)
    fitting = [code for code in varieties if tags[code].maximize().script == wanted.maximize().script]
    fitting = fitting or ([] if wanted.script else varieties)
    fitting = [code for code in fitting if not tags[code].territory] or fitting
    return fitting[0] if len(fitting) == 1 else None


def _varieties(name: str, codes: Sequence[str]) -> list[str]:
    """Return the codes of the language `name`, or else those of its varieties."""
    language = language_tag(name).partition("-")[0]
    own = {code: language_tag(code).partition("-")[0] for code in codes}
    same = [code for code in codes if language and own[code] == language]
    return same or [code for code in codes if MACROLANGUAGES.get(own[code]) == language]


def offer_languages(name: str, codes: Sequence[str]) -> str:
    """List `codes` for an error message: all if they are few, or else the five that are most like `name`."""
    if len(codes) <= _MAX_LISTED:
        return ", ".join(codes)
    nearest = sorted(codes, key=lambda code: -difflib.SequenceMatcher(None, name.casefold(), code.casefold()).ratio())
    nearest = list(dict.fromkeys([*_varieties(name, codes), *nearest]))
    return f"{', '.join(nearest[:5])} and {len(codes) - 5} others"


def is_language(name: str) -> bool:
    """Whether `name` is a language with a two-letter code. Other languages clash with words: Day, Even, `dog`."""
    return len(language_tag(name).partition("-")[0]) == 2


def is_language_code(cell: str) -> bool:
    """Whether `cell` is a language code such as `de` or `deu_Latn`. Forms like "Ja" and "run" count as words."""
    return bool(re.fullmatch(r"[a-z]{2}|[A-Z]{2}|[A-Za-z]{2,3}([-_]\w+)+", cell)) and is_language(cell)


@functools.cache
def _tags_by_name() -> Any:
    # langcodes.find also accepts any text that starts with a name, and so takes "hundert" and "Element" for languages.
    return names.load_trie(data_filename("trie/und/name_to_language.marisa"))
