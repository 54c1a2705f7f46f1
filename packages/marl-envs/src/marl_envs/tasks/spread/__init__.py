"""Cooperative navigation on a plane."""
