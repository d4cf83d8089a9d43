"""Fast equals of the formulas in `layers`. Each is tested against its formula."""
