"""Token stores, batch samplers, and the DataModules that all tasks share."""
