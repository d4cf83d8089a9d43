"""Moved."""

from lit_seq.readers.corpus import SEPARATOR as SEPARATOR
from lit_seq.readers.corpus import join_cells as join_cells
from lit_seq.readers.corpus import open_joined as open_joined
from lit_seq.readers.corpus import require_labels as require_labels
