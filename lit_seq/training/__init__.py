"""The callbacks that carry a run: its budget, exact resuming, the run folder and progress."""
