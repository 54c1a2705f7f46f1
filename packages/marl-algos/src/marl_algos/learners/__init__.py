"""The four updates: Q-learning, policy gradient, soft actor-critic and cloning."""
