"""Whole jobs as plain functions, for the command line and for notebooks."""
