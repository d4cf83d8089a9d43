"""Token stores, batch plans, and the DataModules that the jobs share."""
