"""Tabular POMDPs: the model, a simulator, the reader of their file format and a solver."""
