"""From lines of text to their translations: split, mask, encode, batch and decode, unmask, join.

A model, an ensemble, an export and the server all translate here. Nothing here imports torch.
"""

import bisect
import dataclasses
import itertools
import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

import regex

from lit_seq.decoding.options import Engine, Search
from lit_seq.errors import UserError, require, warn
from lit_seq.part import checked
from lit_seq.readers.corpus import CorpusSpec
from lit_seq.scoring.confidence import (
    MIN_CALIBRATION_LINES,
    Calibration,
    HighlightedLine,
    HighlightedLines,
    Word,
    calibration_features,
    expected_chrf,
    summarize,
)
from lit_seq.tokenization.source_features import source_lines
from lit_seq.tokenization.tokenizers import UNK, Direction, as_lines, is_blank, one_line
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.tokenization.word_boundaries import WORD
from lit_seq.translation.language_pairs import for_direction
from lit_seq.translation.text.corpus_stats import CaseSetting, SentenceSetting, stats_of, with_settings
from lit_seq.translation.text.glossary import Glossary, as_glossary, stored_glossary
from lit_seq.translation.text.masking import (
    LIST_MARKS,
    REMOVED,
    Accelerator,
    Candidate,
    Segment,
    encode,
    plain_spaces,
)
from lit_seq.translation.text.numbers import Localizer, localizer
from lit_seq.translation.text.quotes import find_quotes, matched
from lit_seq.translation.text.sentences import halve, separator, split_sentences
from lit_seq.translation.text.spans import Kind, Span, find_markup, find_protected, mask, with_texts
from lit_seq.translation.text.unmasking import Unmasker
from lit_seq.translation.text.word_alignment import Link, Parallel, align_words, pair_sentences, word_weights
from lit_seq.translation.translation_memory import Entries, Memory

_MAX_WORD_TOKENS = 200  # a word longer than this, and than any training source, is copied untranslated
_MAX_ROW_TOKENS = 4096
_MAX_SPANS = 200  # in a segment, since placing each takes a pass over the words
_LOOPING_LENGTH_FACTOR = 1.8  # times the expected length. A longer translation is stuck in a loop, and is not aligned
_SAMPLES = 10  # sampled translations for `confidence`
_TERMS = regex.compile(f"{Kind.TERM.value}+")
_DIGIT = regex.compile(r"\d")
_NOT_CALIBRATED = (
    f"This model is not calibrated, so it has no expected chrF. `fit` calibrates each direction that has "
    f"{MIN_CALIBRATION_LINES} validation lines or more. An ensemble, an average and a checkpoint from between two "
    "validations are not."
)
_CELL = regex.compile(r"\S(?:[^\t]*\S)?")  # the text between two tabs


@checked
@dataclass(frozen=True)
class TextOptions:
    """The text-processing options of `translate`. `Translator.search` describes them all.

    Attributes:
        sentences: `split` translates a line sentence by sentence, `keep` as a whole. `auto` follows the model.
        case: `truecase` normalises the source's case for the model, and restores it in the translation.
        protect: Preserve placeholders, tags, addresses, emoji, numbers and quotation marks in the translation.
        protect_pattern: A regular expression for further text to copy untranslated.
        glossary: A table of source terms and the target terms to use.
        memory: A translation memory, in any form that --data.train takes. An exact match replaces the model's output.
        expected_chrf: Add each line's predicted chrF, a quality estimate that is far cheaper than --confidence.
        alignment: With --format jsonl, add the word alignment.
    """

    sentences: SentenceSetting = "auto"
    case: CaseSetting = "auto"
    protect: bool = True
    protect_pattern: str | Sequence[str] = ()
    glossary: Mapping[str, str] | str | os.PathLike[str] | Glossary | None = None
    memory: CorpusSpec | Memory | None = None
    expected_chrf: bool = False
    alignment: bool = False
    to: str | None = None
    source_language: str | None = None
    source_prefix: str | None = None


