"""Showing users' text on a terminal, which would obey the escape codes in it."""

import re

# Control characters but the tab and the line feed, and the two that override the direction of writing.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e]")


class Styled(str):
    """Text whose only escape codes are ours, such as those for colour."""


def printable(text: str) -> str:
    """Spell out each control character as Python does, unless the text is `Styled`."""
    return text if isinstance(text, Styled) else _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
