"""Quotation marks: finding them in any language, and giving a translation as many as its source has."""

import unicodedata
from collections.abc import Sequence

import regex

from lit_seq.translation.text.spans import Kind, Span, find_markup, is_letter, mask, pattern, with_texts

_QUOTE = pattern(r"\\?\p{Quotation_Mark}|`(?=[^`']{1,200}+')")
APOSTROPHES = "'‘’‚‛`＇"
_ELISION = pattern(r"[stn]\s|\d\d")  # as in `'s morgens` and `'90s`
_BEFORE_QUOTE = pattern(r"[\s\p{Ps}\p{Pd}=/'’\x11\x13]|$")
_AFTER_QUOTE = pattern(r"[\s\p{Pe}\p{Pd}\p{Terminal_Punctuation}\x12\x13]|$")
_QUOTE_LOCALES = {  # the CLDR's quotation marks other than “ and ”, which Babel leaves out
    ("„", "“"): "bg bs_Cyrl cs de dsb et hr hsb is ka ksh lb lt luy mk sk sl sr",
    ("„", "”"): "agq bs ff hu nmg pl ro",
    ("«", "»"): "am ast az_Cyrl bas be bm br ca cv dua dyo el es eu ewo fa gsw hy it jgo kab kk kkj ksf ky mg mua mzn "
    "nb nn nnh no os pt_PT rm ru rw sah sc sg shi sq ti uk wae yav zgh",
    ("«\xa0", "\xa0»"): "fr",
    ("”", "“"): "ar ur",
    ("”", "”"): "fi he lag rn se sn sv yi",
    ("‘", "’"): "fur ia nl",
    ("「", "」"): "ja yue zh_Hant",
    ("»", "«"): "ug",
}
_QUOTES = {locale: marks for marks, locales in _QUOTE_LOCALES.items() for locale in locales.split()}
_PAIRS = {'""', "''", "`'", "“”", "‚‘", "‹›", "›‹", "『』", *(first[0] + last[-1] for first, last in _QUOTE_LOCALES)}
_WORD = pattern(r"[\w\x14-\x16]")
_SIGNS = [",，", ":：", ";；", ".。", "!！", "?？"]
_SIGN = f"[{''.join(_SIGNS)}]"
_SIGN_BEFORE = pattern(rf"(?r)({_SIGN})\s*")
_SIGN_AFTER = pattern(rf"\s*({_SIGN})")
_LAST_SIGNS = pattern(rf"(?r)(?:\s?{_SIGN})*")
_NEAR = 0.25  # of a translation's length: how far a mark may be from its relative place in the source


def is_quote(span: Span) -> bool:
    """Whether this is a quotation mark."""
    return span.kind in (Kind.OPENING, Kind.CLOSING) and not span.text.startswith("<")


def find_quotes(text: str, locale: str | None = None) -> list[Span]:
    """Return the quotation marks that open and close. A mark that may be an apostrophe counts only in a pair.

    With a `locale`, each span's `text` is that locale's mark. Escaped marks stay, and nested single ones become ‘ ’.
    """
    quotes = []
    opened: list[Span] = []
    for mark in _QUOTE.finditer(text):
        is_single = mark[0][-1] in APOSTROPHES
        partners = [quote for quote in opened[-2:] if (text[quote.end - 1] in APOSTROPHES) == is_single]
        kind = _quote_kind(text, mark, is_single, bool(partners))
        if kind is Kind.CLOSING and partners:
            opened.remove(partners[-1])
            if is_single:
                quotes.append(partners[-1])
        if kind is None:
            continue
        quote = Span(mark.start(), mark.end(), kind, mark[0])
        is_inner = is_single and any(text[outer.end - 1] not in APOSTROPHES for outer in opened[-2:])
        if locale is not None and len(mark[0]) == 1:
            marks = ("‘", "’") if is_inner else quotation_marks(locale)
            quote = quote._replace(text=marks[kind is Kind.CLOSING])
        if kind is Kind.OPENING:
            opened.append(quote)
        if not (is_single and kind is Kind.OPENING):
            quotes.append(quote)
    return sorted(quotes)


