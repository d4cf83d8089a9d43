"""Reading users' files, and turning text into token ids."""
