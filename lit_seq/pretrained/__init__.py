"""Hugging Face models as our tasks' networks. `transformers` is imported only when one is used."""
