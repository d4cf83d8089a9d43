"""The commands that belong to no single task: `recipes`, `average` and `score`."""

from typing import Annotated, Any, Literal

import lit_seq
from lit_seq.cli.arguments import load_model
from lit_seq.cli.streams import choose_format, in_blocks, line_writer, open_table, pair_with, read_input, table_lines
from lit_seq.errors import UserError, require
from lit_seq.files import recipe_files
from lit_seq.tokenization.tokenizers import Direction

_FORMATS = ("jsonl", "tsv", "csv")


def recipes() -> None:
    """List the shipped recipes."""
    for name, file in recipe_files().items():
        purpose = file.read_text("utf-8").partition("\n")[0].lstrip("# ")
        print(f"{name:<25} {purpose}")


def average(models: list[str], *, out: str) -> None:
    """Write the mean of several checkpoints' weights.

    Args:
        models: The checkpoints to average, or a run folder to average all the checkpoints that it has kept.
        out: The checkpoint file to write.
    """
    lit_seq.average(models, out)


def score(
    model: str,
    input: str = "-",
    output: str = "-",
    encoding: str | None = None,
    device: str = "auto",
    format: Literal["jsonl", "tsv", "csv"] | None = None,
    confidence: bool = False,
    seed: int | None = None,
    stream: bool = False,
    anomaly: bool = False,
    column: str | None = None,
    per: Literal["word", "sentence"] | None = None,
    trailing_space: bool = False,
    target: str | None = None,
    **options: Annotated[Any, Direction],
) -> None:
    """Give each line's log-probability as JSON, or a language model's surprisal as a table.

    Args:
        format: tsv and csv give a language model's surprisal and entropy. By default jsonl, or tsv with --column.
        confidence: Add a Monte Carlo dropout confidence for each line and each word.
        seed: The random seed for the dropout of --confidence. By default 0.
        stream: For a language model: score each line in the context of the lines before it.
        anomaly: For a language model: add two out-of-distribution scores, nll and uniformity.
        column: Read the input as a table, score this column, and copy the other columns to the output.
        per: Whether the surprisal table has a row per word or per sentence. By default per word.
        trailing_space: Count a space's probability towards the word before it, not the word after. Recommended.
        target: For a translator: a file with the translation of each input line.
    """
    blocks = read_input(input, encoding)
    wants_table = bool(column or per or trailing_space or format in ("tsv", "csv"))
    form = format or ("jsonl" if target else choose_format(output, "tsv" if wants_table else "jsonl", *_FORMATS))
    with line_writer(output, form, model, input, target) as write:
        scorer = load_model(model, device, "score")
        if not hasattr(scorer, "score_blocks"):
            flags = {"stream": stream, "anomaly": anomaly, "column": column, "per": per}
            _refuse(flags | {"trailing_space": trailing_space, "format": wants_table}, "language models")
            if not target:
                raise UserError("A translator scores pairs. Give the translations with --target FILE.")
            for sources, targets in pair_with(blocks, target, encoding):
                write(scorer.score(sources, targets, confidence=confidence, seed=seed, **options))
            return
        from lit_seq.language_model.surprisal import columns_of, table_rows

        _refuse({"target": target} | options, "translators. A language model scores the input itself")
        if form == "jsonl" and not wants_table:
            for scores in scorer.score_blocks(blocks, stream, anomaly=anomaly, confidence=confidence, seed=seed):
                write(scores)
            return
        _refuse({"anomaly": anomaly, "confidence": confidence}, "--format jsonl, on lines")
        per = per or "word"
        if column is None:
            rows = scorer.surprisal_blocks(blocks, stream, per, trailing_space)
            for lines in table_lines(rows, columns_of(per), form):
                write(lines)
            return
        with open_table(input, [column], encoding) as table:
            rows = table_rows(scorer, table, in_blocks(table.rows), stream, per, trailing_space)
            for lines in table_lines(rows, columns_of(per), form, table.header):
                write(lines)


def _refuse(flags: dict[str, Any], purpose: str) -> None:
    for name, value in flags.items():
        require(not value, f"--{name.replace('_', '-')} is for {purpose}.")
