"""Beam search, sampling and minimum Bayes risk decoding, for any model that decodes step by step."""
