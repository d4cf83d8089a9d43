"""Moved."""

from lit_seq.translation.language_pairs import for_direction as towards  # noqa: F401
from lit_seq.translation.language_pairs import offered_directions as offered_directions
