"""Moved."""

from lit_seq.training.progress import SAMPLES_FILE as SAMPLES_FILE
from lit_seq.training.progress import Sample as Sample
from lit_seq.training.progress import Samples as Samples
