"""The base LightningModules, with the one training step, and their checkpoint format."""