class Translation(TypedDict):
    """One translation of a line.

    Attributes:
        text: The translation, on one line.
        score: The length-normalised score by which translations are ranked: by default, `log_prob / tokens`.
        log_prob: The translation's log-probability in nats, including the end-of-line token.
        tokens: The translation's length in tokens, including the end-of-line token.
        confidence: If requested, the model's confidence from 0 to 1. `variance` and `words` come with it.
        expected_chrf: A calibrated model's estimate of the line's chrF, if this or `confidence` is requested.
        origin: `memory`, if the whole translation comes from the translation memory.
        alignment: If requested, the word alignment as pairs of a source and a target word index, counted from 0.
        nbest: If requested, the n-best list, best first.
    """

    text: str
    score: float
    log_prob: float
    tokens: int
    confidence: NotRequired[float]
    variance: NotRequired[float]
    words: NotRequired[list[Word]]
    expected_chrf: NotRequired[float]
    origin: NotRequired[Literal["memory"]]
    alignment: NotRequired[list[tuple[int, int]]]
    nbest: NotRequired[list["Translation"]]


class _MemoryMatch(Segment):
    """A line or a sentence whose translation comes from the memory."""


class Pipeline:
    """Wraps an `engine`, which works on the token ids of `vocabulary`, in preprocessing and postprocessing."""

    def __init__(self, engine: Engine, vocabulary: Vocabulary, options: TextOptions = TextOptions()) -> None:
        require(isinstance(options.protect, bool), f"protect must be True or False, but is {options.protect!r}.")
        self._engine = engine
        self._options = options
        direction = Direction(options.to, options.source_language, options.source_prefix)
        self._vocabulary = with_settings(for_direction(vocabulary, direction), options.sentences, options.case)
        self._stats = stats_of(self._vocabulary)
        self._splits = not self._stats.several_sentences
        self._keeps_markup = options.protect and self._stats.keeps_markup
        self._edits_prose = self._keeps_markup and self._stats.translates
        self._patterns = _compiled(options.protect_pattern)
        self._glossary = as_glossary(options.glossary, None, self._stats.language, self._stats.target_language)
        self._reads_columns = bool(vocabulary.source.columns)
        if self._reads_columns:
            for name in ("glossary", "protect_pattern", "alignment"):
                require(
                    not getattr(options, name), f"A model that reads several columns takes no {name}. Leave it out."
                )
            require(
                options.sentences != "split", "A model that reads several columns cannot split them into sentences."
            )
            require(options.memory is None, "A model that reads several columns takes no memory. Leave it out.")
        memory = options.memory if isinstance(options.memory, Memory | None) else Memory(options.memory)
        self._memory = memory.entries(vocabulary, direction) if memory else Entries()
        self._calibration = (vocabulary.calibration or {}).get(self._vocabulary.direction_key)
        require(self._calibration or not options.expected_chrf, _NOT_CALIBRATED)

    def translate(self, lines: Iterable[str], search: Search) -> list[Translation]:
        """Return one translation for each line, in order. A blank line stays blank."""
        lines = source_lines(lines, self._vocabulary.source)
        segments, joined = self._translate_lines(lines, search)
        nbest = [
            [self._scored(text, parts, rank, search) for rank, (_, text, _) in enumerate(texts)]
            for texts, parts in zip(joined, segments, strict=True)
        ]
        if self._options.alignment:
            aligned = align_words(list(itertools.chain(*joined)), self._vocabulary, self._engine)
            for translation, links in zip(itertools.chain(*nbest), aligned, strict=True):
                translation["alignment"] = links
        if search.confidence and self._engine.can_sample:
            results = [[(translation["text"], translation) for translation in ranked] for ranked in nbest]
            self.add_agreement(lines, results, search.seed)
        if self._calibration and (search.confidence or self._options.expected_chrf):
            self._add_expected_chrf(lines, segments, nbest, search, self._calibration)
        if search.nbest:
            for best, *others in nbest:
                rest = others if search.mbr else sorted(others, key=lambda other: -other["score"])
                best["nbest"] = [best.copy(), *rest]
        return [best for best, *_ in nbest]

    def _add_expected_chrf(
        self,
        lines: list[str],
        segments: list[list[Segment]],
        nbest: list[list[Translation]],
        search: Search,
        calibration: Calibration,
    ) -> None:
        """Set `expected_chrf` to the mean of two estimates: from this search, and from one with validation's beam size.

        A wider beam raises probabilities more than chrF, so the first estimate is too high, and the second too low.
        """
        as_validated = segments
        if search.beam != calibration["beam"]:
            defaults = self._vocabulary.search_defaults
            usual = Search.with_defaults(defaults, calibration["beam"], engine=search.engine, mbr=0)
            as_validated = self._translate_lines(lines, usual)[0]
        for translations, own, other in zip(nbest, segments, as_validated, strict=True):
            for rank, translation in enumerate(translations):
                estimates = _expected_chrf(calibration, own, rank), _expected_chrf(calibration, other, 0)
                translation["expected_chrf"] = round(sum(estimates) / 2, 1)

    def _translate_lines(self, lines: list[str], search: Search) -> tuple[list[list[Segment]], list[list[Parallel]]]:
        """Return each line's translated segments, and its joined translation for each rank of the n-best list."""
        lines = [one_line(line.rstrip("\r\n")) for line in lines]
        remembered = list(map(self._memory.find, lines))
        accelerators = [Accelerator()] * len(lines)
        if not self._reads_columns:
            lines = list(map(plain_spaces, lines))
            if self._edits_prose:
                accelerators = [Accelerator.of("" if remembered[n] else line) for n, line in enumerate(lines)]
        lines = list(map(Accelerator.take_out, accelerators, lines))

        prefixes = as_lines([search.prefix] * len(lines) if isinstance(search.prefix, str) else search.prefix, "prefix")
        require(len(prefixes) == len(lines), f"There are {len(lines):,} lines but {len(prefixes):,} prefixes.")
        encoded = self._vocabulary.target.encode([one_line(prefix).strip() for prefix in prefixes])
        by_line: list[list[Segment]] = [[] for _ in lines]

        def prepared() -> Iterator[Segment]:
            """Yield the segments of the longest lines first. The engine can start on them before all are ready."""
            for number in sorted(range(len(lines)), key=lambda number: -len(lines[number])):
                by_line[number] = self._segments(lines[number], encoded[number], remembered[number])
                yield from (segment for segment in by_line[number] if segment.ids)

        self._translate_segments(prepared(), search)
        joined = [
            [self._join(line, segments, rank, accelerator) for rank in range(search.nbest or 1)]
            for line, segments, accelerator in zip(lines, by_line, accelerators, strict=True)
        ]
        return by_line, joined

    def _segments(self, line: str, prefix: list[int], remembered: str | None) -> list[Segment]:
        """Return a line's segments, of which the first must start its translation with `prefix`."""
        if remembered:
            edges = len(line) - len(line.lstrip()), len(line.rstrip())
            return [_MemoryMatch(edges, line.strip(), translations=[Candidate(remembered)])]
        segments = self._row(line) if self._reads_columns else self.split(line)
        if segments and isinstance(segments[0], _MemoryMatch):
            return segments
        if segments and segments[0].ids:
            segments[0].prefix = prefix
        elif segments and not segments[0].written.startswith(start := self._vocabulary.target.decode(prefix)):
            segments[0].translations = [Candidate(f"{start} {segments[0].translation(0).text}")]
        return segments

    def split(self, line: str) -> list[Segment]:
        """Split a line into masked, encoded segments within the training length, leaving out indent and list marks."""
        if is_blank(line):
            return []
        spans = self._protected(line)
        masked = mask(line, spans)
        start = self._start(line, spans)
        sentences = [(start, len(line.rstrip()))]
        if self._has_words(masked[start:]):
            sentences = split_sentences(" " * start + line[start:], spans, self._stats.language, self._splits)
        quotes = []
        if self._edits_prose:
            sentences = [cell.span() for sentence in sentences for cell in _CELL.finditer(masked, *sentence)]
            is_same = self._stats.language == self._stats.target_language
            quotes = find_quotes(masked, None if is_same else self._stats.target_language)
        if self._options.protect and self._stats.keeps_numbers and _DIGIT.search(masked):
            spans += [number for sentence in sentences for number in self._localizer.find(masked, *sentence)]
            masked = mask(line, spans)
        spans = sorted(spans + quotes)
        segments = [segment for sentence in sentences for segment in self._encoded(line, masked, spans, *sentence)]
        for segment in segments:
            segment.counts_quotes = bool(quotes)
        return segments

    @property
    def _localizer(self) -> Localizer:
        return localizer(self._stats.language, self._stats.target_language)

    def _protected(self, line: str) -> list[Span]:
        """Return the protected spans in order: markup, `protect_pattern` matches, and glossary and dictionary terms."""
        spans = find_protected(line, self._keeps_markup, self._patterns)
        spans = [span for span in spans if not self._localizer.source.is_percentage(span.text)]
        if terms := self._glossary.find(line, spans):
            covered = mask(line, terms)
            spans = sorted(terms + [span for span in spans if covered[span.start] == line[span.start]])
        if self._options.protect and self._vocabulary.terms:
            masked = mask(line, spans)
            terms = stored_glossary(self._vocabulary).find(line, spans)
            unmasked = [term for term in terms if masked.startswith(line[term.start : term.end], term.start)]
            spans = sorted(spans + unmasked)
        return spans

    def _start(self, line: str, spans: list[Span]) -> int:
        """Return the offset after a line's indent and list marks. The `3.` of `3. Mai` is not a list mark."""
        indent = len(line) - len(line.lstrip())
        start = LIST_MARKS.match(line).end() if self._edits_prose else indent
        if start in (indent, len(line)) or (spans and spans[0].start < start):
            return indent
        months = self._localizer.source.months.values()
        is_date = line[:start].rstrip().endswith(".") and any(month.match(line, start) for month in months)
        return indent if is_date else start

    def _encoded(self, line: str, masked: str, spans: list[Span], start: int, end: int) -> Iterator[Segment]:
        """Yield a sentence as one segment or, if it is too long, as those of its halves."""
        if remembered := self._memory.find(line[start:end]):
            yield _MemoryMatch((start, end), line[start:end], translations=[Candidate(remembered)])
            return
        longest = self._vocabulary.longest
        within = spans[bisect.bisect_left(spans, (start,)) : bisect.bisect_left(spans, (end,))]
        within = [span._replace(start=span.start - start, end=span.end - start) for span in within]
        if self._has_words(masked[start:end]):
            segment = encode(Segment((start, end), line[start:end], within), self._vocabulary)
            added_stops = int(len(segment.source) > segment.length)
            is_long = len(segment.ids) - added_stops > longest or len(within) > _MAX_SPANS
            if is_long and (halves := halve(masked, start, end)):
                warn(f"Sentences longer than any in training ({longest} tokens) are split, and translated in parts.")
                for half in halves:
                    yield from self._encoded(line, masked, spans, *half)
                return
            if 0 < len(segment.ids) <= max(longest + 1, _MAX_WORD_TOKENS):
                yield segment
                return
            if segment.ids:
                warn(f"Words of over {max(longest, _MAX_WORD_TOKENS)} tokens are left as they are.")
        text = with_texts(line[start:end], [span for span in within if span.kind in (Kind.TERM, Kind.PLACEHOLDER)])
        yield Segment((start, end), line[start:end], translations=[Candidate(text)])

    def _has_words(self, masked: str) -> bool:
        """Whether the sentence needs the model. A single glossary term does not, but two may need reordering."""
        if len(_TERMS.findall(masked)) > 1:
            return True
        return any(map(str.isalpha, masked)) if self._stats.needs_letters else not is_blank(masked)

    def _row(self, line: str) -> list[Segment]:
        """Return a multi-column source as one segment. It is not split or masked, and its output not postprocessed."""
        (ids,) = self._vocabulary.source.encode([line])
        limit = max(_MAX_ROW_TOKENS, self._vocabulary.longest)
        require(len(ids) <= limit, f"The row that starts {line[:40]!r} has over {limit:,} tokens. Shorten it.")
        return [Segment((0, len(line)), "", source=line, ids=ids, translations=[Candidate("")])] if line else []

    def _translate_segments(self, segments: Iterable[Segment], search: Search) -> None:
        """Fill in `translations`. If the model loses or changes a span, mask that span and translate again."""
        vocabulary = self._vocabulary
        decoded = list(self._decode(segments, search))
        if self._reads_columns:
            for segment, candidates in decoded:
                segment.translations = candidates
            return

        unmaskers = []
        for segment, candidates in decoded:
            is_strict = self._keeps_markup and (self._stats.translates or bool(segment.masked))
            unmaskers.append([Unmasker(segment, candidate.text, vocabulary, is_strict) for candidate in candidates])
        retries = {
            number: self._masked_further(decoded[number][0], failed)
            for number, ranked in enumerate(unmaskers)
            if (failed := next((unmasker.failed for unmasker in ranked if unmasker.failed), None))
        }
        if retries:
            self._translate_segments(retries.values(), search)

        all_unmaskers = itertools.chain(*unmaskers)
        unplaced = [unmasker for unmasker in all_unmaskers if unmasker.needs_alignment and not unmasker.failed]
        passages = [unmasker.passages() for unmasker in unplaced]
        aligned = word_weights(passages, vocabulary, self._engine, _LOOPING_LENGTH_FACTOR * vocabulary.length_ratio)
        weights = dict(zip(unplaced, aligned, strict=True))
        for number, (segment, candidates) in enumerate(decoded):
            for rank, (unmasker, candidate) in enumerate(zip(unmaskers[number], candidates, strict=True)):
                if unmasker.failed:
                    segment.translations.append(retries[number].translation(rank))
                else:
                    segment.translations.append(candidate._replace(text=unmasker.finish(weights.get(unmasker))))

    def _decode(self, segments: Iterable[Segment], search: Search) -> Iterator[tuple[Segment, list[Candidate]]]:
        """Yield each segment with the model's raw translations of it, best first."""
        vocabulary = self._vocabulary
        segments, requested = itertools.tee(segments)
        requests = (
            search.request(
                vocabulary.with_template(segment.ids), len(segment.ids), vocabulary.length_ratio, segment.prefix
            )
            for segment in requested
        )
        for hypotheses, segment in zip(self._engine.generate(requests, search), segments, strict=True):
            if vocabulary.source.has_unknown and UNK in segment.ids:
                warn("Some of the source is outside the vocabulary. The model reads it as one unknown token.")
            texts = [one_line(vocabulary.target.decode(hypothesis.ids)) for hypothesis in hypotheses]
            pairs = zip(texts, hypotheses, strict=True)
            yield segment, [Candidate(text, segment.ids, hypothesis) for text, hypothesis in pairs]

    def _masked_further(self, segment: Segment, failed: list[Span]) -> Segment:
        """Re-encode a segment with its `failed` spans masked. After a second failure, all spans count as `REMOVED`."""
        failures = Counter(dict.fromkeys(segment.spans, REMOVED)) if segment.failures else Counter(failed)
        return encode(dataclasses.replace(segment, failures=failures, translations=[]), self._vocabulary)

    def _join(self, line: str, segments: list[Segment], rank: int, accelerator: Accelerator) -> Parallel:
        """Join the segments' translations of this n-best rank, with the line's indent and the target's spacing."""
        if not segments:
            return line, "", []
        translations = [segment.translation(rank).text for segment in segments]
        is_copy = translations == [segment.written for segment in segments]
        if segments[0].counts_quotes and not is_copy and not _uses_memory(segments):
            translations = matched(translations, self._stats.target_language)
        text = line[: segments[0].range[0]]
        ranges = []
        for segment, translation, following in itertools.zip_longest(segments, translations, segments[1:]):
            start, end = segment.range
            if accelerator.mark and start <= accelerator.place < end:
                translation = accelerator.put_back(translation, segment)
            ranges.append((segment.range, (len(text), len(text) + len(translation))))
            text += translation
            gap = line[end : following.range[0] if following else None]
            keeps_gap = not following or "\t" in gap or is_copy
            text += gap if keeps_gap else separator(line, segment.range, following.range, translation)
        return line, text, ranges

    def _scored(self, text: str, segments: list[Segment], rank: int, search: Search) -> Translation:
        """Return a line's `Translation`, with the log-probabilities and token counts of its segments summed."""
        candidates = [segment.translation(rank) for segment in segments]
        chosen = [(ids, hypothesis) for _, ids, hypothesis in candidates if hypothesis]
        log_prob = sum((hypothesis.log_prob for _, hypothesis in chosen), 0.0)
        tokens = sum(len(hypothesis.ids) + 1 for _, hypothesis in chosen)
        score = search.score(log_prob, tokens or 1)
        translation = Translation(text=text, score=score, log_prob=log_prob, tokens=tokens)
        if _uses_memory(segments) and not chosen:
            translation["origin"] = "memory"
        if search.confidence:
            pairs = [(self._vocabulary.with_template(ids), hypothesis.ids) for ids, hypothesis in chosen]
            passes = self._engine.score(pairs, dropout_seed=search.seed or 0)
            parts = [(target, log_probs) for (_, target), log_probs in zip(pairs, passes, strict=True)]
            translation.update(summarize(self._vocabulary.target, parts))
            translation["words"] = _finished_words(text, translation["words"])
        return translation

    def add_agreement(self, lines: list[str], results: Sequence[Sequence[tuple[str, Any]]], seed: int | None) -> None:
        """Replace each translation's `confidence` by the average of itself and its mean chrF against samples."""
        from lit_seq.decoding.mbr import pairwise_chrf  # sacreBLEU would slow the start of an export

        search = Search.with_defaults(self._vocabulary.search_defaults, sample=True, nbest=_SAMPLES, seed=seed or 0)
        tokenizer = self._vocabulary.target
        for joined, translations in zip(self._translate_lines(lines, search)[1], results, strict=True):
            samples = [text for _, text, _ in joined]
            if samples[0] and "origin" not in translations[0][1]:
                for text, result in translations:
                    chrf = pairwise_chrf([tokenizer.normalize(tokenizer.join_subwords(text)), *samples])[0, 1:].mean()
                    result["confidence"] = (result["confidence"] + float(chrf) / 100) / 2

    def align(self, sources: Iterable[str], targets: Iterable[str]) -> list[list[Link]]:
        """Return the word alignment of each pair, sentence by sentence if both sides have equally many sentences."""
        require(not self._reads_columns, "A model that reads several columns cannot align words.")
        sources, targets = as_lines(sources, "sources"), as_lines(targets, "targets")
        require(len(sources) == len(targets), f"There are {len(sources):,} sources but {len(targets):,} targets.")
        pairs = zip(map(one_line, sources), map(one_line, targets), strict=True)
        lines = [pair_sentences(source, target, self._vocabulary, self._splits) for source, target in pairs]
        return align_words(lines, self._vocabulary, self._engine)


