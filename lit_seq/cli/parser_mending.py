"""Moved."""

from lit_seq.cli.lightning_cli import mended_parser as mended_parser
