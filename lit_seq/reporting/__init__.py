"""Runs shown as an HTML page."""
