"""Numbers by each locale's rules: reading them, finding their equals in a translation, and reformatting them."""

import contextlib
import functools
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import babel
import babel.numbers
import babel.units
import regex

from lit_seq.translation.text.spans import LETTER, Kind, Range, Span, pattern

_UNIT = r"[\p{Sc}%‰٪％]"
_SPACED = r"\d{1,3}(?: \d{3})++(?! ?\d)"
_NUMERAL = rf"(?:{_SPACED}|\d++|(?<![{LETTER}.)])(?=\.\d))(?:[.,٫٬]\d++|['’]\d{{3}}(?!\d))*+"
_DATE = r"(?:\d\d?(?P<joint>[./-])\d\d?(?P=joint)(?:\d{4}|\d\d)|\d{4}[./-]\d\d?[./-]\d\d?)(?![.,/-]?\d)"
_PHONE = (
    rf"(?=(?:[ ()/+-]{{0,2}}\d){{7}})(?!\+?{_SPACED})"
    r"(?:(?:\+\d++|0\d++|\(\d++\))(?:[ /-]?\(\d++\)\d*+|[ /-]\d++)++|\d++(?: \d++){2,}+)(?![.,:]\d)"
)
_CODE = r"(?!\d+[hx]\d)(?=[A-Za-z\d]*?(?:[A-Za-z]\d|\d(?![AP]M)[A-Z]))[A-Za-z\d]++(?:[.-]\d++)*+"
_NUMBER = pattern(
    rf"(?P<date>{_DATE})|(?<![A-Za-z\d])(?P<literal>{_PHONE}|{_CODE}|\d++[¼-¾⅐-⅞])"
    rf"|(?P<sign>(?<![{LETTER}{_UNIT})\x14-\x16+–—-])[-+−–±])?"
    rf"(?:(?P<unit>{_UNIT}|\p{{Sc}} )(?P<sign>[-−])?)?"
    rf"(?P<numeral>{_NUMERAL})(?:[-–/:](?P<numeral>{_NUMERAL}))*+(?: ?(?P<unit>{_UNIT})(?!\d))?"
    r"(?:(?<=\b\d\d?)\.(?= \w))?"  # an ordinal's dot
    r"(?: ?(?P<half>(?i:[ap]\.m(?:\.(?=[, ]))?|pm)|AM|(?<=\d)am|am(?! \w))(?!\p{L}))?"  # not German's `am`
)
_DIGITS = pattern(r"\d+")
_DOTTED_TIME = pattern(r"([01]?\d|2[0-4])\.([0-5]\d)")
_MINUTES = pattern(r":[0-5]\d(?!\d)")
_AFTER_NAME = pattern(rf"(?r)(?:\p{{Lu}}{LETTER}*|\bv|\b(?:version|release|section|chapter)|§) ?")
_ROMAN = pattern(r"\b(?:X{1,3}(?:IX|IV|V?I{0,3})|I[IXV]|III|VI{0,3})(?=(?:e|ème)?\b)")
_ROMAN_UNITS = ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"]
_SMALL_ORDINAL = pattern(r"(?:\d|10)(?:st|nd|rd|th|er|re|e|[èé]me|[ºª])\b")
_DECADE = pattern(r"(?:19|20)\d0(?:['’]?s|er)\b")
_PLAIN_SPACES = str.maketrans("\xa0\u2009\u202f", "   ")
_MAX_DIGITS = 24
_NEAR = 25  # characters between a number and its unit, or an hour and its time of day


class Numeral(NamedTuple):
    """One part of a number, such as the `30` of `10:30`, with the set of values that it can be read as."""

    start: int
    end: int
    readings: set[object]
    sign: str = ""


class Number(NamedTuple):
    """A quantity, range, time, date, phone number or code, with its sign and its currency or percent sign."""

    start: int
    end: int
    numerals: list[Numeral]
    units: Sequence[str] = ()
    is_date: bool = False


