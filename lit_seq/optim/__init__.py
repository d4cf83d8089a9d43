"""Optimizers, schedules and the budget that they follow."""
