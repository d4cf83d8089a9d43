"""Readers that turn users' files into lines and pairs of text."""
