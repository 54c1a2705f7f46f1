"""Values that only training reads."""
