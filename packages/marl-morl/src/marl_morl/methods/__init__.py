"""The multi-objective methods, each a recipe on the learners of marl-algos."""
