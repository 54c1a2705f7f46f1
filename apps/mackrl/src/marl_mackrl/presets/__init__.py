"""The settings of the papers, as presets of the runner."""
