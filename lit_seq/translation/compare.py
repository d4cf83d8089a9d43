"""The scores of several systems' outputs, and whether they differ by more than chance."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sacrebleu.significance import estimate_ci

from lit_seq.errors import require, require_at_most, require_positive
from lit_seq.readers.lines import MAX_INPUT_LINE, read_lines
from lit_seq.readers.stray_tables import warn_if_table
from lit_seq.scoring.bleu import line_statistics, make_metrics, score_of, without_blanks
from lit_seq.scoring.groups import Spread, spreads
from lit_seq.scoring.strings import STRING_SCORES, string_score, string_statistics
from lit_seq.tokenization.segments import as_lines

Text = str | os.PathLike[str] | Sequence[str]

MAX_SAMPLES = 100_000


class Estimate(NamedTuple):
    """A score, half the width of its 95% interval, and the p-value of its difference from the first system's."""

    score: float
    margin: float
    p_value: float | None


class Comparison(NamedTuple):
    """Each system's `bleu`, `chrf`, `exact` and `cer`, and for each a signature that says how it is computed."""

    systems: dict[str, dict[str, Estimate]]
    signatures: dict[str, str]


def compare(
    systems: Mapping[str, Text],
    references: Sequence[Text],
    *,
    bleu_tokenizer: str | None = None,
    lowercase: bool = False,
    samples: int = 1000,
    encoding: str | None = None,
) -> Comparison:
    """Score each system, and test it against the first by the paired bootstrap (Koehn 2004), as sacreBLEU does.

    Args:
        systems: Each system's name, and its output as a file or a list of lines.
        references: One or more references, each a file or a list of lines. A blank line in one counts as absent.
        bleu_tokenizer: sacreBLEU's tokenizer, such as `13a`, `none` or `zh`. By default it suits the script.
        lowercase: Ignore case.
        samples: The resampled test sets.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
    """
    require(isinstance(systems, Mapping), 'systems must give each output a name, as in {"baseline": lines}.')
    require_positive(samples=samples)
    require_at_most(MAX_SAMPLES, samples=samples)
    outputs, by_line = _read_aligned(systems, references, encoding)
    chosen = os.environ.get("SACREBLEU_SEED", "12345")
    seed = None if chosen.lower() == "none" else int(chosen)

    comparison = Comparison({name: {} for name in systems}, {})
    for key, metric in _metrics(by_line, bleu_tokenizer, lowercase).items():
        statistics = np.stack([metric.statistics(output) for output in outputs])
        for name, estimate in zip(systems, _paired_bootstrap(metric.score, statistics, samples, seed), strict=True):
            comparison.systems[name][key] = estimate
        counted, settings = metric.signature.split("|", 1)
        comparison.signatures[key] = f"{counted}|bs:{samples}|seed:{str(seed).lower()}|{settings}"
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

    Args:
        groups: Each group's name, and the outputs of runs that differ in their seed. The others are as in `compare`.
    """
    is_lists = isinstance(groups, Mapping) and all(isinstance(each, list | tuple) and each for each in groups.values())
    require(is_lists, 'groups must give each name a list of outputs, as in {"baseline": ["1.txt", "2.txt"]}.')
    members = {f"output {n} of {name}": text for name, texts in groups.items() for n, text in enumerate(texts, 1)}
    outputs, by_line = _read_aligned(members, references, encoding)
    found, signatures = {name: dict[str, Spread]() for name in groups}, {}
    for key, metric in _metrics(by_line, bleu_tokenizer, lowercase).items():
        scores = (metric.score(metric.statistics(output).sum(0)) for output in outputs)
        for name, spread in zip(
            groups, spreads([[next(scores) for _ in each] for each in groups.values()]), strict=True
        ):
            found[name][key] = spread
        signatures[key] = metric.signature
    return found, signatures


class _Metric(NamedTuple):
    """What gives an output's counts (N, C), what makes a score of their sum, and how that is done."""

    statistics: Callable[[Sequence[str]], np.ndarray]
    score: Callable[[np.ndarray], float]
    signature: str


def _metrics(references: list[Sequence[str]], bleu_tokenizer: str | None, lowercase: bool) -> dict[str, _Metric]:
    metrics = {
        key: _Metric(
            partial(line_statistics, each, references=references), partial(score_of, each), str(each.get_signature())
        )
        for key, each in make_metrics(references, bleu_tokenizer, lowercase).items()
    }
    of_strings = partial(string_statistics, references=references, lowercase=lowercase)
    signature = "|".join(metrics["bleu"].signature.split("|")[:2])  # the number of references, and the case
    return metrics | {key: _Metric(of_strings, partial(string_score, key), signature) for key in STRING_SCORES}


def _paired_bootstrap(
    score: Callable[[np.ndarray], float], statistics: np.ndarray, samples: int, seed: int | None
) -> Iterator[Estimate]:
    """Yield each system's estimate from `statistics` (systems, N, C), with sacreBLEU's draws, one set at a time."""
    random, lines = np.random.default_rng(seed), statistics.shape[1]
    resampled = np.empty((len(statistics), samples))
    for sample in range(samples):
        times_drawn = np.bincount(random.choice(lines, lines), minlength=lines).astype(float)
        resampled[:, sample] = [score(counts) for counts in times_drawn @ statistics]
    scores = [score(counts) for counts in statistics.sum(1)]

    def p_value(system: int) -> float:
        if scores[system] == scores[0]:  # sacreBLEU would call no difference a significant one
            return 1.0
        differences = abs(resampled[system] - resampled[0])
        by_chance = int((differences - differences.mean() > abs(scores[system] - scores[0])).sum())
        # A few lines hardly vary when resampled. Chance alone lets one system win them all this often.
        return max((by_chance + 1) / (samples + 1), 2.0 ** (1 - lines))

    for system, value in enumerate(scores):
        yield Estimate(value, float(estimate_ci(resampled[system])[1]), p_value(system) if system else None)


def _read_aligned(
    systems: Mapping[str, Text], references: Sequence[Text], encoding: str | None
) -> tuple[list[list[str]], list[Sequence[str]]]:
    """Return each system's lines, and each line's references. One text may outlast another only by blank lines."""
    require(not isinstance(references, str | os.PathLike), "references must be a list of files, or of lists of lines.")
    require(len(systems) and len(references), "There must be at least one system and one reference.")
    for each in references:
        if isinstance(each, str):
            require(
                os.path.lexists(each),
                f"There is no file {each[:80]!r}. Each item of references is a whole reference: a file, or a list "
                "of lines. For one list of lines, pass [lines].",
            )
    names = [str(each) if isinstance(each, str | os.PathLike) else "the reference" for each in references]
    texts = [_read(each, encoding) for each in (*references, *systems.values())]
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
