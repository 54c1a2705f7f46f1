"""Battles between two teams of units: our simulator, and the real SMAC in the same form."""
