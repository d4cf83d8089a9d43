"""Moved."""

from lit_seq.cleaning.alignment import FEWEST_JUDGED as FEWEST_JUDGED
from lit_seq.cleaning.alignment import can_judge as can_judge
from lit_seq.cleaning.alignment import choose_threshold as choose_threshold
from lit_seq.cleaning.alignment import in_shifted_runs as in_shifted_runs
