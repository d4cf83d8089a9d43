"""The commands `translate` and `align`."""

import itertools
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import lit_seq
from lit_seq.cli.arguments import load_model
from lit_seq.cli.streams import choose_format, in_blocks, line_writer, open_table, pair_with, read_input, table_lines
from lit_seq.csv_writer import UNREVIEWED, beside
from lit_seq.decoding.options import Search
from lit_seq.errors import Styled, counted, require, say
from lit_seq.readers.table_columns import NamedColumns
from lit_seq.scoring.confidence import HighlightedLine
from lit_seq.tokenization.tokenizers import Direction
from lit_seq.translation.language_pairs import for_direction
from lit_seq.translation.pipeline import TextOptions
from lit_seq.translation.text.corpus_stats import stats_of
from lit_seq.translation.text.glossary import as_glossary
from lit_seq.translation.translation_memory import Memory


def translate(
    models: list[str],
    input: str = "-",
    output: str = "-",
    encoding: str | None = None,
    device: str = "auto",
    format: Literal["text", "jsonl", "tsv", "csv"] | None = None,
    column: Sequence[str] = (),
    prefixes: str | None = None,
    status: bool = False,
    **options: Annotated[Any, Search, TextOptions],
) -> None:
    """Translate: one output line per input line, in order.

    Args:
        models: A checkpoint, a run folder, an export, or hf:NAME for a pretrained model. Several make an ensemble.
        format: The output format. jsonl adds the scores. tsv and csv write the input table with a column `output`.
        column: Read the source from this column of a table. A multi-column model reads its own columns by default.
        status: Mark a table's rows as unreviewed, in a column `status`. --memory implies it.
        prefixes: A file with the text that starts each line's translation.
        prefix: Start every translation with this text.
    """
    require(not (options.get("prefix") and prefixes), "Give --prefix or --prefixes, not both.")
    blocks = read_input(input, encoding)
    form = format or choose_format(output, "text", "jsonl", "tsv", "csv")
    require(form == "jsonl" or not options.get("alignment"), "--alignment needs --format jsonl.")
    require(form in ("tsv", "csv") or not status, "--status needs a table. Add --column NAME and --format tsv.")
    inputs = [*models, input, prefixes, options.get("glossary")]
    members = [load_model(path, device, "translate") for path in models]
    model = lit_seq.Ensemble(members) if len(members) > 1 else members[0]
    vocabulary = members[0].vocabulary
    direction = Direction(*map(options.get, Direction._fields))
    if "memory" in options:
        memory = options["memory"] = Memory(options["memory"], encoding)
        memory.entries(vocabulary, direction)
        inputs += memory.files
    if "glossary" in options:
        stats = stats_of(for_direction(vocabulary, direction))
        options["glossary"] = as_glossary(options["glossary"], encoding, stats.language, stats.target_language)
    trained_columns = vocabulary.source.columns
    columns = column or trained_columns

    def search(blocks: Iterator[list[Any]]) -> Iterator[list[Any]]:
        origins = Counter[str | None]()
        for lines, starts in pair_with(blocks, prefixes, encoding) if prefixes else zip(blocks, itertools.repeat(None)):
            translations = model.search(lines, **options | ({"prefix": starts} if prefixes else {}))
            origins.update(translation.get("origin") for translation in translations)
            yield translations
        if "memory" in options:
            say(f"Memory      gave {origins['memory']:,} of {counted(origins.total(), 'line')}")

    with line_writer(output, form, *inputs, languages=[*(vocabulary.languages or ()), options.get("to", "")]) as write:
        model.search([], **options)  # which checks the options before any input is awaited
        if not columns:
            require(form in ("text", "jsonl"), f"Output as {form} needs --column NAME. For lines, write a .txt file.")
            for translations in search(blocks):
                write(_as_lines(translations, form, output))
            return
        needed = ", ".join(trained_columns) or "one column"
        require(len(columns) == (len(trained_columns) or 1), f"This model reads {needed}. Give --column once for each.")
        with open_table(input, columns, encoding, bare=not column) as table:
            rows, unread = itertools.tee(in_blocks(table.rows))
            sources = ([_source(table.texts(row)) for row in block] for block in unread)
            pairs = zip(rows, search(sources), strict=True)
            if form in ("text", "jsonl"):
                for _, translations in pairs:
                    write(_as_lines(translations, form, output))
            else:
                added = _added_columns(table, status, options, bool(model.vocabulary.calibration))
                for lines in _as_table(pairs, table, added, form):
                    write(lines)


def _source(cells: list[str]) -> str | list[str]:
    return cells if len(cells) > 1 else cells[0]


def _as_lines(translations: list[Any], format: str, output: str) -> list[Any]:
    if format == "jsonl":
        return translations
    highlights = output == "-" and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return [_as_text(entry, highlights) for best in translations for entry in best.get("nbest", [best])]


def _as_text(translation: dict[str, Any], highlights: bool) -> str:
    if "confidence" not in translation:
        figure = f"{translation['expected_chrf']}\t" if "expected_chrf" in translation else ""
        return figure + translation["text"]
    line = HighlightedLine.of(translation)
    figure = f"{line.confidence:.3f}\t"
    return Styled(figure + line.for_terminal()) if highlights else figure + line


def _added_columns(table: NamedColumns, status: bool, options: dict[str, Any], is_calibrated: bool) -> list[str]:
    """Return the columns to append to a table. For review, the source must stand directly before `output`."""
    status = status or "memory" in options
    wanted = {
        "source": status and len(table.chosen) == 1 and table.chosen != table.header[-1:],
        "output": True,
        "status": status,
        "score": options.get("nbest"),
        "confidence": options.get("confidence"),
        "expected_chrf": is_calibrated and (options.get("confidence") or options.get("expected_chrf")),
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


def _as_table(
    blocks: Iterator[tuple[list[Any], list[Any]]], table: NamedColumns, added: list[str], format: str
) -> Iterator[list[Any]]:
    """Given blocks of rows with their translations, yield the table's lines. An n-best list repeats its row."""

    def extended(rows: list[Any], translations: list[Any]) -> Iterator[dict[str, Any]]:
        for row, best in zip(rows, translations, strict=True):
            for entry in best.get("nbest", [best]):
                cells = {"source": table.texts(row)[0], "output": entry["text"], **entry}
                cells["status"] = entry.get("origin", UNREVIEWED)
                yield beside(row, {name: cells.get(name) for name in added})

    return table_lines((list(extended(*block)) for block in blocks), added, format, table.header)


def align(
    model: str,
    *,
    target: str,
    input: str = "-",
    output: str = "-",
    encoding: str | None = None,
    device: str = "auto",
    **options: Annotated[Any, Direction],
) -> None:
    """Align the words of given pairs, in Pharaoh format: 0-0 1-2.

    Args:
        target: A file with the translation of each input line.
    """
    blocks = read_input(input, encoding)
    with line_writer(output, "text", model, input, target) as write:
        translator = load_model(model, device, "align")
        translator.align([], [], **options)  # which checks the options before any input is awaited
        for sources, targets in pair_with(blocks, target, encoding):
            write(" ".join(f"{i}-{j}" for i, j in links) for links in translator.align(sources, targets, **options))
