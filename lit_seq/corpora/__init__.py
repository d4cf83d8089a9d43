"""The standard corpora, and downloading them."""
