"""Moved."""

from lit_seq.data.cache import save_array  # noqa: F401
from lit_seq.data.dataset import TokenStore  # noqa: F401
