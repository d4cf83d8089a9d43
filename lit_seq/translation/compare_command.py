"""The command `compare`."""

import argparse
import itertools
from pathlib import Path
from typing import Any

import lit_seq
from lit_seq.cli.arguments import Commands, add_command, add_encoding, add_groups, groups_of
from lit_seq.cli.streams import add_output, output_format, output_lines
from lit_seq.terminal import printable

_SIGNIFICANT = 0.05
_TITLES = {"bleu": "BLEU", "chrf": "chrF", "exact": "Exact", "cer": "CER"}


def add_commands(commands: Commands) -> None:
    """Add this command to the program."""
    purpose = "Give BLEU, chrF, exact match and CER of outputs, and test each against the first."
    command = add_command(commands, "compare", purpose, _compare)
    command.add_argument("systems", nargs="*", metavar="FILE", help="the outputs; the first is the baseline")
    add_groups(command, "FILE")
    command.add_argument("-r", "--reference", action="append", required=True, metavar="FILE", help="may be repeated")
    add_output(command)
    command.add_argument("--format", choices=["text", "jsonl"], help="a table, or an object a system")
    command.add_argument("--bleu-tokenizer", metavar="NAME", help="such as 13a, none or zh (default: by the script)")
    command.add_argument("--lowercase", action="store_true", help="ignore case")
    command.add_argument("--samples", type=int, default=1000, metavar="N", help="for the bootstrap (default: 1000)")
    add_encoding(command)


def _compare(options: argparse.Namespace) -> None:
    options.format = output_format(options, "text", "jsonl")
    if groups := groups_of(options, options.systems):
        _compare_groups(options, groups)
        return
    names = [name if name not in options.systems[:n] else f"{name} ({n + 1})" for n, name in enumerate(options.systems)]
    settings = {name: getattr(options, name) for name in ("bleu_tokenizer", "lowercase", "samples", "encoding")}
    with output_lines(options, options.format, *options.systems, *options.reference) as write:
        systems, signatures = lit_seq.compare(
            dict(zip(names, map(Path, options.systems), strict=True)), list(map(Path, options.reference)), **settings
        )
        legend = f"± is the 95% interval. * marks a difference from the first system with p < {_SIGNIFICANT}."
        write(_comparison(systems, signatures, options.format, "System", legend))


def _compare_groups(options: argparse.Namespace, groups: dict[str, list[str]]) -> None:
    settings = {name: getattr(options, name) for name in ("bleu_tokenizer", "lowercase", "encoding")}
    with output_lines(options, options.format, *itertools.chain(*groups.values()), *options.reference) as write:
        found, signatures = lit_seq.compare_groups(groups, list(map(Path, options.reference)), **settings)
        legend = f"± is the standard deviation. * marks a difference from the first group with p < {_SIGNIFICANT}."
        write(_comparison(found, signatures, options.format, "Group", legend))


def _comparison(rows: dict[str, Any], signatures: dict[str, str], form: str, unit: str, legend: str) -> list[Any]:
    if form == "jsonl":
        return [
            {unit.lower(): name} | {key: each._asdict() | {"signature": signatures[key]} for key, each in row.items()}
            for name, row in rows.items()
        ]
    names = [printable(name).replace("\n", "\\n") for name in rows]
    width = max(map(len, [*names, unit]))
    table = []
    for first, second in (("bleu", "chrf"), ("exact", "cer")):
        cells = [[f"  {_TITLES[first]}", f"  {_TITLES[second]}"]]
        decimals = 2 if first == "bleu" else 4
        cells += [[_cell(decimals, *row[key][-3:]) for key in (first, second)] for row in rows.values()]
        lines = [f"{name:{width}}  {one:25}  {other}" for name, (one, other) in zip([unit, *names], cells, strict=True)]
        table.append([*lines, ""])
    return [*table[0], *table[1], legend, f"BLEU  {signatures['bleu']}", f"chrF  {signatures['chrf']}"]


def _cell(decimals: int, score: float, spread: float | None, p: float | None) -> str:
    test = "" if p is None else f"  p {p:.3f}" + "*" * (p < _SIGNIFICANT)
    return f"{score:6.{decimals}f}{'' if spread is None else f' ± {spread:.{decimals}f}'}{test}"
