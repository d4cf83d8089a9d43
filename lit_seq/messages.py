"""Moved."""

from lit_seq.errors import counted as counted
from lit_seq.errors import in_notebook as in_notebook
from lit_seq.errors import is_watched as is_watched
from lit_seq.errors import say as say
from lit_seq.errors import warn as warn
