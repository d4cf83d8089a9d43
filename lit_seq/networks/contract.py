"""Moved."""

from lit_seq.layers.check import check_network as check_network