def _quote_kind(text: str, mark: regex.Match[str], is_single: bool, is_open: bool) -> Kind | None:
    """Tell from its neighbours whether a mark opens or closes, since `“` and `»` do either, depending on language."""
    before = text[mark.start() - 1 : mark.start()]
    after = text[mark.end() : mark.end() + 1]
    starts_word = bool(_BEFORE_QUOTE.match(before))
    ends_word = bool(_AFTER_QUOTE.match(after))
    category = unicodedata.category(mark[0][-1])
    if is_single:
        if not (is_letter(before) or ends_word or is_open or _ELISION.match(text, mark.end())):
            return Kind.OPENING
        return Kind.CLOSING if is_open and before.strip() and not is_letter(after) else None
    if category in ("Ps", "Pe"):
        return Kind.OPENING if category == "Ps" else Kind.CLOSING
    if starts_word and not ends_word:
        return Kind.OPENING
    if is_open and not (starts_word and mark[0] == "«"):
        return Kind.CLOSING
    if is_letter(before) and (is_letter(after) or before.isdigit()):  # a Hebrew acronym, or inches
        return None
    closes = (ends_word and not starts_word) or category == "Pf" or not after
    return Kind.CLOSING if closes else Kind.OPENING


def quotation_marks(locale: str) -> tuple[str, str]:
    """Return a locale's opening and closing mark. An unknown one has straight marks."""
    if not locale:
        return '"', '"'
    subtags = locale.split("_")
    return _QUOTES.get("_".join(subtags[:2])) or _QUOTES.get(subtags[0], ("“", "”"))


def with_quotes(text: str, source: str, wanted: Sequence[Span]) -> str | None:
    """Repair a translation to have exactly the `wanted` quotation marks of its source, or return None if unsure.

    The model's own marks are kept. A dropped one is reinserted as in the source: at an end, or by the same punctuation.
    """
    own = _quotes_in_prose(text)
    kinds = [quote.kind for quote in wanted]
    if [mark.kind for mark in own] == kinds:
        return text
    edits = []
    at = 0
    for quote in wanted:
        expected = quote.start / len(source) * len(text)
        allowed = range(max(at, int(expected - _NEAR * len(text)) - 10), int(expected + _NEAR * len(text)) + 10)
        kept = {mark.start: mark for mark in own if mark.kind is quote.kind and mark.start in allowed}
        places = kept or [place for place in _places(text, source, quote) if place in allowed]
        if not places:
            return None
        at = min(places, key=lambda place: abs(place - expected))
        if kept:
            own.remove(kept[at])
        else:
            edits.append(quote._replace(start=at, end=at))
    repaired = with_texts(text, edits + [_with_inner_space(text, mark)._replace(text="") for mark in own])
    return repaired if not wanted or [mark.kind for mark in _quotes_in_prose(repaired)] == kinds else None


def _places(text: str, source: str, quote: Span) -> list[int]:
    """Return the offsets in a translation where `quote` could go: at the same end, or by the same punctuation."""
    opens = quote.kind is Kind.OPENING
    before = _SIGN_BEFORE.match(source, 0, quote.start)
    after = _SIGN_AFTER.match(source, quote.end)
    if opens and not _WORD.search(source, 0, quote.start):
        return [0]
    if not opens and not _WORD.search(source, quote.end):
        return [_LAST_SIGNS.match(text).start() if after else len(text)]
    sign = before if opens else after or before
    if not sign:
        return []
    (forms,) = (forms for forms in _SIGNS if sign[1] in forms)
    matches = regex.finditer(rf"(\s?[{forms}])(?:\s+|(?<![ -~]))", mask(text, find_markup(text)))
    if opens:
        return [match.end() for match in matches]
    return [match.start() if after or "," in forms else match.end(1) for match in matches]


def matched(translations: Sequence[str], locale: str) -> list[str]:
    """Replace mismatched opening and closing quotation marks in a line's translated sentences by the locale's."""
    text = "\n".join(translations)
    opened = []
    edits = []
    for mark in _quotes_in_prose(text):
        if mark.kind is Kind.OPENING:
            opened.append(mark)
        elif opened and (first := opened.pop()).text[-1] + mark.text[-1] not in _PAIRS:
            ends = zip((first, mark), quotation_marks(locale), strict=True)
            edits += [_with_inner_space(text, end)._replace(text=right) for end, right in ends]
    return with_texts(text, edits).split("\n")


def _quotes_in_prose(text: str) -> list[Span]:
    return find_quotes(mask(text, find_markup(text)))


def _with_inner_space(text: str, mark: Span) -> Span:
    """Extend a quotation mark's span over the space on its inner side, as French has it."""
    if mark.kind is Kind.OPENING:
        return mark._replace(end=mark.end + text.startswith((" ", "\xa0"), mark.end))
    return mark._replace(start=mark.start - text.endswith((" ", "\xa0"), 0, mark.start))
