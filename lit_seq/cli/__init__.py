"""Argument parsing for the lit-seq command."""
