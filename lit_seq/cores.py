"""Moved."""

from joblib import cpu_count as usable_cores  # noqa: F401
