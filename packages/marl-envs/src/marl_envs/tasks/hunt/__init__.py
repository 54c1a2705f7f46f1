"""Predator-prey and ghost, the two hunts on a grid."""
