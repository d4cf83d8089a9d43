"""Language models: their DataModules and networks, the task, scoring and adaptation."""
