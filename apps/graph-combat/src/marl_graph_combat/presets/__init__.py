"""The settings of the original research code, cu-rie/sc2rl."""
