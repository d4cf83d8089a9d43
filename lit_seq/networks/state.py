"""Moved."""

from lit_seq.layers.interfaces import State as State
from lit_seq.layers.interfaces import map_state as map_state
from lit_seq.layers.interfaces import select_rows as select_rows
from lit_seq.layers.interfaces import tensors_of as tensors_of
