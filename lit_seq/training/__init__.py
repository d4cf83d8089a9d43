"""The training callbacks: the run's budget, exact resuming, the run folder and progress."""
