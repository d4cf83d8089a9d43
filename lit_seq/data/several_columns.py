"""Moved."""

from lit_seq.data.columns import (
    SourceColumns,  # noqa: F401
    require_same_columns,  # noqa: F401
)