class NumberFormat:
    """Parses a locale's numbers, by Babel's CLDR data. If `language` is "", the decimal mark may be `.` or `,`."""

    def __init__(self, language: str) -> None:
        self.locale = locale = babel.Locale.parse(language or "en")
        self.decimal = babel.numbers.get_decimal_symbol(locale)
        self.group = babel.numbers.get_group_symbol(locale)
        self._conventions = [(self.decimal, self.group)] if language else [(".", ","), (",", ".")]
        months = [names for context in locale.months.values() for width, names in context.items() if width != "narrow"]
        self.months = {month: _any_of(names[month].rstrip(".") for names in months) for month in range(1, 13)}
        hour = regex.sub(r"[H'\s]", "", locale.datetime_skeletons["H"].pattern)
        self._hour = _any_of([hour, "h", "o'clock"])
        periods = [names for context in locale.day_periods.values() for names in context.values()]
        late = [name for names in periods for key, name in names.items() if not key.startswith(("am", "morning"))]
        self._late = _any_of(name for name in late if len(name.encode()) > 1)
        self._scales = {}
        for forms in locale.compact_decimal_formats["long"].values():
            for size, form in forms.items():
                word = form.pattern.translate(_PLAIN_SPACES).strip("0 ").casefold()
                self._scales[word] = int(size) // 10 ** max(form.pattern.count("0") - 1, 0)
        self._scale = _any_of(self._scales)

    def value(self, numeral: str) -> set[Decimal]:
        """Return the possible values of digits with separators: an empty set if they are invalid in this locale."""
        if numeral[0] == ".":
            numeral = "0" + numeral
        values = set()
        for decimal, group in self._conventions:
            plain = _ascii(numeral).translate(str.maketrans({"٫": decimal, "٬": group, "'": "’"}))
            whole, _, fraction = plain.partition(decimal)
            groups = f"[ {group}]"
            is_whole = regex.fullmatch(rf"\d\d?|[1-9](?:\d*|\d{{0,2}}(?:{groups}\d{{2,3}})*{groups}\d{{3}})", whole)
            if is_whole and (fraction.isdecimal() or not fraction) and len(plain) <= _MAX_DIGITS:
                values.add(Decimal(f"{regex.sub(groups, '', whole)}.{fraction}"))
        return values

    def read(self, text: str) -> Iterator[Number]:
        """Yield the numbers of a text."""
        text = text.translate(_PLAIN_SPACES)
        for match in _NUMBER.finditer(text):
            start, end = match.span()
            if match["literal"]:
                yield Number(start, end, [Numeral(start, end, {match[0]})])
            elif match["date"]:
                yield Number(start, end, list(self._digit_runs(text, start, end)), is_date=True)
            else:
                places = match.spans("numeral")
                first, *others = (numeral for place in places for numeral in self._numerals(text, place, match["half"]))
                first = first._replace(sign=regex.sub("[−–]", "-", match["sign"] or ""))
                yield Number(start, end, [first, *others], [unit.strip() for unit in match.captures("unit")])

    def _numerals(self, text: str, place: Range, half: str | None) -> list[Numeral]:
        """Return a valid number as one numeral. Split an invalid one, or a time like `8.30 pm`, into runs of digits."""
        start, end = place
        values = self.value(text[start:end])
        following = end + text.startswith(" ", end)
        is_time = bool(half or self._hour.match(text, following) or _MINUTES.match(text, end))
        is_late = self._late.search(text, max(0, start - _NEAR), end + _NEAR) or (half or "a")[0] in "pP"
        if values and not (is_time and _DOTTED_TIME.fullmatch(text, start, end)):
            scale = self.scale_after(text, end)
            numerals = [Numeral(start, end, {*values, *(value * scale for value in values)})]
        elif text[start] == ".":
            numerals = [Numeral(start, end, {text[start:end]})]
        else:
            numerals = list(self._digit_runs(text, start, end))
        if _DECADE.match(text, start):  # the 1980s are the 80s
            numerals[0].readings.add(int(text[start:end]) % 100)
        hours = [hour for hour in range(25) if hour in numerals[0].readings]
        if hours and (is_time or is_late):
            numerals[0].readings.update(_clock_readings(hours[0], bool(is_late), bool(half)))
        return numerals

    def _digit_runs(self, text: str, start: int, end: int) -> Iterator[Numeral]:
        for run in _DIGITS.finditer(text, start, end):
            yield Numeral(run.start(), run.end(), {_ascii(run[0]), *self.value(run[0])})

    def scale_after(self, text: str, at: int) -> int:
        """Return the multiplier of a word such as `million` at the offset `at`, or else 1."""
        scale = self._scale.match(text, at + text.startswith(" ", at))
        return self._scales.get(scale[0].casefold(), 1) if scale else 1

    def is_percentage(self, text: str) -> bool:
        """Whether `text` is a percentage like `%50`, in a locale that puts the sign first, and so not a placeholder."""
        return self.locale.percent_formats[None].pattern[0] == "%" and bool(regex.fullmatch(r"%\d\d", text))

    def has_unit(self, text: str, unit: str) -> bool:
        """Whether a text has a currency or percent sign, or the stem of one of its names."""
        if unicodedata.category(unit) == "Sc":
            signs = [code for code, symbol in babel.Locale("en").currency_symbols.items() if symbol == unit]
            words = [word for code in signs for word in regex.findall(r"\w+", self.locale.currencies.get(code, ""))]
            stems = [word[:5] for word in words if len(word.encode()) > 3]
        else:
            signs = ["%", "٪", "％"]
            stems = []
            with contextlib.suppress(ValueError):
                name = babel.units.format_unit(2, "concentr-percent", locale=self.locale)
                stems.append(regex.sub(r"[\d\s]", "", name)[:7] or unit)
        compact = "".join(text.casefold().split())
        return any(sign in text for sign in (unit, *signs)) or any(stem.casefold() in compact for stem in stems)


