"""The runner's presets, one TOML file each."""
