"""An HTTP translation server with a LibreTranslate-compatible API, and a web page to try it."""
