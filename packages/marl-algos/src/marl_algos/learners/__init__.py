"""The four updates: Q-learning, policy gradient, off-policy actor-critic and cloning."""
