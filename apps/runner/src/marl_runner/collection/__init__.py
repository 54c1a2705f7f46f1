"""Playing environments: Tianshou collection, workers and evaluation."""
