"""From users' files to lines and pairs of text."""
