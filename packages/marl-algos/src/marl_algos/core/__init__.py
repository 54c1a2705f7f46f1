"""The interfaces, and the plumbing that every method shares."""
