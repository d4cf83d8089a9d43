"""Add-ons that weigh or extend the training loss."""
