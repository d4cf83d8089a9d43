"""Sentence embeddings: the encoders, the training task, similarity benchmarks, and bitext mining."""
