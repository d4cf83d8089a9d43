"""Preprocessing and postprocessing: sentence splitting, truecasing, markup, numbers and terms. See `pipeline.py`."""
