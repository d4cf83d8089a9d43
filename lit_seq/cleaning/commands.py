"""The command `clean`."""

import argparse

import lit_seq
from lit_seq.cli.arguments import Commands, add_command, add_encoding, given


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    purpose = "Take the bad pairs out of a parallel corpus. It needs no model."
    command = add_command(commands, "clean", purpose, _clean)
    command.add_argument("corpus", nargs="+", metavar="CORPUS", help="a prefix, a table, or the two sides' files")
    command.add_argument("--source", metavar="NAME", help="the source's extension, column, key or language")
    command.add_argument("--target", metavar="NAME", help="the target's")
    command.add_argument(
        "--out", required=True, metavar="PREFIX", help="write PREFIX.SOURCE, PREFIX.TARGET and PREFIX.rejected.tsv"
    )
    command.add_argument(
        "--threshold",
        type=float,
        metavar="X",
        help="keep the pairs that are more alike than this share of random pairings, such as 0.99 "
        "(default: chosen from the corpus)",
    )
    command.add_argument(
        "--keep",
        action="append",
        metavar="REASON",
        help="reject nothing as empty, copied, duplicate, wrong-language or misaligned; may be repeated",
    )
    add_encoding(command)
    command.add_argument("--seed", type=int, metavar="N", help="the seed of the embedders that it trains (default: 0)")


def _clean(options: argparse.Namespace) -> None:
    from lit_seq.messages import counted, say

    settings = given(options, "source", "target", "out", "threshold", "keep", "encoding", "seed")
    kept, rejected, threshold, (sources, targets, listed) = lit_seq.clean(options.corpus, **settings)
    total = kept + sum(rejected.values())
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in rejected.items() if count)
    say(f"Kept        {kept:,} of {counted(total, 'pair')} ({kept / total:.1%}) in {sources} and {targets}")
    say(f"Rejected    {reasons or 'none'}; see {listed}")
    if threshold is not None and options.threshold is None:
        say(f"Threshold   {threshold:g}, chosen from the corpus. --threshold sets another, from 0 to 1.")
