"""Moved."""

from lit_seq.training.interruptions import ForkLauncher as ForkLauncher
from lit_seq.training.loop import allowed_seconds as allowed_seconds
from lit_seq.training.loop import attached_trainer as attached_trainer
from lit_seq.training.loop import batches_begun as batches_begun
from lit_seq.training.loop import has_saved_hyperparameters as has_saved_hyperparameters
from lit_seq.training.loop import is_tuning as is_tuning
from lit_seq.training.loop import seconds_between_validations as seconds_between_validations
from lit_seq.training.trainer_settings import ScriptLauncher as ScriptLauncher
from lit_seq.training.trainer_settings import unpickle_first as unpickle_first
