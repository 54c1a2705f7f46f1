"""Scenarios of the VMAS simulator. Nothing here imports torch before one is built."""
