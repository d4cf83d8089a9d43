"""The command `report`."""

import itertools
from collections.abc import Sequence

import lit_seq
from lit_seq.cli.arguments import named_groups
from lit_seq.cli.streams import line_writer


def report(*runs: str, group: Sequence[list[str]] = (), output: str = "-") -> None:
    """Show one or several runs as an HTML page.

    Args:
        runs: Run folders, which may still be in training.
    """
    groups = named_groups(group, runs)
    with line_writer(output, "html", *runs, *itertools.chain(*groups.values())) as write:
        write([lit_seq.report(groups or runs)])
