"""Car resequencing before a paint shop."""
