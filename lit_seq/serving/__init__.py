"""Translators behind LibreTranslate's routes, and a page to try them."""
