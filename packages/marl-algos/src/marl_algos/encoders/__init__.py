"""From frames to each agent's features."""
