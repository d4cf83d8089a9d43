"""From lines of text to their translations: split, mask, encode, batch and decode, unmask, join.

A model, an ensemble, an export and the server all translate here. Nothing here imports torch.
"""

import bisect
import dataclasses
import itertools
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

import regex

from lit_seq.decoding.options import Engine, Search
from lit_seq.errors import UserError, require, warn
from lit_seq.part import checked
from lit_seq.scoring.confidence import Shaded, ShadedLines, Word, summarize
from lit_seq.tokenization.features import source_lines
from lit_seq.tokenization.tokenizers import UNK, Direction, as_lines, is_blank, one_line
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.tokenization.words import WORD
from lit_seq.translation.language_pairs import for_direction
from lit_seq.translation.text.alignment import Link, Parallel, align_words, pair_sentences, word_weights
from lit_seq.translation.text.casing import truecasers
from lit_seq.translation.text.corpus_stats import stats_of
from lit_seq.translation.text.glossary import Glossary, read_terms
from lit_seq.translation.text.masking import Segment, masked_segment, with_terms
from lit_seq.translation.text.sentences import halve, separator, split_sentences
from lit_seq.translation.text.spans import Kind, Span, find_markup, find_numbers, find_protected, mask
from lit_seq.translation.text.unmasking import Unmasker

_MAX_WORD_TOKENS = 200  # a word with more, and more than any line trained on, is not translated
_MAX_ROW_TOKENS = 4096
_MAX_SPANS = 200  # in a segment, since placing each takes a pass over the words
_RUNAWAY = 1.8  # times the usual length: such a translation repeats itself, and is not worth aligning
_SAMPLES = 10  # for confidence
_TERMS = regex.compile(f"{Kind.TERM.value}+")


@checked
@dataclass(frozen=True)
class TextOptions:
    """The arguments of `translate` that concern text and not search. `Translator.search` explains them."""

    sentences: Literal["auto", "split", "keep"] = "auto"
    protect: bool = True
    protect_pattern: str | Sequence[str] = ()
    glossary: Mapping[str, str] | str | os.PathLike[str] | Glossary | None = None
    alignment: bool = False
    to: str | None = None
    source_language: str | None = None
    source_prefix: str | None = None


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


