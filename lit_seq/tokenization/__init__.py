"""From lines of text to token ids, and back."""
