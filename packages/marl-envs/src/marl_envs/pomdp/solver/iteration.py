"""Point-based value iteration, along simulated episodes and in the sweeps of Perseus."""

from dataclasses import dataclass

import numpy as np

from marl_envs.errors import EnvError, check_count
from marl_envs.pomdp.flat import FlatModel, flat_model, start_beliefs
from marl_envs.pomdp.model import POMDP
from marl_envs.pomdp.simulator_kernels import best_vectors
from marl_envs.pomdp.solver.blocks import Blocks, find_blocks
from marl_envs.pomdp.solver.bounds import blind_values, observed_values
from marl_envs.pomdp.solver.points import PointSet, pack
from marl_envs.pomdp.solver.vectors import Vectors

ROUNDS, PATIENCE = 8, 32
ALL_REACHABLE = 2000
"""Without `max_points`, a model with at most this many reachable beliefs gets them all."""
LARGE = 1024
"""A model with more states is split into blocks."""
MAX_NUMBERS = 2**28
"""In the table of points by states, which is then 2 GB. The vectors may take a few times that."""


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
    blocks: np.ndarray
    """[S] int64. Every belief that can arise lies within one block, and up to 1,024 states there is only one.
    The vectors after the first A are lower bounds only at such beliefs."""

    def value(self, belief: np.ndarray) -> np.ndarray:
        """Return the lower bound [...] at beliefs [..., S]."""
        values, own = belief @ self.vectors.T, self.blocks[np.argmax(belief, -1)]
        is_split = ((np.asarray(belief) > 0) & (self.blocks != own[..., None])).any(-1)
        return np.where(is_split, values[..., : self.actions.max() + 1].max(-1), values.max(-1))[()]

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

    The beliefs are found breadth first. If that does not exhaust them, 8 rounds back the values up along
    simulated episodes, and keep the vectors that are best at the latest beliefs. Sweeps over the beliefs
    then go on until the values settle.

    Args:
        model: The task.
        mode: "episodic", "continuing", or "auto" for the model's own.
        discount: Replaces the model's. It must be below 1.
        max_points: The most beliefs held at once, though the start beliefs are always kept. By default all
            the reachable ones if they number at most 2,000. Otherwise 400 where backups are slow, and else
            1,000 or 2 for each block, whichever is more.
        tol: The sweeps end once no point gains this much. By default 1e-7, or 1e-4 above 50 states.
        max_sweeps: The most sweeps.
        seed: Chooses the simulations.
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
    is_large = model.n_states > LARGE
    blocks = find_blocks(flat, first) if is_large else Blocks.labelled(np.zeros(model.n_states))
    vectors = Vectors(flat, discount, blocks, blind_values(model, flat, discount), least=tol / 100)

    budget, points = max_points or _default_points(flat, blocks), PointSet(model, flat)
    exhaustive = points.expand(budget // ROUNDS if max_points else ALL_REACHABLE)
    if not exhaustive:
        points.keep_first(max(budget // ROUNDS, len(weights)))
        _search(points, vectors, q, budget, rng)
    beliefs = points.beliefs()
    for _ in range(max_sweeps):
        if vectors.sweep(beliefs, tol) <= tol:
            break

    by_state, actions = vectors.joined()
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
        blocks=blocks.of,
    )


def _search(points: PointSet, vectors: Vectors, q: np.ndarray, budget: int, rng: np.random.Generator) -> None:
    """Improve the `vectors` along simulated episodes, whose latest beliefs stay in `points`."""
    vectors.back_up_blocks()
    for _ in range(ROUNDS):
        vectors.back_up(beliefs := points.beliefs())
        vectors.prune(beliefs)
        met, batches = 0, 0
        # Where the same few beliefs recur, the one that matters may be rare, so it looks for longer.
        while met < budget or (len(points) < budget and batches < PATIENCE):
            path = points.simulate(vectors, q, rng)
            vectors.back_up(pack(path))
            points.remember(path, budget)
            met, batches = met + len(path), batches + 1
        vectors.back_up_blocks()


def _default_points(flat: FlatModel, blocks: Blocks) -> int:
    """Time grows with the square of a block's points, so a large block or a noisy sensor gets fewer."""
    sizes, observations_per_state = np.diff(blocks.first), len(flat.sights.column) / flat.ends.size
    if sizes.max() > LARGE or observations_per_state > 8:
        return 400
    return max(1000, min(2 * len(sizes), MAX_NUMBERS // 2 // len(blocks.of)))
