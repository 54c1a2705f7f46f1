"""The translation between an environment's own spaces and the padded arrays of a frame."""
