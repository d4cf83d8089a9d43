"""Moved."""

from lit_seq.tasks.restoring import Provenance as Provenance
