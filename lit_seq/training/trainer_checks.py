"""Moved."""

from lit_seq.training.trainer_settings import check_strategy as check_strategy
from lit_seq.training.trainer_settings import check_trainer as check_trainer
