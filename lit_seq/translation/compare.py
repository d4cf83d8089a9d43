"""Scoring several systems' outputs with significance tests, and the command `compare`."""

import itertools
import os
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from sacrebleu.significance import estimate_ci

from lit_seq.cli.arguments import named_groups
from lit_seq.cli.streams import choose_format, line_writer
from lit_seq.errors import printable, require
from lit_seq.part import Range, checked
from lit_seq.readers.lines import MAX_INPUT_LINE, read_lines
from lit_seq.readers.tables import warn_if_table
from lit_seq.scoring.corpus_metrics import (
    STRING_SCORES,
    Spread,
    line_statistics,
    make_metrics,
    score_of,
    spreads,
    string_score,
    string_statistics,
    without_blanks,
)
from lit_seq.tokenization.tokenizers import as_lines

Text = str | os.PathLike[str] | Sequence[str]

_SIGNIFICANT = 0.05
_TITLES = {"bleu": "BLEU", "chrf": "chrF", "exact": "Exact", "cer": "CER"}


class Estimate(NamedTuple):
    """A score, half the width of its 95% interval, and the p-value of its difference from the first system's."""

    score: float
    margin: float
    p_value: float | None


class Comparison(NamedTuple):
    """Each system's `bleu`, `chrf`, `exact` and `cer`, and each metric's signature, which says how it was computed."""

    systems: dict[str, dict[str, Estimate]]
    signatures: dict[str, str]


class _Metric(NamedTuple):
    """The sufficient statistics (N, C) of an output, the score of their sum, and sacreBLEU's signature."""

    statistics: Callable[[Sequence[str]], np.ndarray]
    score: Callable[[np.ndarray], float]
    signature: str


@checked
def compare(
    systems: Mapping[str, Text],
    references: Sequence[Text],
    *,
    bleu_tokenizer: str | None = None,
    lowercase: bool = False,
    samples: Annotated[int, Range(ge=1, le=100_000)] = 1000,
    encoding: str | None = None,
) -> Comparison:
    """Score each system, and test it against the first by the paired bootstrap (Koehn 2004), as sacreBLEU does.

    Args:
        systems: Each system's name, and its output as a file or a list of lines.
        references: One or more references, each a file or a list of lines. A blank line in one counts as absent.
        bleu_tokenizer: sacreBLEU's tokenizer, such as `13a`, `none` or `zh`. By default it suits the script.
        lowercase: Ignore case.
        samples: How many test sets the bootstrap resamples.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
    """
    require(isinstance(systems, Mapping), 'systems must give each output a name, as in {"baseline": lines}.')
    outputs, by_line = _read_aligned(systems, references, encoding)
    seed = os.environ.get("SACREBLEU_SEED", "12345").lower()
    comparison = Comparison({name: {} for name in systems}, {})
    for key, metric in _metrics(by_line, bleu_tokenizer, lowercase).items():
        statistics = np.stack([metric.statistics(output) for output in outputs])
        estimates = _paired_bootstrap(metric.score, statistics, samples, None if seed == "none" else int(seed))
        for name, estimate in zip(systems, estimates, strict=True):
            comparison.systems[name][key] = estimate
        comparison.signatures[key] = metric.signature.replace("|", f"|bs:{samples}|seed:{seed}|", 1)
    return comparison


def compare_groups(
    groups: Mapping[str, Sequence[Text]],
    references: Sequence[Text],
    *,
    bleu_tokenizer: str | None = None,
    lowercase: bool = False,
    encoding: str | None = None,
) -> tuple[dict[str, dict[str, Spread]], dict[str, str]]:
    """Return each group's scores, tested against the first group's by Welch's t-test, and their signatures.

    The arguments other than `groups` are those of `compare`.

    Args:
        groups: Each group's name, and the outputs of its runs, which differ only in their seed.
    """
    require(
        isinstance(groups, Mapping) and all(isinstance(texts, list | tuple) and texts for texts in groups.values()),
        'groups must give each name a list of outputs, as in {"baseline": ["1.txt", "2.txt"]}.',
    )
    members = {f"output {n} of {name}": text for name, texts in groups.items() for n, text in enumerate(texts, 1)}
    outputs, by_line = _read_aligned(members, references, encoding)
    metrics = _metrics(by_line, bleu_tokenizer, lowercase)
    results: dict[str, dict[str, Spread]] = {name: {} for name in groups}
    for key, metric in metrics.items():
        scores = (metric.score(metric.statistics(output).sum(0)) for output in outputs)
        by_group = [list(itertools.islice(scores, len(texts))) for texts in groups.values()]
        for name, spread in zip(groups, spreads(by_group), strict=True):
            results[name][key] = spread
    return results, {key: metric.signature for key, metric in metrics.items()}


def _metrics(references: list[Sequence[str]], bleu_tokenizer: str | None, lowercase: bool) -> dict[str, _Metric]:
    metrics = {}
    for key, metric in make_metrics(references, bleu_tokenizer, lowercase).items():
        statistics = partial(line_statistics, metric, references=references)
        metrics[key] = _Metric(statistics, partial(score_of, metric), str(metric.get_signature()))
    statistics = partial(string_statistics, references=references, lowercase=lowercase)
    signature = "|".join(metrics["bleu"].signature.split("|")[:2])  # the number of references, and the case
    return metrics | {key: _Metric(statistics, partial(string_score, key), signature) for key in STRING_SCORES}


