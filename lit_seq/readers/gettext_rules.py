"""gettext's conventions, which also reach XLIFF and TMX files that were converted from its catalogs."""

import gettext
import re
from collections.abc import Mapping

_PLURAL_RULE = re.compile(r"\bplural\s*=([^;\n]*)")
_COUNTS = (1, 100, 5)  # the singular, the general plural, and a plural to use where that is not translated
# Placeholders for the translators' names: GNOME's id, and KDE's contexts and ids.
CREDITS = re.compile(r"(?i)translators?[-_]credits?$|(_: )?(name|email|roles|credit)[ _](of|for)[ _]translators(\n|$)")


def plural_indexes(header: str) -> list[int]:
    """Return the form that a `Plural-Forms` header gives for each of `_COUNTS`, or [] if it holds no valid rule."""
    rule = _PLURAL_RULE.search(header)
    try:
        return list(map(gettext.c2py(rule[1].strip()), _COUNTS)) if rule else []
    except (ValueError, SyntaxError, ZeroDivisionError):
        return []


def singular_and_plural(forms: Mapping[int, str], indexes: list[int]) -> tuple[str, str] | None:
    """Choose among a message's translated forms. Without a rule, only one or two forms have a known meaning."""
    if not indexes and len(forms) > 2:
        return None
    singular, plural, other_plural = (forms.get(index, "") for index in indexes or (0, max(forms), max(forms)))
    return singular, plural or other_plural
