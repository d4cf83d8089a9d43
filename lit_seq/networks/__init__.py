"""What any network must do to be trained and decoded, and the check that it does."""
