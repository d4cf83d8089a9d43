"""Run `lit-seq fit` until its first training step begins, and print the seconds that each part of the start took."""

import importlib
import json
import os
import runpy
import time

started = time.perf_counter()
lightning = importlib.import_module("lightning")
imported = time.perf_counter()


def report(*_: object) -> None:
    """Print and exit. Lightning calls this when it has the first batch."""
    seconds = {"lightning_seconds": imported - started, "own_seconds": time.perf_counter() - imported}
    print(f"\n{json.dumps(seconds)}", flush=True)
    os._exit(0)


lightning.LightningModule.on_train_batch_start = report
runpy.run_module("lit_seq", run_name="__main__")