def _paired_bootstrap(
    score: Callable[[np.ndarray], float], statistics: np.ndarray, samples: int, seed: int | None
) -> Iterator[Estimate]:
    """Yield each system's estimate from `statistics` (systems, N, C), on the same resamples as sacreBLEU draws."""
    random = np.random.default_rng(seed)
    systems, lines, _ = statistics.shape
    resampled = np.empty((systems, samples))
    for sample in range(samples):
        times_drawn = np.bincount(random.choice(lines, lines), minlength=lines).astype(float)
        resampled[:, sample] = [score(counts) for counts in times_drawn @ statistics]
    scores = [score(counts) for counts in statistics.sum(1)]
    for system, value in enumerate(scores):
        differences = abs(resampled[system] - resampled[0])
        by_chance = int((differences - differences.mean() > abs(value - scores[0])).sum())
        # On very few lines the bootstrap is overconfident, so p is at least the chance that one system wins them all.
        p_value = max((by_chance + 1) / (samples + 1), 2.0 ** (1 - lines))
        if value == scores[0]:  # sacreBLEU would report a difference of zero as significant
            p_value = 1.0
        yield Estimate(value, float(estimate_ci(resampled[system])[1]), p_value if system else None)


def _read_aligned(
    systems: Mapping[str, Text], references: Sequence[Text], encoding: str | None
) -> tuple[list[list[str]], list[Sequence[str]]]:
    """Return each system's lines, and each line's references. Lengths may differ only by trailing blank lines."""
    require(not isinstance(references, str | os.PathLike), "references must be a list of files, or of lists of lines.")
    require(len(systems) and len(references), "There must be at least one system and one reference.")
    names = [str(text) if isinstance(text, str | os.PathLike) else "the reference" for text in references]
    for name, text in zip(names, references, strict=True):
        require(
            not isinstance(text, str) or os.path.lexists(text),
            f"There is no file {name[:80]!r}. Each item of references is a whole reference: a file, or a list "
            "of lines. For one list of lines, pass [lines].",
        )
    texts = [_read(text, encoding) for text in (*references, *systems.values())]
    length = max((number for lines in texts for number, line in enumerate(lines, 1) if line.strip()), default=0)
    by_line = without_blanks(zip(*texts[: len(names)], strict=False))
    require(any(map(str.strip, texts[0])) or any(by_line), f"{names[0]} holds no text.")
    for name, lines in zip([*names, *systems], texts, strict=True):
        require(
            len(lines) >= length,
            f"{name} has {len(lines):,} lines, and another has {length:,}. Each needs one line for each sentence.",
        )
    return [lines[:length] for lines in texts[len(names) :]], by_line[:length]


def _read(text: Text, encoding: str | None) -> list[str]:
    if isinstance(text, str | os.PathLike):
        lines = list(read_lines(os.fspath(text), encoding, longest=MAX_INPUT_LINE))
        warn_if_table(lines, os.fspath(text))
    else:
        lines = as_lines(text)
    return [unicodedata.normalize("NFC", line) for line in lines]


def command(
    *files: str,
    reference: list[str],
    group: Sequence[list[str]] = (),
    output: str = "-",
    format: Literal["text", "jsonl"] | None = None,
    **options: Annotated[Any, compare],
) -> None:
    """Give BLEU, chrF, exact match and CER of outputs, and test each against the first.

    Args:
        files: The systems' outputs. The first is the baseline.
        reference: A file of reference translations.
        format: A table, or a JSON object for each system.
    """
    groups = named_groups(group, files)
    references = [Path(file) for file in reference]
    form = format or choose_format(output, "text", "jsonl")
    rows: dict[str, Any]
    with line_writer(output, form, *files, *itertools.chain(*groups.values()), *references) as write:
        if groups:
            options.pop("samples", None)
            rows, signatures = compare_groups(groups, references, **options)
        else:
            systems = {f"{file} ({n + 1})" if file in files[:n] else file: Path(file) for n, file in enumerate(files)}
            rows, signatures = compare(systems, references, **options)
        unit = "group" if groups else "system"
        if form == "jsonl":
            for name, row in rows.items():
                write([{unit: name} | {key: row[key]._asdict() | {"signature": signatures[key]} for key in row}])
            return
        write(_table(rows, unit, "bleu", "chrf", decimals=2))
        write(_table(rows, unit, "exact", "cer", decimals=4))
        margin = "standard deviation" if groups else "95% interval"
        write([f"± is the {margin}. * marks a difference from the first {unit} with p < {_SIGNIFICANT}."])
        write(f"{_TITLES[key]}  {signatures[key]}" for key in ("bleu", "chrf"))


def _table(rows: dict[str, Any], unit: str, left: str, right: str, decimals: int) -> list[str]:
    """Return the lines of a table of two metrics, followed by an empty line."""
    table = [(unit.title(), f"  {_TITLES[left]}", f"  {_TITLES[right]}")]
    for name, row in rows.items():
        table.append((printable(name).replace("\n", "\\n"), _cell(row[left], decimals), _cell(row[right], decimals)))
    width = max(len(name) for name, _, _ in table)
    return [*(f"{name:{width}}  {first:25}  {second}" for name, first, second in table), ""]


def _cell(result: Estimate | Spread, decimals: int) -> str:
    score, margin, p_value = result[-3:]
    cell = f"{score:6.{decimals}f}"
    if margin is not None:
        cell += f" ± {margin:.{decimals}f}"
    if p_value is not None:
        cell += f"  p {p_value:.3f}{'*' if p_value < _SIGNIFICANT else ''}"
    return cell
