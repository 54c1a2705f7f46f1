"""Matrix games for two agents."""
