"""Maps tokens to the words that they belong to, for any tokenizer."""

import bisect
import os
import re
from collections.abc import Sequence

from lit_seq.tokenization.tokenizers import Tokenizer, is_blank, one_line

_UNSPACED = "\u3000-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
WORD = re.compile(rf"[^\s{_UNSPACED}]+|\S")  # Chinese and Japanese mark no words, so each character is one
WORD_STARTS = " \u2581\u0120"  # a space in a token, as it is and as SentencePiece and GPT-2 write it
_LEAD_BYTES = set(map(chr, range(0xC2, 0xF5)))  # the first bytes of multi-byte UTF-8 characters
_CONTEXT = 8  # more tokens than the bytes of any character


def space_ids(tokenizer: Tokenizer) -> list[int]:
    """Return the ids to put between two separately encoded words: none, unless a space is a token."""
    word, pair = tokenizer.encode(["a", "a a"])
    return pair[len(word) : len(pair) - len(word)]


def writable_ids(tokenizer: Tokenizer) -> tuple[list[int], list[bool]]:
    """Return the ids that must not be generated (line breaks and banned ids), and whether each id is visible text."""
    texts = ["", *(tokenizer.decode([index]) for index in range(1, len(tokenizer)))]
    breaks = [index for index, text in enumerate(texts) if one_line(text) != text]
    visible = [not is_blank(text) for text in texts]
    for index, token in enumerate(tokenizer.tokens):
        visible[index] |= not texts[index] and token in _LEAD_BYTES  # ByT5 decodes a part of a character as nothing
    return breaks + tokenizer.banned_ids(), visible


def group_into_words(tokenizer: Tokenizer, ids: Sequence[int], spaced: bool = False) -> list[tuple[str, range]]:
    """Return the words that `ids` spell, each with the positions of its tokens. A space goes with the word after it.

    A token that spans several words belongs to each. With `spaced`, words are split at spaces only, even in CJK text.
    """
    text = tokenizer.decode(ids)
    ends = token_ends(tokenizer, ids, text)
    groups = []
    reached = 0
    for word in re.finditer(r"[^ \t]+" if spaced else WORD, text):
        first = bisect.bisect_right(ends, reached) if reached else 0
        groups.append((word[0], range(first, bisect.bisect_left(ends, word.end()) + 1)))
        reached = word.end()
    return groups


def token_ends(tokenizer: Tokenizer, ids: Sequence[int], text: str) -> list[int]:
    """Return the character offset in the decoded `text` at which each token ends."""
    ends: list[int] = []
    start = offset = 0
    for position in range(len(ids)):
        spelled = tokenizer.decode(ids[start : position + 1])
        ends.append(offset + len(os.path.commonprefix([spelled, text[offset : offset + len(spelled)]])))  # noqa: RUF071
        if position - start > 8 * _CONTEXT and text.startswith(spelled, offset):  # so that time grows linearly
            recent = tokenizer.decode(ids[position - _CONTEXT : position + 1])
            if spelled.endswith(recent):
                start = position - _CONTEXT
                offset = ends[-1] - len(recent)
    return ends
