"""Moved."""

from lit_seq.training.loop import log_loss as log_loss
from lit_seq.training.loop import log_number as log_number
from lit_seq.training.loop import may_read_values as may_read_values
