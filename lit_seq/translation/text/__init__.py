"""Text as people write it: several sentences, any case, markup, numbers and terms. `pipeline.py` calls it in order."""
