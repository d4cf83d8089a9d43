"""Moved."""

from lit_seq.cli.main import as_log as as_log
from lit_seq.cli.main import quieten as quieten
