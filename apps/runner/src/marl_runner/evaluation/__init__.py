"""Greedy play, and the scores that it earns."""
