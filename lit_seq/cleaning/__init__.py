"""Finding the bad pairs of a parallel corpus."""
