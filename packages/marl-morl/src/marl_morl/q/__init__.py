"""Q-learning of several objectives, on the policy and the learner of marl-algos."""
