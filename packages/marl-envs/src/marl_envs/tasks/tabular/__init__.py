"""Tabular POMDPs as tasks: the built-in models, and those of `pomdp:PATH`."""
