"""Translated files, kept in memory until their clients fetch them."""

import asyncio
import secrets
from pathlib import PurePath

from lit_seq.serving.dynamic_batching import FullError
from lit_seq.serving.request_fields import Upload

LIFETIME = 1800  # seconds
_MIN_BYTES = 4096  # the minimum size charged per file


class Downloads:
    """An expiring store of at most `max_bytes` of files, each under a random token that only its client is told."""

    def __init__(self, max_bytes: int, lifetime: float = LIFETIME) -> None:
        self._free = max_bytes
        self._lifetime = lifetime
        self._files: dict[str, Upload] = {}

    def require_room(self, file: Upload) -> None:
        """Raise `FullError` if there is no room for a file of this size."""
        if _size(file) > self._free:
            raise FullError

    def add(self, file: Upload) -> str:
        """Store a file, and return the token to fetch it by."""
        self.require_room(file)
        token = secrets.token_urlsafe(32) + PurePath(file.name).suffix
        self._files[token] = file
        self._free -= _size(file)
        asyncio.get_running_loop().call_later(self._lifetime, self._remove, token)
        return token

    def get(self, token: str) -> Upload | None:
        """Return a file, unless it has expired."""
        return self._files.get(token)

    def _remove(self, token: str) -> None:
        self._free += _size(self._files.pop(token))


def _size(file: Upload) -> int:
    return max(len(file.content), _MIN_BYTES)
