"""Search and sampling, over anything that can take a step."""
