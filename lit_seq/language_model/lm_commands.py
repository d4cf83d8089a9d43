"""The commands `generate` and `minimal-pairs`. `score`, which also serves translators, is in `cli/core_commands.py`."""

from typing import Any, Literal

from lit_seq.cli.arguments import load_model
from lit_seq.cli.streams import choose_format, line_writer, open_table, table_lines
from lit_seq.errors import require


def generate(
    model: str,
    output: str = "-",
    device: str = "auto",
    prompt: str = "",
    max_tokens: int = 100,
    temperature: float = 1.0,
    greedy: bool = False,
    top_k: int | None = None,
    top_p: float = 1.0,
    seed: int | None = None,
) -> None:
    """Continue a prompt with a language model.

    Args:
        prompt: The text to continue.
        max_tokens: The maximum number of tokens to generate.
        temperature: The softmax temperature. Below 1, the text is more predictable.
        greedy: Always take the likeliest token, as temperature 0 does.
        top_k: Top-k sampling: sample only among this many most likely tokens.
        top_p: Nucleus sampling: sample from the smallest set of tokens with this total probability.
        seed: The random seed for sampling.
    """
    if greedy:
        require(temperature in (0, 1), "Give --greedy or --temperature, not both.")
        temperature = 0.0
    with line_writer(output, "text", model) as write:
        loaded = load_model(model, device, "generate")
        write([loaded.generate(prompt, max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)])


def minimal_pairs(
    model: str,
    input: str = "-",
    output: str = "-",
    encoding: str | None = None,
    device: str = "auto",
    good: str = "sentence_good",
    bad: str = "sentence_bad",
    group: str | None = None,
    format: Literal["tsv", "csv", "jsonl"] | None = None,
) -> None:
    """Say how often a language model prefers the good sentence of a pair. The input is a table, such as BLiMP's.

    Args:
        good: The column of the acceptable sentences.
        bad: The column of the unacceptable sentences.
        group: Give an accuracy for each value of this column.
        format: The format of the results. By default tsv.
    """
    from lit_seq.language_model.surprisal import minimal_pair_accuracy

    columns = [good, bad] if group is None else [good, bad, group]
    form = format or choose_format(output, "tsv", "csv", "jsonl")
    with line_writer(output, form, model, input) as write, open_table(input, columns, encoding) as table:
        rows: list[Any] = minimal_pair_accuracy(load_model(model, device, "minimal_pairs"), table)
        for lines in table_lines([rows], rows[0], form):
            write(lines)
