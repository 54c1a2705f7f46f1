"""The settings of the paper, as presets of the runner."""
