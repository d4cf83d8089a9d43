"""Run `lit-seq` with its budget counted in CPU time, so that other work on the machine takes none of it."""

import runpy
import time

time.monotonic = time.process_time
runpy.run_module("lit_seq", run_name="__main__")
