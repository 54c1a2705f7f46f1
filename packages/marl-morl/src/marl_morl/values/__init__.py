"""Team values that take a preference as input."""
