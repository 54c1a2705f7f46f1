"""Q-learning for teams. The methods differ only in their team value; policy and learner are common."""
