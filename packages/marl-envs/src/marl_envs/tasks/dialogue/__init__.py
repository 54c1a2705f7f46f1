"""A slot-filling dialogue, with its exact model and solver."""
