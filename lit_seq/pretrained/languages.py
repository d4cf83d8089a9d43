"""How each family of translators spells its languages."""

import functools
import re
from typing import Any

_CODE = re.compile(r"__(.+)__|([a-z]{2,3}_[A-Z][A-Za-z]{1,3})")  # M2M-100's, and NLLB's or mBART's
_MARK = re.compile(r">>(.+)<<|<2([^>]+)>")  # OPUS-MT's and MADLAD-400's, which name the target at the source's start


@functools.lru_cache(maxsize=8)
def language_tokens(original: Any) -> dict[str, str]:
    """Return the token of each language that a tokenizer of the library has."""
    names_source = hasattr(original, "src_lang")
    tokens = original.get_added_vocab() if names_source else original.get_vocab()
    found = filter(None, map((_CODE if names_source else _MARK).fullmatch, sorted(tokens, key=tokens.get)))
    return {match[1] or match[2]: match[0] for match in found}


def new_language_token(original: Any, name: str) -> str:
    """Return a token that `language_tokens` will take for the language `name`."""
    if hasattr(original, "src_lang"):
        return name if _CODE.fullmatch(name) else f"__{name}__"
    return f">>{name}<<" if hasattr(original, "spm_source") else f"<2{name}>"


def special_ids(original: Any) -> set[int]:
    """Return the ids that stand for no text."""
    added = {index for index, token in original.added_tokens_decoder.items() if token.special}
    return {
        *original.all_special_ids,
        *added,
        *original.convert_tokens_to_ids(list(language_tokens(original).values())),
    }
