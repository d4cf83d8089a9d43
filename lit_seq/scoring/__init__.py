"""Measures of a model: perplexity, BLEU, chrF and confidence."""
