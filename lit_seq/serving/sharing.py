"""Only tests/test_platforms.py still imports this. The server searches in its own process."""

import contextlib
from typing import Any

search_here = None


def shared_search(models: Any) -> contextlib.nullcontext[None]:
    """Share nothing."""
    return contextlib.nullcontext()
