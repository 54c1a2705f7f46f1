"""Side-by-side timing against other libraries."""