class Pipeline:
    """Translates text with an `engine` that knows only the token ids of a model's `vocabulary`."""

    def __init__(self, engine: Engine, vocabulary: Vocabulary, options: TextOptions = TextOptions()) -> None:
        require(isinstance(options.protect, bool), f"protect must be True or False, but is {options.protect!r}.")
        self._engine = engine
        self._options = options
        self._vocabulary = for_direction(
            vocabulary, Direction(options.to, options.source_language, options.source_prefix)
        )
        self._stats = stats_of(self._vocabulary)
        self._splits = (
            not self._stats.several_sentences if options.sentences == "auto" else options.sentences == "split"
        )
        self._keeps_markup = options.protect and self._stats.keeps_markup
        self._patterns = _compiled(options.protect_pattern)
        terms = read_terms(options.glossary) if isinstance(options.glossary, str | os.PathLike) else options.glossary
        require(isinstance(terms, Glossary | Mapping | None), "glossary must be a dict of terms, or a table's path.")
        self._glossary = terms if isinstance(terms, Glossary) else Glossary(terms or {})
        self._reads_columns = bool(vocabulary.source.columns)
        if self._reads_columns:
            for name in ("glossary", "protect_pattern", "alignment"):
                require(
                    not getattr(options, name), f"A model that reads several columns takes no {name}. Leave it out."
                )
            require(
                options.sentences != "split", "A model that reads several columns cannot split them into sentences."
            )

    def translate(self, lines: Iterable[str], search: Search) -> list[Translation]:
        """Return one translation for each line, in order. A blank line stays blank."""
        lines = list(map(one_line, source_lines(lines, self._vocabulary.source)))
        segments = self._translated_segments(lines, search)
        ranks = range(search.nbest or 1)
        joined = [[_join(line, parts, rank) for rank in ranks] for line, parts in zip(lines, segments, strict=True)]
        nbest = [
            [self._scored(text, parts, rank, search) for rank, (_, text, _) in enumerate(texts)]
            for texts, parts in zip(joined, segments, strict=True)
        ]
        if self._options.alignment:
            aligned = align_words(list(itertools.chain(*joined)), self._vocabulary, self._engine)
            for translation, links in zip(itertools.chain(*nbest), aligned, strict=True):
                translation["alignment"] = links
        if search.confidence and self._engine.can_sample:
            self.add_agreement(lines, [[(found["text"], found) for found in best] for best in nbest], search.seed)
        if search.nbest:
            for best, *others in nbest:
                best["nbest"] = [
                    best.copy(),
                    *(others if search.mbr else sorted(others, key=lambda other: -other["score"])),
                ]
        return [best for best, *_ in nbest]

    def _translated_segments(self, lines: list[str], search: Search) -> list[list[Segment]]:
        by_line = [self._row(line) if self._reads_columns else self.split(line) for line in lines]
        prefixes = as_lines([search.prefix] * len(lines) if isinstance(search.prefix, str) else search.prefix, "prefix")
        require(len(prefixes) == len(lines), f"There are {len(lines):,} lines but {len(prefixes):,} prefixes.")
        encoded = self._vocabulary.target.encode([one_line(prefix).strip() for prefix in prefixes])
        for segments, prefix in zip(by_line, encoded, strict=True):
            if segments:
                segments[0].prefix = prefix
        segments = list(itertools.chain(*by_line))
        self._decode([segment for segment in segments if segment.ids], search)
        self._unmask(segments)
        return by_line

    def split(self, line: str) -> list[Segment]:
        """Cut a line without line breaks into segments, masked and encoded. None is longer than any in training."""
        if is_blank(line):
            return []
        spans = find_protected(line, self._keeps_markup, self._patterns)
        spans += self._glossary.find(mask(line, spans))
        if self._options.protect and self._stats.keeps_numbers:
            spans += find_numbers(mask(line, spans))
        spans.sort()
        masked = mask(line, spans)
        sentences = [(0, len(line))]
        if self._has_words(masked):
            sentences = split_sentences(line, spans, self._stats.language, self._splits)
        return [segment for start, end in sentences for segment in self._encoded(line, masked, spans, start, end)]

    def _encoded(self, line: str, masked: str, spans: list[Span], start: int, end: int) -> Iterator[Segment]:
        """Yield a sentence as one segment or, if it is too long, as those of its halves."""
        longest = self._vocabulary.longest
        within = spans[bisect.bisect_left(spans, (start,)) : bisect.bisect_left(spans, (end,))]
        within = [span._replace(start=span.start - start, end=span.end - start) for span in within]
        if self._has_words(masked[start:end]):
            segment = masked_segment((start, end), line[start:end], within, self._vocabulary)
            (segment.ids,) = self._vocabulary.source.encode([segment.source])
            added_stops = int(len(segment.source) > segment.length)
            is_long = len(segment.ids) - added_stops > longest or len(within) > _MAX_SPANS
            if is_long and (halves := halve(masked, start, end)):
                warn(f"Sentences longer than any in training ({longest} tokens) are split, and translated in parts.")
                for half in halves:
                    yield from self._encoded(line, masked, spans, *half)
                return
            if len(segment.ids) <= max(longest + 1, _MAX_WORD_TOKENS):
                yield segment
                return
            warn(f"Words of over {max(longest, _MAX_WORD_TOKENS)} tokens are left as they are.")
        yield Segment((start, end), with_terms(line[start:end], within))

    def _has_words(self, masked: str) -> bool:
        """Whether there is anything for the model to do. One term alone needs none, but two must be put in order."""
        if len(_TERMS.findall(masked)) > 1:
            return True
        return any(map(str.isalpha, masked)) if self._stats.needs_letters else not is_blank(masked)

    def _row(self, line: str) -> list[Segment]:
        """A source of several columns goes to the model whole, and what that writes is left as it is."""
        (ids,) = self._vocabulary.source.encode([line])
        limit = max(_MAX_ROW_TOKENS, self._vocabulary.longest)
        require(len(ids) <= limit, f"The row that starts {line[:40]!r} has over {limit:,} tokens. Shorten it.")
        return [Segment((0, len(line)), "", line, ids=ids)] if line else []

    def _decode(self, segments: list[Segment], search: Search) -> None:
        """Give the segments their `hypotheses`."""
        vocabulary = self._vocabulary
        if vocabulary.source.has_unknown and any(UNK in segment.ids for segment in segments):
            warn("Some of the source is outside the vocabulary. The model reads all such text as one unknown token.")
        requests = [
            search.request(vocabulary.framed(segment.ids), len(segment.ids), vocabulary.length_ratio, segment.prefix)
            for segment in segments
        ]
        for segment, hypotheses in zip(segments, self._engine.generate(requests, search), strict=True):
            segment.hypotheses = hypotheses

    def _unmask(self, segments: list[Segment]) -> None:
        """Give the segments their `translations`. A span that the model dropped is put back by word alignment."""
        vocabulary = self._vocabulary
        unmaskers = []
        for segment in segments:
            prefix = vocabulary.target.decode(segment.prefix) if segment.prefix else ""
            texts = [one_line(vocabulary.target.decode(hypothesis.ids)) for hypothesis in segment.hypotheses]
            if not texts:
                segment.translations = [
                    segment.written if segment.written.startswith(prefix) else f"{prefix} {segment.written}"
                ]
            elif self._reads_columns:
                segment.translations = texts
            else:
                is_strict = self._keeps_markup and (self._stats.translates or bool(segment.masked))
                unmaskers += [Unmasker(segment, text, prefix, is_strict, truecasers(vocabulary)[1]) for text in texts]
        passages = [unmasker.passages() for unmasker in unmaskers if unmasker.needs_alignment]
        weights = word_weights(passages, vocabulary, self._engine, _RUNAWAY * vocabulary.length_ratio)
        for unmasker in unmaskers:
            unmasker.segment.translations.append(unmasker.finish(next(weights) if unmasker.needs_alignment else None))

    def _scored(self, text: str, segments: list[Segment], rank: int, search: Search) -> Translation:
        """Give a line the scores of what the model wrote for its segments."""
        chosen = [(segment.ids, segment.hypotheses[: rank + 1][-1]) for segment in segments if segment.hypotheses]
        log_prob = sum((hypothesis.log_prob for _, hypothesis in chosen), 0.0)
        tokens = sum(len(hypothesis.ids) + 1 for _, hypothesis in chosen)
        translation = Translation(
            text=text, score=search.score(log_prob, tokens or 1), log_prob=log_prob, tokens=tokens
        )
        if search.confidence:
            pairs = [(self._vocabulary.framed(ids), hypothesis.ids) for ids, hypothesis in chosen]
            passes = self._engine.score(pairs, dropout_seed=search.seed or 0)
            parts = [(target, log_probs) for (_, target), log_probs in zip(pairs, passes, strict=True)]
            translation.update(summarize(self._vocabulary.target, parts))
            translation["words"] = _finished_words(text, translation["words"])
        return translation

    def add_agreement(self, lines: list[str], results: Sequence[Sequence[tuple[str, Any]]], seed: int | None) -> None:
        """Move the `confidence` of each line's translations halfway to their mean chrF against sampled ones."""
        from lit_seq.decoding.mbr import pairwise_chrf  # sacreBLEU would slow the start of an export

        lines = list(map(one_line, lines))
        search = Search(**self._vocabulary.search_defaults or {}, sample=True, nbest=_SAMPLES, seed=seed or 0)
        tokenizer = self._vocabulary.target
        for line, segments, translations in zip(lines, self._translated_segments(lines, search), results, strict=True):
            samples = [_join(line, segments, rank)[1] for rank in range(_SAMPLES)]
            if samples[0]:
                for text, result in translations:
                    chrf = pairwise_chrf([tokenizer.normalize(tokenizer.join_subwords(text)), *samples])[0, 1:].mean()
                    result["confidence"] = (result["confidence"] + float(chrf) / 100) / 2

    def align(self, sources: Iterable[str], targets: Iterable[str]) -> list[list[Link]]:
        """Return the links between the words of given pairs: by sentences, if both sides have as many."""
        require(not self._reads_columns, "A model that reads several columns cannot align words.")
        sources, targets = as_lines(sources, "sources"), as_lines(targets, "targets")
        require(len(sources) == len(targets), f"There are {len(sources):,} sources but {len(targets):,} targets.")
        pairs = zip(map(one_line, sources), map(one_line, targets), strict=True)
        lines = [pair_sentences(source, target, self._vocabulary, self._splits) for source, target in pairs]
        return align_words(lines, self._vocabulary, self._engine)


