"""A callback that marks the end of start-up."""

import os

from lightning import Callback


class ExitAfterFirstStep(Callback):
    """Print a JSON object once the first step is done, and exit without validating or saving."""

    def on_train_batch_end(self, *_: object) -> None:
        """Print and exit."""
        print("\n{}", flush=True)
        os._exit(0)
