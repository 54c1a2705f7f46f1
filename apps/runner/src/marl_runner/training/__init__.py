"""The trainer, its schedule and what listens to it."""
