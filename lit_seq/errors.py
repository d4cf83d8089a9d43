"""The error that a user's mistake raises, and the checks that most settings need."""

import re
from collections.abc import Iterator

from lit_seq.terminal import printable


class UserError(ValueError):
    """A mistake in a setting or a file. The message gives the cause, the place and the cure.

    The command line prints it without a traceback and exits with status 2.
    """

    def __str__(self) -> str:
        return printable(super().__str__())


class RunError(RuntimeError):
    """A run cannot go on, as when the disk is full. The command line prints it and exits with status 1."""

    def __str__(self) -> str:
        return printable(super().__str__())


def require(condition: object, message: str) -> None:
    """Raise a `UserError` with `message` unless `condition` holds."""
    if not condition:
        raise UserError(message)


def require_positive(**settings: float | None) -> None:
    """Refuse, by name, any setting that is given and is not above zero."""
    for name, value in settings.items():
        require(value is None or 0 < value < float("inf"), f"{name} must be above 0, but is {value}.")


def require_not_negative(**settings: float | None) -> None:
    """Refuse, by name, any setting that is given and is below zero."""
    for name, value in settings.items():
        require(value is None or 0 <= value < float("inf"), f"{name} must be 0 or more, but is {value}.")


def require_at_most(limit: int, **settings: float | None) -> None:
    """Refuse, by name, any setting that is given and is above `limit`."""
    for name, value in settings.items():
        require(value is None or value <= limit, f"{name} is {value}, and the limit is {limit:,}. Lower it.")


def require_fraction(**settings: float | None) -> None:
    """Refuse, by name, any setting that is given and lies outside [0, 1)."""
    for name, value in settings.items():
        require(value is None or 0 <= value < 1, f"{name} must be at least 0 and below 1, but is {value}.")


def require_choice(name: str, value: object, *choices: object) -> None:
    """Refuse a setting that is none of `choices`."""
    require(value in choices, f"{name} must be one of {', '.join(map(str, choices))}, but is {value!r}.")


def require_kind(name: str, value: object, kind: type) -> None:
    """Refuse a part that is not of the kind that its place needs."""
    require(isinstance(value, kind), f"{name} must be a lit_seq.{kind.__name__}, but is a {type(value).__name__}.")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, the one that it was raised from, and so on."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, torch's CPU allocator or a GPU has run out of memory."""
    words = ("out of memory", "can't allocate memory", "bad_alloc")
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and any(w in str(error) for w in words))


def explain_lost_ranks(error: BaseException) -> str | None:
    """Return the message for a failure of gloo's connections, or `None` for any other error."""
    if not (isinstance(error, RuntimeError) and "gloo/transport" in str(error)):
        return None
    reason = re.sub(r"\[[^]]*gloo/transport[^]]*\] *", "", str(error)).partition("\n")[0]  # without its source file
    if "connectFullMesh" in reason:
        return (
            "The ranks cannot connect to each other. A host's name may resolve to a loopback address, such as "
            "127.0.1.1 in Debian's /etc/hosts. On every host, set GLOO_SOCKET_IFNAME to the network interface that "
            f"reaches the others, such as eth0. gloo says: {reason}"
        )
    return f"The ranks have lost contact. If one has ended, its own message says why. gloo says: {reason}"