class Localizer:
    """Converts numbers from the source locale's format to the target's, and finds them in a translation."""

    def __init__(self, source: str, target: str) -> None:
        self.source = NumberFormat(source)
        self.target = NumberFormat(target)
        self._reformats = bool(source and target) and source != target

    def find(self, text: str, start: int, end: int) -> list[Span]:
        """Return the numbers of the source sentence `text[start:end]`, each with its `text` in the target's format."""
        sentence = text[start:end]
        spans = []
        for number in self.source.read(sentence):
            written = sentence[: number.end]
            if self._reformats and not self._is_label(sentence, number):
                for first, last, *_ in reversed(number.numerals):
                    written = written[:first] + self._reformatted(written[first:last]) + written[last:]
            spans.append(Span(start + number.start, start + number.end, Kind.NUMBER, written[number.start :]))
        return spans

    def _is_label(self, text: str, number: Number) -> bool:
        """Whether a number may name a version or a section, as in `Python 3.11`. Its dot is then no decimal point."""
        is_dotted = self.source.decimal == "." and text[number.start : number.end].replace(".", "").isdecimal()
        follows_name = _AFTER_NAME.match(text, max(0, number.start - _NEAR), number.start)
        is_quantity = text[number.start] == "." or self.source.scale_after(text, number.end) > 1
        return bool(is_dotted and follows_name and not is_quantity)

    def _reformatted(self, numeral: str) -> str:
        """Convert a numeral to the target's format. Spaced digits stay unless the source locale groups by spaces."""
        if not self.source.value(numeral) or (" " in numeral and not self.source.group.isspace()):
            return numeral
        whole, point, fraction = _ascii(numeral).replace("٫", self.source.decimal).partition(self.source.decimal)
        if not whole.isdecimal():
            whole = babel.numbers.format_decimal(int("0" + regex.sub(r"\D", "", whole)), locale=self.target.locale)
        return whole + self.target.decimal + fraction if point else whole

    def match(self, source: str, spans: Sequence[Span], translation: str) -> dict[Span, dict[Range, str]]:
        """Map each source number that the translation preserves to its ranges there, and the text to write in each.

        That text is the translation's own, unless the model copied the number in the source locale's format.
        """
        numbers = {(number.start, number.end): number for number in self.source.read(source)}
        free = [numeral for number in self.target.read(translation) for numeral in number.numerals]
        for roman in _ROMAN.finditer(translation):
            free.append(Numeral(roman.start(), roman.end(), {_roman_value(roman[0])}))
        matches: dict[Span, dict[Range, str]] = {}
        for find, span in itertools.product((self._equals, _copies), spans):
            if span in matches or not (number := numbers.get((span.start, span.end))):
                continue
            written = _text(number.numerals, source)
            runs = find(number, written, free, translation)
            if run := next((run for run in runs if self._has_signs(number, run, translation)), None):
                free = [numeral for numeral in free if numeral not in run]
                if find is _copies or (len(run) == 1 and _text(run, translation) == written):
                    start = number.numerals[0].start - number.start
                    end = len(span.text) - (number.end - number.numerals[-1].end)
                    matches[span] = {(run[0].start, run[-1].end): span.text[start:end]}
                else:
                    matches[span] = {(start, end): translation[start:end] for start, end, *_ in run}
            elif find is _copies and (written == "00" or (_SMALL_ORDINAL.match(source, span.start) and not free)):
                matches[span] = {}  # `20 h 00` needs no minutes, and `1st` is spelled out in most languages
        repeated = {translation[numeral.start : numeral.end] for numeral in free if numeral.end - numeral.start > 2}
        return {span: places for span, places in matches.items() if source[span.start : span.end] not in repeated}

    def _has_signs(self, number: Number, run: list[Numeral], translation: str) -> bool:
        """Whether a run of numerals has the sign of `number`, and its currency or percent sign nearby."""
        near = translation[max(0, run[0].start - _NEAR) : run[-1].end + _NEAR]
        return run[0].sign == number.numerals[0].sign and all(self.target.has_unit(near, unit) for unit in number.units)

    def _equals(
        self, number: Number, written: str, numerals: list[Numeral], translation: str
    ) -> Iterator[list[Numeral]]:
        """Yield the runs of `numerals` that have the value of `number`, allowing for other date and time formats."""
        readings = [numeral.readings for numeral in number.numerals]
        forms: list[Sequence[set[object]]] = [readings]
        if number.is_date:
            forms += itertools.permutations(readings)
            for month, name in self.target.months.items():
                if name.search(translation):
                    forms += [form[1:] for form in itertools.permutations(readings) if month in form[0]]
        elif written.endswith((":00", ".00")) and len(readings) == 2:
            forms.append(readings[:1])
        elif time := _DOTTED_TIME.fullmatch(written):
            forms.append([_clock_readings(int(time[1])), {int(time[2])}])
        for form in forms:
            for first in range(len(numerals) - len(form) + 1):
                run = numerals[first : first + len(form)]
                if all(wanted & numeral.readings for wanted, numeral in zip(form, run, strict=True)):
                    yield run


