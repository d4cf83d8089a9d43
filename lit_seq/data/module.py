"""Moved."""

from lit_seq.data.datamodule import Shard as Layout  # noqa: F401
from lit_seq.data.datamodule import (
    Split,  # noqa: F401
    TextDataModule,  # noqa: F401
    tokenizer_settings,  # noqa: F401
)
