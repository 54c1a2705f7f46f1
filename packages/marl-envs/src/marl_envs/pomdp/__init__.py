"""Tabular POMDPs: the model, its file format, the built-in tasks, a simulator and a solver."""
