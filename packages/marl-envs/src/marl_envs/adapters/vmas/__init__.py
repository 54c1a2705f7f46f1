"""Scenarios of the VMAS simulator. They hold tensors, but nothing here imports torch."""