def _uses_memory(segments: list[Segment]) -> bool:
    return any(isinstance(segment, _MemoryMatch) for segment in segments)


def _expected_chrf(calibration: Calibration, segments: list[Segment], rank: int) -> float:
    """Return the expected chrF of the segments that the model translated, or 100 if there are none."""
    sources, texts, hypotheses = [], [], []
    for segment in segments:
        text, _, hypothesis = segment.translation(rank)
        if hypothesis:
            sources.append(segment.written or segment.source)
            texts.append(text)
            hypotheses.append(hypothesis)
    if not hypotheses:
        return 100.0
    log_prob = sum(hypothesis.log_prob for hypothesis in hypotheses)
    tokens = sum(len(hypothesis.ids) + 1 for hypothesis in hypotheses)
    return expected_chrf(calibration, calibration_features(" ".join(sources), " ".join(texts), log_prob, tokens))


def _finished_words(text: str, written: list[Word]) -> list[Word]:
    """Give each word of `text` the confidence of its match in the model's raw output. Restored spans get 1."""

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
    """Return just the texts. With confidence each is a `HighlightedLine`, whose doubtful words a notebook marks."""
    if translations and "confidence" in translations[0]:
        return HighlightedLines(map(HighlightedLine.of, translations))
    return [translation["text"] for translation in translations]


class TextTranslator:
    """`translate`, `search` and `align` over any engine. Each call builds a `Pipeline` from its keyword options."""

    def __init__(self, engine: Engine, vocabulary: Vocabulary) -> None:
        self.engine = engine
        self.vocabulary = vocabulary

    def translate(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[str]:
        """See `Translator.translate`."""
        return texts_of(self.search(lines, beam, **options))

    def search(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[Translation]:
        """See `Translator.search`."""
        names = [field.name for field in dataclasses.fields(TextOptions)]
        text = {name: options.pop(name) for name in names if name in options}
        if not self.engine.can_sample:
            options.setdefault("mbr", 0)
        search = Search.with_defaults(self.vocabulary.search_defaults, beam, **options)
        return Pipeline(self.engine, self.vocabulary, TextOptions(**text)).translate(lines, search)

    def align(
        self, sources: Iterable[str], targets: Iterable[str], to: str | None = None, **direction: Any
    ) -> list[list[Link]]:
        """See `Translator.align`."""
        return Pipeline(self.engine, self.vocabulary, TextOptions(to=to, **direction)).align(sources, targets)