localizer = functools.lru_cache(maxsize=16)(Localizer)


def _copies(number: Number, written: str, numerals: list[Numeral], translation: str) -> Iterator[list[Numeral]]:
    """Yield the runs of `numerals` that copy the source's text `written` verbatim."""
    for first, numeral in enumerate(numerals):
        if translation.startswith(written, numeral.start):
            run = [later for later in numerals[first:] if later.start < numeral.start + len(written)]
            if _text(run, translation) == written:
                yield run


def _clock_readings(hour: int, is_late: bool = False, has_half: bool = False) -> set[object]:
    """Return an hour's 12- and 24-hour readings. A tuple `("hour", n)` matches only a time, not a plain number."""
    if is_late and hour <= 12:
        return {hour + 12, ("hour", hour % 12 + 12), ("hour", hour)}
    if has_half:
        return {("hour", hour % 12)}
    return {("hour", hour), ("hour", (hour + 12) % 24 if hour <= 12 else hour)}


def _roman_value(numeral: str) -> int:
    units = numeral.lstrip("X")
    return 10 * (len(numeral) - len(units)) + _ROMAN_UNITS.index(units)


def _text(numerals: Sequence[Numeral], text: str) -> str:
    return text[numerals[0].start : numerals[-1].end]


def _ascii(numeral: str) -> str:
    return numeral if numeral.isascii() else "".join(str(unicodedata.decimal(char, char)) for char in numeral)


def _any_of(words: Iterable[str]) -> regex.Pattern[str]:
    """Compile a pattern for any of these words, in any case."""
    return regex.compile(r"(?i)(?<!\p{Latin})\L<words>(?!\p{Latin})", words=set(words) - {""} or {"\0"})
