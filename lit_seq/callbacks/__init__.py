"""What a run needs beyond the loop: saving, stopping and reporting."""
