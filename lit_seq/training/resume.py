"""Moved."""

from lit_seq.training.resuming import ExactResume as ExactResume
from lit_seq.training.trainer_settings import saved_precision as saved_precision
from lit_seq.training.trainer_settings import saved_ranks as saved_ranks
