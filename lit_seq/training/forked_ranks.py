"""Moved."""

from lit_seq.errors import in_notebook as in_notebook
from lit_seq.training.interruptions import _interruptions_passed_on as _interruptions_passed_on
from lit_seq.training.interruptions import launcher_patch as launcher_patch
