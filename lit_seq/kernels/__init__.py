"""Fast implementations of the formulas in `layers`. Each is tested against its reference formula."""
