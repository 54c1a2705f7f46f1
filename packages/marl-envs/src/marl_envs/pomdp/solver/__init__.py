"""The point-based solver, and its bounds on a model's value."""

from marl_envs.pomdp.solver.iteration import Solution, solve_pomdp

__all__ = ["Solution", "solve_pomdp"]
