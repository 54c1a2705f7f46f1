"""MOMAland's item gathering."""
