"""The experiments of Belief-Grounded Networks (Nguyen et al. 2020). Run `marl-belief`."""
