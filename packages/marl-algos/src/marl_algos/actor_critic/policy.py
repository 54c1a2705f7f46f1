"""Acting on an actor's distribution."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from marl_algos.acting import FramePolicy
from marl_algos.actor_critic.actors import Sequences
from marl_algos.actor_critic.draws import advance_clock, keyed_draws
from marl_algos.inputs import one_step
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
            if explore_at is None:
                shares.zero_()
            rows["epsilon"] = stored["epsilon"] = shares.repeat(len(rows["first"]), 1)
        distribution, memories = self.actor(Sequences(one_step(rows), memory))
        for name, after in memories.items():
            if after.shape[-1]:
                stored[MEMORY + name] = memory[name] if name in memory else torch.zeros_like(after)
        draws = None
        if explore_at is not None:
            memories |= advance_clock(frame.get("seed"), rows["first"].all(-1), memory, generator)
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
