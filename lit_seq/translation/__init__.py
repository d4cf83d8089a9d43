"""Translators: their networks, the task, translating text, ensembles, comparing and exporting."""
