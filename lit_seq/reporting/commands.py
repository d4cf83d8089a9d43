"""The command `report`."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import lit_seq
from lit_seq.cli.arguments import named_groups
from lit_seq.cli.streams import choose_format, line_writer


def report(
    *runs: str, group: Sequence[list[str]] = (), output: str = "-", format: Literal["html", "csv", "tex"] | None = None
) -> None:
    """Compare runs on an HTML page, or in a table.

    Args:
        runs: Run folders, which may still be in training.
        format: csv and tex write only the table of scores. By default, the name of the output decides.
    """
    groups = named_groups(group, runs)
    form: Any = format or choose_format(output, "html", "csv", "tex")
    with line_writer(output, form, *runs, *itertools.chain(*groups.values())) as write:
        write([lit_seq.report(groups or runs, form)])
