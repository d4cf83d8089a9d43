"""Handing a model to others: exports, and their model card."""
