"""From lines of text to batches for a decoder, and from its hypotheses back to lines."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, NotRequired, TypedDict

from numpy.typing import ArrayLike

from lit_seq.data.plan import length_batches
from lit_seq.decoding.hypothesis import Hypothesis
from lit_seq.decoding.options import Search
from lit_seq.errors import require
from lit_seq.messages import warn
from lit_seq.scoring.confidence import Word, summarize
from lit_seq.scoring.shading import Shaded, ShadedLines
from lit_seq.special_ids import UNK
from lit_seq.tokenization.segments import as_lines, one_line
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.tokenization.words import WORD
from lit_seq.translation.text.editor import Editor, Part
from lit_seq.translation.text.spans import find_markup, mask

SEARCH_TOKENS = 32_768
"""The most tokens in a batch of a search."""
_SOURCE_COST = 3  # the memory of a source, in that of a hypothesis


class Request(NamedTuple):
    """A source in its frame, the fewest and the most tokens of its translation, and how that starts."""

    source: list[int]
    fewest: int
    most: int
    prefix: list[int]

    def cut_to(self, tokens: int) -> "Request":
        """Return the request for a translation of at most this many tokens."""
        return self._replace(fewest=min(self.fewest, tokens), most=min(self.most, tokens))


Find = Callable[[list[list[Request]]], list[list[Hypothesis]]]
"""Given batches of requests, from short to long, returns the hypotheses of each request in turn, best first."""


class Translation(TypedDict):
    """One translation of a line.

    Attributes:
        text: The translation, on one line.
        score: What translations are ranked by: by default, `log_prob / tokens`.
        log_prob: Its log-probability in nats, the end of the line included.
        tokens: Its length, the end of the line included.
        confidence: If asked for, how sure the model is, from 0 to 1; with `variance`, and the same for its `words`.
        alignment: If asked for, pairs of a source and a target word's index, counted from 0.
        nbest: If asked for, the best few translations, best first.
    """

    text: str
    score: float
    log_prob: float
    tokens: int
    confidence: NotRequired[float]
    variance: NotRequired[float]
    words: NotRequired[list[Word]]
    alignment: NotRequired[list[tuple[int, int]]]
    nbest: NotRequired[list["Translation"]]


class _Found(NamedTuple):
    """A hypothesis for a part of a line, and its finished text. A part that needs no translating has only that."""

    text: str
    source: list[int]
    hypothesis: Hypothesis | None = None


def translate_lines(
    lines: Iterable[str],
    editor: Editor,
    options: Search,
    find: Find,
    measure: Callable[[list[int], list[int]], ArrayLike] | None = None,
    tokens: int = SEARCH_TOKENS,
) -> list[Translation]:
    """Return one translation for each line, in order. A blank line stays blank.

    Args:
        lines: The sources.
        editor: Cuts them into parts for the model, and finishes what it writes.
        options: How to search.
        find: The decoder.
        measure: Returns a target's log-probabilities (M, T) in passes with dropout, given it and its source.
        tokens: The most in a batch, where a source counts once for each hypothesis, and a few times for itself.
    """
    lines = list(map(one_line, as_lines(lines)))
    parts = list(map(editor.split, lines))
    if editor.vocabulary.source.has_unknown and any(UNK in part.ids for line in parts for part in line):
        warn("Some of the source is outside the vocabulary. The model reads all such text as one unknown token.")
    found = iter(_translate_parts(parts, editor, options, find, tokens))
    ranks: list[list[Translation]] = []
    aligned = []
    for line, of_line in zip(lines, parts, strict=True):
        of_parts = [next(found) for _ in of_line]
        ranks.append(translations := [])
        for rank in range(options.nbest or 1):
            chosen = [best[min(rank, len(best) - 1)] for best in of_parts]
            text, ranges = editor.join(line, of_line, [each.text for each in chosen])
            translations.append(_scored(text, chosen, editor.vocabulary, options, measure))
            aligned.append((line, text, [(part.range, each) for part, each in zip(of_line, ranges, strict=True)]))
    if editor.aligns:
        for translation, links in zip((each for best in ranks for each in best), editor.link(aligned), strict=True):
            translation["alignment"] = links
    for best, *others in ranks if options.nbest else ():
        best["nbest"] = [best.copy(), *(others if options.mbr else sorted(others, key=lambda each: -each["score"]))]
    return [best for best, *_ in ranks]


def texts_of(translations: list[Translation]) -> list[str]:
    """Return just the texts. If there is confidence, they carry it, and a notebook shades their doubtful words."""
    if translations and "confidence" in translations[0]:
        return ShadedLines(map(Shaded.of, translations))
    return [translation["text"] for translation in translations]


def _translate_parts(
    lines: list[list[Part]], editor: Editor, options: Search, find: Find, tokens: int
) -> list[list[_Found]]:
    """Return the translations of all parts of all lines, each part's best first."""
    tokenizer = editor.vocabulary.target
    prefixes = as_lines([options.prefix] * len(lines) if isinstance(options.prefix, str) else options.prefix, "prefix")
    require(len(prefixes) == len(lines), f"There are {len(lines):,} lines but {len(prefixes):,} prefixes.")
    starts = tokenizer.encode([one_line(prefix).strip() for prefix in prefixes])
    parts = [part for line in lines for part in line]
    requests = [
        _request(part.ids, [] if number else start, editor.vocabulary, options)
        for line, start in zip(lines, starts, strict=True)
        for number, part in enumerate(line)
    ]
    asked = [row for row, part in enumerate(parts) if part.ids]
    lengths = [max(len(requests[row].source), requests[row].fewest) for row in asked]
    planned = length_batches(lengths, tokens // (options.width + _SOURCE_COST), options.batch_size)
    batches = [[asked[number] for number in batch] for batch in planned]
    results = find([[requests[row] for row in rows] for rows in batches]) if batches else []
    hypotheses = [(row, each) for row, best in zip(itertools.chain(*batches), results, strict=True) for each in best]

    forced = [tokenizer.decode(request.prefix) if request.prefix else "" for request in requests]
    texts = editor.restore(
        [(parts[row], one_line(tokenizer.decode(each.ids)), forced[row]) for row, each in hypotheses]
    )
    found: list[list[_Found]] = [[] for _ in parts]
    for (row, hypothesis), text in zip(hypotheses, texts, strict=True):
        found[row].append(_Found(text, requests[row].source, hypothesis))
    return [
        best or [_Found(part.untranslated(prefix), [])] for best, part, prefix in zip(found, parts, forced, strict=True)
    ]


def _request(ids: list[int], prefix: list[int], vocabulary: Vocabulary, options: Search) -> Request:
    fewest, most = options.lengths(len(ids), vocabulary.length_ratio)
    most = max(most, len(prefix)) if options.max_length or options.max_ratio else most + len(prefix)
    return Request(vocabulary.framed(ids), fewest, most, prefix)


def _scored(
    text: str,
    parts: Sequence[_Found],
    vocabulary: Vocabulary,
    options: Search,
    measure: Callable[[list[int], list[int]], ArrayLike] | None,
) -> Translation:
    """Give a line the scores of what the model wrote for its parts."""
    chosen = [(each.source, each.hypothesis) for each in parts if each.hypothesis]
    log_prob, tokens = sum((each.log_prob for _, each in chosen), 0.0), sum(len(each.ids) + 1 for _, each in chosen)
    score = log_prob / options.penalty(max(tokens, 1))
    translation = Translation(text=text, score=score, log_prob=log_prob, tokens=tokens)
    if options.confidence and measure:
        translation.update(
            summarize(vocabulary.target, [(each.ids, measure(each.ids, source)) for source, each in chosen])
        )
        translation["words"] = _finished_words(text, translation["words"])
    return translation


def _finished_words(text: str, written: list[Word]) -> list[Word]:
    """Give each word of `text` the confidence of the word that the model wrote for it. What was carried over has 1."""

    def letters(word: str) -> str:
        return "".join(filter(str.isalnum, mask(word, find_markup(word)))).casefold() or word

    confidences = defaultdict[str, deque[float]](deque)
    for word in written:
        confidences[letters(word["text"])].append(word["confidence"])
    masked = mask(text, find_markup(text))
    keys = ((word[0], letters(masked[word.start() : word.end()])) for word in WORD.finditer(text))
    return [Word(text=word, confidence=confidences[key].popleft() if confidences[key] else 1.0) for word, key in keys]
