"""Parallel corpus filtering: finding and removing noisy pairs."""
