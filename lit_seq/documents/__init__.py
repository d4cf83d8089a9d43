"""Translating a file so that it comes back in its own format, with only its text changed. It needs no torch."""
