"""Token stores, batch plans and the DataModules."""
