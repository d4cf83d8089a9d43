"""The `lit-seq` program, its LightningCLI commands, and what all commands share."""
