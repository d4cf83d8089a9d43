"""The LightningModules and their checkpoint format."""
