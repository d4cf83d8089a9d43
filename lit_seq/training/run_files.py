"""Moved."""

from lit_seq.training.resuming import AtomicCheckpointIO as AtomicCheckpointIO
from lit_seq.training.resuming import damaged as damaged
from lit_seq.training.resuming import is_whole as is_whole
from lit_seq.training.run_folder import MetricsFile as MetricsFile