def _join(line: str, segments: list[Segment], rank: int) -> Parallel:
    """Join the segments' translations of this rank, with the spaces that the line and the target's script call for."""
    text = ""
    ranges = []
    for segment, following in itertools.zip_longest(segments, segments[1:]):
        translation = segment.translations[: rank + 1][-1]  # it may have fewer
        ranges.append((segment.range, (len(text), len(text) + len(translation))))
        text += translation
        if following:
            text += separator(line, segment.range, following.range, translation)
    return line, text, ranges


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


def _compiled(patterns: Any) -> list[regex.Pattern[str]]:
    compiled = []
    for text in [patterns] if isinstance(patterns, str | regex.Pattern) else patterns or ():
        try:
            compiled.append(regex.compile(getattr(text, "pattern", text), getattr(text, "flags", 0)))
        except (regex.error, TypeError) as error:
            raise UserError(f"The pattern to protect, {text!r}, is no regular expression: {error}.") from None
    return compiled


def texts_of(translations: list[Translation]) -> list[str]:
    """Return just the texts. If there is confidence, they carry it, and a notebook shades their doubtful words."""
    if translations and "confidence" in translations[0]:
        return ShadedLines(map(Shaded.of, translations))
    return [translation["text"] for translation in translations]


class TextTranslator:
    """The pipeline behind the methods that users call, which take all options as keywords."""

    def __init__(self, engine: Engine, vocabulary: Vocabulary) -> None:
        self.engine = engine
        self.vocabulary = vocabulary

    def translate(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[str]:
        """See `Translator.translate`."""
        return texts_of(self.search(lines, beam, **options))

    def search(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[Translation]:
        """See `Translator.search`."""
        text = {
            field.name: options.pop(field.name) for field in dataclasses.fields(TextOptions) if field.name in options
        }
        search = Search(beam, **{**(self.vocabulary.search_defaults or {}), **options})
        return Pipeline(self.engine, self.vocabulary, TextOptions(**text)).translate(lines, search)

    def align(
        self, sources: Iterable[str], targets: Iterable[str], to: str | None = None, **direction: Any
    ) -> list[list[Link]]:
        """See `Translator.align`."""
        return Pipeline(self.engine, self.vocabulary, TextOptions(to=to, **direction)).align(sources, targets)
