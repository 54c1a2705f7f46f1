"""The experiments of Multi-Agent Common Knowledge Reinforcement Learning (Schroeder de Witt et al., 2019)."""
