"""The commands `translate` and `align`."""

import argparse
import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import lit_seq
from lit_seq.cli.arguments import (
    DIRECTION,
    Commands,
    add_direction,
    add_model_command,
    given,
    load_model,
)
from lit_seq.cli.streams import add_input, add_output, input_blocks, output_format, output_lines
from lit_seq.cli.tables import in_blocks, input_table, table_lines
from lit_seq.errors import require
from lit_seq.readers.lines import MAX_INPUT_LINE, read_lines
from lit_seq.scoring.shading import Shaded
from lit_seq.tables import beside
from lit_seq.terminal import Styled

_Search = Callable[[list[Any]], list[Any]]
_SEARCH: dict[str, tuple[type, str]] = {  # the arguments of `lit_seq.Search`, which holds their defaults
    "beam": (int, "the search's width; 1 is greedy (default: 5)"),
    "nbest": (int, "give the N best translations of each line, best first"),
    "batch_size": (int, "the most lines decoded at once"),
    "confidence": (bool, "add the confidence in each line and each word; a terminal highlights doubtful words"),
    "length_penalty": (float, "rank by log-probability over length to this power (default: 1)"),
    "length_offset": (float, "add this to that length; 5 gives the penalty of Wu et al. (2016)"),
    "min_length": (int, "the fewest tokens in a translation"),
    "max_length": (int, "the most tokens in a translation"),
    "min_ratio": (float, "the fewest for each token of its source"),
    "max_ratio": (float, "the most for each token of its source"),
    "no_repeat": (int, "let no run of N tokens occur twice"),
    "prefix": (str, "start every translation with this text"),
    "sample": (bool, "draw translations at random"),
    "mbr": (int, "draw N translations, and choose by minimum Bayes risk with chrF"),
    "temperature": (float, "when drawing, below 1 is more predictable (default: 1)"),
    "top_k": (int, "draw among the N likeliest tokens"),
    "top_p": (float, "draw among the likeliest that sum to X"),
    "seed": (int, "make the draws repeatable"),
}


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    purpose = "Translate: one output line per input line, in order."
    command = add_model_command(commands, "translate", purpose, _translate)
    command.add_argument("partners", nargs="*", metavar="MODEL", help="more models, for an ensemble")
    add_input(command)
    add_output(command)
    add_direction(command)
    command.add_argument(
        "--format",
        choices=["text", "jsonl", "tsv", "csv"],
        help="jsonl adds the scores; tsv and csv write a table back, with a column `output`",
    )
    command.add_argument(
        "--column", action="append", metavar="NAME", help="read a table's column; by default a model's own several"
    )
    for name, (kind, meaning) in _SEARCH.items():
        value = {"type": kind, "metavar": {int: "N", float: "X"}.get(kind, "TEXT")}
        flag = f"--{name.replace('_', '-')}"
        command.add_argument(flag, default=None, help=meaning, **{"action": "store_true"} if kind is bool else value)
    command.add_argument("--prefixes", metavar="FILE", help="the text with which each line's translation starts")
    _add_text_flags(command)

    purpose = "Align the words of given pairs, in Pharaoh format: 0-0 1-2."
    command = add_model_command(commands, "align", purpose, _align)
    add_input(command)
    command.add_argument("--target", required=True, metavar="FILE", help="the translation of each input line")
    add_output(command)
    add_direction(command)


def _add_text_flags(command: argparse.ArgumentParser) -> None:
    text = command.add_argument_group("real text")
    text.add_argument(
        "--sentences",
        choices=["auto", "split", "keep"],
        help="translate a line's sentences one by one; auto does, unless the model was trained on several",
    )
    text.add_argument(
        "--protect",
        choices=["true", "false"],
        default="true",
        type=str.lower,
        help="carry over placeholders, tags, URLs, e-mail addresses, emoji and numbers (default: true)",
    )
    text.add_argument("--protect-pattern", action="append", metavar="REGEX", help="more to carry over; may be repeated")
    text.add_argument("--glossary", metavar="FILE", help="a table of source terms and the target terms to use")
    text.add_argument("--alignment", action="store_true", help="with --format jsonl, add which words belong together")


def _text_settings(options: argparse.Namespace) -> dict[str, Any]:
    from lit_seq.translation.text.glossary import Glossary, read_terms  # `--help` need not wait for it

    glossary = None if options.glossary is None else Glossary(read_terms(options.glossary, options.encoding))
    return given(options, "sentences", "protect_pattern", "alignment", *DIRECTION) | {
        "protect": options.protect == "true",
        "glossary": glossary,
    }


