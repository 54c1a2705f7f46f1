"""Acting on a distribution, with random numbers that every agent can work out alone."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from marl_algos.acting import FramePolicy
from marl_algos.actor_critic.actors import Sequences
from marl_algos.interfaces import Arrays, Decision, Memory, Task
from marl_nets import RunningNorm

if TYPE_CHECKING:
    from marl_algos.actor_critic.settings import ActorCritic

MEMORY = "memory."
"""Before the name of a memory, as it is stored with a step."""


class ActorCriticPolicy(FramePolicy):
    """An actor. It also holds the critic, which only training reads, so that is saved too.

    Exploration depends on each episode's seed alone. The seed is drawn from the generator, unless the
    episode's first frame has a "seed" [E].
    """

    algorithm: "ActorCritic"

    def __init__(self, algorithm: "ActorCritic", task: Task) -> None:
        super().__init__(algorithm, task)
        self.actor = algorithm._build_actor(self.task)
        self.critic: Any = algorithm._build_critic(self.task)
        self.value_norm = RunningNorm(1) if algorithm.normalise_value else None
        self.return_norm = RunningNorm(1) if algorithm.normalise_reward else None
        # Without any uniform exploration, at the start or at the end, the softmax is cheaper.
        self._mixes = any(algorithm._epsilons(0) + algorithm._epsilons(2**62))
        self._has_warned = False

    @property
    def is_memoryless(self) -> bool:
        return not (self.algorithm.last_action or has_memory(self.actor))

    @torch.no_grad()
    def act(
        self,
        frame: Arrays,
        memory: Memory | None = None,
        *,
        explore_at: int | None = None,
        generator: torch.Generator | None = None,
    ) -> Decision:
        rows, memory = self.finite(self._read(frame, memory)), memory or {}
        stored = {"last_action": rows["last_action"]}
        is_traced = torch.compiler.is_exporting()  # Then nothing is stored for a learner.
        if self._mixes and not is_traced:
            shares = torch.tensor(self.algorithm._epsilons(explore_at or 0), device=self.device)
            rows["epsilon"] = stored["epsilon"] = shares.repeat(len(rows["first"]), 1) * (
                explore_at is not None
            )
        frames = {name: values.unsqueeze(0) for name, values in rows.items()}
        distribution, memories = self.actor(Sequences(frames, memory))
        for name, after in memories.items():
            if after.shape[-1]:
                stored[MEMORY + name] = memory[name] if name in memory else torch.zeros_like(after)
        draws = None
        if explore_at is not None:
            memories |= _advance_clock(frame.get("seed"), rows["first"].all(-1), memory, generator)
            nodes = self.actor.nodes(rows["alive"].shape[-1])
            draws = keyed_draws(memories["seed"], memories["step"], nodes).to(self.device)
        actions = distribution.choose(draws)
        if not is_traced:
            stored["log_prob"] = distribution.log_prob(actions)
        return Decision(actions, memories | {"last_action": actions.to(torch.int16)}, stored)

    def finite(self, fields: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return `fields` if they are finite. Otherwise raise or, if allowed, zero NaN in copies."""
        checked = dict(fields)
        if torch.compiler.is_exporting():  # A traced graph cannot raise.
            if self.algorithm.nan_inputs == "zero":
                checked |= {name: x.nan_to_num(0.0) for name, x in fields.items() if x.is_floating_point()}
            return checked
        for name, values in fields.items():
            # A sum is many times quicker than a test of each number.
            if not values.is_floating_point() or values.sum().isfinite() or values.isfinite().all():
                continue
            if self.algorithm.nan_inputs == "error" or name == "reward" or values.isinf().any():
                raise FloatingPointError(
                    f"{name!r} holds NaN or infinity. Fix its source; if NaN in an input stands for "
                    '"nothing here", set nan_inputs="zero".'
                )
            if not self._has_warned:
                warnings.warn(f"{name!r} holds NaN, which is read as 0 from now on.", stacklevel=1)
            self._has_warned, checked[name] = True, values.nan_to_num(0.0)
        return checked


def has_memory(network: torch.nn.Module) -> bool:
    return any(getattr(module, "memory_size", 0) for module in network.modules())


def keyed_draws(seeds: Tensor, steps: Tensor, nodes: Tensor) -> Tensor:
    """Return a number in [0, 1) for each episode's (seed, step) [E] and each of the `nodes`, as [E, n_nodes].

    Unlike a shared stream, they cannot fall out of step when agents take different branches.
    """
    seed, step, node = (keys.cpu().numpy().astype(np.uint64) for keys in (seeds, steps, nodes))
    bits = _scramble(_scramble(_scramble(seed) + step)[:, None] + node)
    return torch.from_numpy((bits >> np.uint64(40)).astype(np.float32) / 2**24)


def _scramble(x: np.ndarray) -> np.ndarray:
    """One round of SplitMix64."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _advance_clock(
    given: object, starts: Tensor, memory: Memory, generator: torch.Generator | None
) -> Memory:
    """Return each episode's "seed" and "step" [E], which begin anew where it `starts`."""
    if given is None:
        device = None if generator is None else generator.device
        given = torch.randint(2**62, starts.shape, generator=generator, device=device)
    seeds = torch.as_tensor(given, dtype=torch.int64, device=starts.device)
    if "seed" not in memory:
        return {"seed": seeds, "step": torch.zeros_like(seeds)}
    return {"seed": seeds.where(starts, memory["seed"]), "step": (memory["step"] + 1).masked_fill(starts, 0)}
