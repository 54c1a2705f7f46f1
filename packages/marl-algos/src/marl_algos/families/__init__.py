"""The settings that a family of methods shares, and how they choose and size the parts."""
