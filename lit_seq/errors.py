"""The error that a user's mistake raises."""


class UserError(ValueError):
    """A mistake in a setting or a file. The message gives the cause, the place and the cure.

    The command line prints it without a traceback and exits with status 2.
    """


def require(condition: object, message: str) -> None:
    """Raise a `UserError` with `message` unless `condition` holds."""
    if not condition:
        raise UserError(message)
