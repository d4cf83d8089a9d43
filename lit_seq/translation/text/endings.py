"""The punctuation that ends a sentence."""

from typing import NamedTuple

from lit_seq.translation.text.scripts import CJK, pattern

_PLAIN = str.maketrans("。．।۔։።။។！？؟：，；、،؛", "........!??:,;,,;")
_WIDE = str.maketrans(".!?:,;", "。！？：，；")
_ARABIC = str.maketrans("?,;", "؟،؛")
_ENDING = pattern(rf"(?r)(\s?[.!?…:,;{''.join(map(chr, _PLAIN))}]*+)([\"'“”‘’«»)\]）」』]*+)")
_IN_WIDE, _IN_ARABIC = pattern(f"[{CJK}]"), pattern(r"\p{Arabic}")


class Ended(NamedTuple):
    """A sentence as its `body`, its final `punctuation` with any space before that, and the `quotes` that follow."""

    body: str
    punctuation: str
    quotes: str

    @classmethod
    def of(cls, text: str) -> "Ended":
        """Take a sentence apart."""
        match = _ENDING.match(text)
        assert match is not None
        return cls(text[: match.start()], match[1], match[2]) if match[1].strip() else cls(text, "", "")

    @property
    def ending(self) -> str:
        """The punctuation as English writes it: `.` for `。`."""
        return self.punctuation.strip().translate(_PLAIN)

    def with_ending(self, ending: str) -> str:
        """Return the sentence with `ending`, in the sentence's own script, for its punctuation."""
        if 4 * len(_IN_WIDE.findall(self.body)) > len(self.body):
            ending = ending.translate(_WIDE) if ".." not in ending else "……"
        elif 3 * len(_IN_ARABIC.findall(self.body)) > len(self.body):
            ending = ending.translate(_ARABIC)
        space = " " if ending[:1].strip() and self.punctuation[:1].isspace() else ""
        return self.body + space + ending + self.quotes


def follow_ending(translation: str, ending: str) -> str:
    """Give a translation the `ending` of its source, or none, unless the model chose something other than a stop."""
    ended = Ended.of(translation)
    return ended.with_ending(ending) if ending != "." and ended.ending in (".", "") and ended.body else translation