def _translate(options: argparse.Namespace) -> None:
    require(not (options.prefix and options.prefixes), "Give --prefix or --prefixes, not both.")
    blocks = input_blocks(options)
    form = output_format(options, "text", "jsonl", "tsv", "csv")
    require(form == "jsonl" or not options.alignment, "--alignment needs --format jsonl.")
    settings = given(options, *_SEARCH) | _text_settings(options)
    models = [load_model(options, "translate", path) for path in (options.model, *options.partners)]
    model = lit_seq.Ensemble(models) if options.partners else models[0]
    vocabulary = models[0].named_vocabulary
    own = vocabulary.source.columns
    columns = options.column or own
    highlights = options.output in (None, "-") and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    inputs = [options.prefixes, options.glossary, *options.partners]
    languages = [*(vocabulary.languages or ()), options.to]
    results: Iterator[list[Any]]
    with (
        output_lines(options, form, *inputs, languages=languages) as write,
        _searching(model, settings, options) as search,
    ):
        if columns:
            needed = ", ".join(own) or "one column"
            require(len(columns) == (len(own) or 1), f"This model reads {needed}. Give --column once for each.")
            results = _translate_table(search, columns, options, form, highlights)
        else:
            require(form in ("text", "jsonl"), f"Output as {form} needs --column NAME. For lines, write a .txt file.")
            results = (_written(found, form, highlights) for found in map(search, blocks))
        for lines in results:
            write(lines)


@contextlib.contextmanager
def _searching(model: Any, settings: dict[str, Any], options: argparse.Namespace) -> Iterator[_Search]:
    """Yield what translates the input's next lines, each with its line of `--prefixes`."""
    prefixes = options.prefixes and read_lines(options.prefixes, options.encoding, longest=MAX_INPUT_LINE)

    def search(lines: list[Any]) -> list[Any]:
        if prefixes:
            settings["prefix"] = list(itertools.islice(prefixes, len(lines)))
            require(len(settings["prefix"]) == len(lines), f"{options.prefixes} has fewer lines than the input.")
        return model.search(lines, **settings)

    search([])  # which checks the options before any input is awaited
    yield search
    require(not any(map(str.strip, prefixes or ())), f"{options.prefixes} has more lines than the input.")


def _translate_table(
    search: _Search, columns: list[str], options: argparse.Namespace, form: str, highlights: bool
) -> Iterator[list[Any]]:
    with input_table(options, columns, bare=not options.column) as table:
        blocks = (
            (rows, search([cells if len(cells) > 1 else cells[0] for cells in map(table.texts, rows)]))
            for rows in in_blocks(table.rows)
        )
        if form in ("text", "jsonl"):
            yield from (_written(found, form, highlights) for _, found in blocks)
            return
        added = {"output": "text"}
        added |= {"score": "score"} if options.nbest else {}
        added |= {"confidence": "confidence"} if options.confidence else {}
        records = (
            [
                beside(row, {name: each[key] for name, key in added.items()})
                for row, best in zip(rows, found, strict=True)
                for each in best.get("nbest", [best])
            ]
            for rows, found in blocks
        )
        yield from table_lines(records, added, form, table.header)


def _written(found: list[Any], form: str, highlights: bool) -> list[Any]:
    if form == "jsonl":
        return found
    return [_as_text(each, highlights) for best in found for each in best.get("nbest", [best])]


def _align(options: argparse.Namespace) -> None:
    blocks, targets = input_blocks(options), read_lines(options.target, options.encoding, longest=MAX_INPUT_LINE)
    with output_lines(options, "text", options.target) as write:
        model = load_model(options, "align")
        for lines in itertools.chain([[]], blocks):
            translations = list(itertools.islice(targets, len(lines)))
            require(len(translations) == len(lines), f"{options.target} has fewer lines than the input.")
            aligned = model.align(lines, translations, **given(options, *DIRECTION))
            write(" ".join(f"{i}-{j}" for i, j in links) for links in aligned)
        require(not any(map(str.strip, targets)), f"{options.target} has more lines than the input.")


def _as_text(translation: dict[str, Any], highlights: bool) -> str:
    if "confidence" not in translation:
        return translation["text"]
    line = Shaded.of(translation)
    figure = f"{line.confidence:.3f}\t"
    return Styled(figure + line.for_terminal()) if highlights else figure + line
