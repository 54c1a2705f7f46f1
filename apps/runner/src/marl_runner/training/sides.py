"""One of the learners of a run. Most runs have a single one."""

from collections.abc import Mapping
from typing import Any

from marl_algos import Policy
from marl_envs import TeamEnv
from marl_envs.parts import Seating
from marl_runner.errors import UsageError, naming_team
from marl_runner.settings.schema import Config
from marl_runner.training.replay import make_replay


class Side:
    """A policy, with the learner and the replay that train it on `env`, or on its `seating` there.

    Attributes:
        name: That of its team, or None if the run has no teams.
        config: The run's, with this team's own algorithm and pace.
        policy, learner, replay, batch_size: What is trained, by what, and from which batches.
    """

    def __init__(
        self, name: str | None, config: Config, policy: Policy, env: TeamEnv, seating: Seating | None
    ) -> None:
        self.name, self.config, self.policy = name, config, policy
        self.replay: Any  # It comes first, to refuse a batch that is too large before the optimiser loads.
        with naming_team(name):
            self.replay, self.batch_size = make_replay(config, env, policy, seating)
            try:
                self.learner = config.algo.make_learner(policy)
            except ValueError as error:
                raise UsageError(str(error)) from None

    def set_priorities(self, batch: Mapping[str, Any], errors: Any) -> None:
        self.replay.update_priorities(batch["index"], errors.cpu().numpy())

    def state_dict(self) -> dict[str, Any]:
        parts = {"policy": self.policy, "learner": self.learner, "replay": self.replay}
        return {name: part.state_dict() for name, part in parts.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self.learner.load_state_dict(state["learner"])
        if "replay" in state:
            self.replay.load_state_dict(state["replay"])
