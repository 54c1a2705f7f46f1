"""Point-based value iteration, with the randomised sweeps of Perseus."""

from dataclasses import dataclass

import numpy as np

from marl_envs.errors import EnvError, check_count
from marl_envs.pomdp.flat import FlatModel, flat_model, start_beliefs
from marl_envs.pomdp.model import POMDP
from marl_envs.pomdp.simulator_kernels import best_vectors
from marl_envs.pomdp.solver.backups import sweep
from marl_envs.pomdp.solver.bounds import blind_values, observed_values
from marl_envs.pomdp.solver.points import PointSet

ROUNDS = 8
ALL_REACHABLE = 2000
"""Without `max_points`, a model with at most this many reachable beliefs gets them all."""
MAX_NUMBERS = 2**28
"""In the table of points by states. A sweep holds up to three such tables, of 2 GB each."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """Bounds on the optimal value at the start, and the V vectors of the lower one, which are a policy."""

    vectors: np.ndarray
    """[V, S] float64."""
    actions: np.ndarray
    """[V] int64."""
    lower_bound: float
    upper_bound: float
    """From the fully observed model (QMDP), so it is loose where information is valuable."""
    discount: float
    episodic: bool
    n_points: int
    exhaustive: bool
    """The points are all the reachable beliefs, to 6 decimals."""

    def value(self, belief: np.ndarray) -> np.ndarray:
        """Return the lower bound [...] at beliefs [..., S]."""
        return (belief @ self.vectors.T).max(-1)

    def act(self, belief: np.ndarray) -> np.ndarray:
        """Return the action [...] of the best vector at beliefs [..., S], the first on ties."""
        return self.actions[(belief @ self.vectors.T).argmax(-1)]


def solve_pomdp(
    model: POMDP,
    *,
    mode: str = "auto",
    discount: float | None = None,
    max_points: int | None = None,
    tol: float | None = None,
    max_sweeps: int = 2000,
    seed: int = 0,
) -> Solution:
    """Bound a model's optimal discounted return over an infinite horizon, and find a policy on beliefs.

    The set of beliefs grows over 8 rounds: breadth first in the first, and then by simulation. After each,
    sweeps back the values up at its points.

    Args:
        model: The task.
        mode: "episodic", "continuing", or "auto" for the model's own.
        discount: Replaces the model's. It must be below 1.
        max_points: The most beliefs, though the start beliefs are always kept. By default all the reachable
            ones if they number at most 2,000, and otherwise 1,000, or 300 where backups are slow.
        tol: A round ends once no point gains this much. By default 1e-7, or 1e-4 above 50 states.
        max_sweeps: The most sweeps in a round.
        seed: Chooses the simulations and the order of the points.
    """
    discount = float(model.discount if discount is None else discount)
    tol = float((1e-7 if model.n_states <= 50 else 1e-4) if tol is None else tol)
    if not 0 <= discount < 1:
        raise EnvError(f"The solver needs a discount in [0, 1), not {discount:g}. Give one, such as 0.95.")
    if not tol >= 0:
        raise EnvError(f"tol={tol} must be at least 0. Try 1e-4.")
    check_count("max_sweeps", max_sweeps, 1, 10**9)
    check_count("seed", seed, 0, 2**63)
    if max_points is not None:
        check_count("max_points", max_points, 1, MAX_NUMBERS // model.n_states)
    flat, rng = flat_model(model, model.is_episodic(mode)), np.random.default_rng(seed)
    first, weights, _ = start_beliefs(model)
    q = observed_values(model, flat, discount)
    by_state, actions = blind_values(model, flat, discount).T.copy(), np.arange(model.n_actions)

    budget, points = max_points or _default_points(flat), PointSet(model, flat)
    exhaustive = points.expand(budget // ROUNDS if max_points else ALL_REACHABLE)
    if not exhaustive:
        points.keep_first(max(budget // ROUNDS, len(weights)))
    for number in range(1, 2 if exhaustive else ROUNDS + 1):
        if number > 1:
            points.simulate(budget * number // ROUNDS, by_state, actions, q, rng)
        beliefs = points.beliefs()
        best, values = best_vectors(beliefs, np.arange(len(points)), by_state)
        for _ in range(max_sweeps):
            before, order = values, rng.permutation(len(points))
            by_state, actions, best, values = sweep(
                flat, discount, beliefs, order, tol, by_state, actions, best, values
            )
            if (values - before).max() <= tol:
                break

    lower, upper = (best_vectors(first, np.arange(len(weights)), v)[1] for v in (by_state, q.T.copy()))
    return Solution(
        vectors=by_state.T,
        actions=actions,
        lower_bound=float(weights @ lower),
        upper_bound=float(weights @ upper),
        discount=discount,
        episodic=flat.episodic,
        n_points=len(points),
        exhaustive=exhaustive,
    )


def _default_points(flat: FlatModel) -> int:
    """Time grows with up to the cube of the points, so a large model or a noisy sensor gets fewer."""
    observations_per_state = len(flat.sights.column) / flat.ends.size
    return 300 if flat.ends.shape[1] > 1024 or observations_per_state > 8 else 1000
