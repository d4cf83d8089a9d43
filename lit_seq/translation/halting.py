"""Moved."""

from lit_seq.translation.universal import Halting as Halting
