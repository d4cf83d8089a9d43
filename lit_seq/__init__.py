"""Train translators, language models and sentence embedders from raw text."""

__version__ = "0.1.0"
