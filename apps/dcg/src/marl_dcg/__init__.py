"""The experiments of Deep Coordination Graphs (Boehmer, Kurin and Whiteson 2020). Run `marl-dcg`."""
