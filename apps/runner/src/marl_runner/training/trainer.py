"""The one trainer: three phases, and a schedule that calls them."""

import functools
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from marl_algos import Policy
from marl_envs import InexactRestore, TeamEnv
from marl_runner.collection.bridge import TianshouPolicy
from marl_runner.collection.collector import TeamCollector
from marl_runner.collection.episodes import PlayedStep
from marl_runner.errors import UsageError
from marl_runner.evaluation.evaluators import evaluator_for
from marl_runner.evaluation.fronts import returns_at
from marl_runner.evaluation.playing import (
    BETWEEN_ROUNDS,
    evaluation_seeds,
)
from marl_runner.settings.schema import Config
from marl_runner.training.data_parallel import running_statistics
from marl_runner.training.health import Health
from marl_runner.training.means import TrainingMeans
from marl_runner.training.peers import Peers
from marl_runner.training.replay import make_replay
from marl_runner.training.schedule import Schedule, passed, schedule_for
from marl_runner.training.streams import EXPLORATION, OTHER_RANKS, SAMPLING, stream_seed

log = logging.getLogger("marl")


class Trainer:
    """Trains `policy` in memory. Callbacks receive it; all saving and showing is done by callbacks.

    Attributes:
        config, policy, learner: What is being trained, and how.
        step, updates: Environment steps collected so far, by all processes, and updates made.
        rows: The log, with one row for each evaluation.
        seconds: Time spent in each phase.
        peers: The `rank` of this process and their `count`, under torchrun.
        schedule, evaluator: What orders the phases, and what scores the policy.
        front: What scores a policy's front, if the task has several objectives.
        random_play: The scores of random actions, if they have been measured.
    """

    def __init__(
        self,
        config: Config,
        policy: Policy,
        env: TeamEnv,
        eval_env: TeamEnv,
        schedule: Schedule | None = None,
    ) -> None:
        self.config, self.policy, self.spec = config, policy, env.spec
        self.peers = Peers(config.processes, config.device)
        self.peers.copy_from_rank_zero(list(policy.state_dict().values()))
        self._replay: Any  # It comes first, to refuse a batch that is too large before the optimiser loads.
        self._replay, self._batch_size = make_replay(config, env, policy)
        try:
            self.learner = config.algo.make_learner(policy)
        except ValueError as error:
            raise UsageError(str(error)) from None
        self._statistics: list[Any] = []
        """The running statistics that every process takes from rank 0."""
        self.step = self.updates = self._episodes = 0
        self.rows: list[dict[str, Any]] = []
        self.seconds = {"collect": 0.0, "update": 0.0, "evaluate": 0.0}
        self.schedule = schedule or schedule_for(self.learner, config.algo.needs)
        if self.peers.count > 1:
            self._share_gradients()
        self._eval_env, self.evaluator = eval_env, evaluator_for(config.algo)(config, eval_env)
        self._env, self.front = env, self.evaluator.front
        self.random_play: dict[str, Any] = {}
        weights = getattr(policy, "default_preference", config.algo.weights or [1] * self.spec.n_objectives)
        self._health = Health(config, np.array(weights, float), speaks=self.peers.rank == 0)
        seed = stream_seed(config.seed, OTHER_RANKS + self.peers.rank) if self.peers.rank else config.seed
        self._rng = np.random.default_rng(stream_seed(seed, SAMPLING))
        self._collector = TeamCollector(
            TianshouPolicy(policy, seed=stream_seed(seed, EXPLORATION)),
            env,
            self._replay,
            seed=seed,
            on_step=self._after_step,
        )
        self._collector.reset()
        self._means = TrainingMeans()
        self._callbacks: Sequence[object] = ()
        self._stopping = False

    @property
    def replay_bytes(self) -> int:
        """The memory that the full replay takes."""
        return self._replay.nbytes

    @property
    def score(self) -> float | None:
        """The last evaluation's mean utility, or else its mean return, weighted by any `algo.weights`."""
        return self.evaluator.score(self.rows[-1]) if self.rows else None

    @property
    def best_score(self) -> float | None:
        """The highest possible `score`, if it is known."""
        return self.evaluator.best_score

    @property
    def finished(self) -> bool:
        """Whether the run has used its steps, reached `stop_at`, or been stopped."""
        return self._stopping or self.step >= self.config.steps or self.reached(self.config.stop_at)

    def reached(self, score: float | None) -> bool:
        """Say whether the last evaluation scored at least `score`."""
        return score is not None and self.score is not None and self.score >= score

    def stop(self) -> None:
        """End the run after the current iteration."""
        self._stopping = True

    def call_envs(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every copy of the environment, and return the results of the training copies.

        The copies that evaluate are called too, unless `evaluation=False` is given. Wrappers are searched.
        """
        envs = self._envs(kwargs.pop("evaluation", True))
        return [env.call(name, *args, **kwargs) for env in envs][0]  # noqa: RUF015 (all must be called)

    def set_env_attr(self, name: str, value: Any, *, evaluation: bool = True) -> None:
        """Set an attribute of every copy, likewise."""
        for env in self._envs(evaluation):
            env.set_attr(name, value)

    def run(self, callbacks: Sequence[object] = ()) -> None:
        """Iterate the schedule until the run is finished. The untrained and final policies are evaluated.

        Each of the `callbacks` has the hooks of `Callback`.
        """
        self._callbacks = callbacks
        self._health.length = self._health.length or round(self.random_play.get("length_mean", 0))
        self._call("on_start")
        if not self.rows:
            self.evaluate()
        while not self.peers.anyone(self.finished):
            self.schedule.iterate(self)
            self._call("on_iteration_end")
        self._stopping = self._stopping or not self.finished  # Another process was stopped.
        if self.rows[-1]["step"] != self.step:
            self.evaluate()
        if self.updates and self.score is not None:
            error = self.evaluator.score_error(self.rows[-1])
            self._health.check_end(self.score, error, self.random_play, self.best_score)
        self._call("on_end")

    def collect(self, steps: int | None) -> tuple[float, float]:
        """Add at least `steps` exploring steps to the replay, or with None one whole episode of each copy.

        Return the steps that were made and the episodes that ended, as means over the processes.
        """
        with self._timing("collect"):
            self._collector.policy.explore_at = self.step
            stats = (
                self._collector.collect_round() if steps is None else self._collector.collect(n_step=steps)
            )
            made, ended = self.peers.totals(stats.n_collected_steps, stats.n_collected_episodes)
        self.step, self._episodes = self.step + made, self._episodes + ended
        for episode in stats.episodes:
            self._means.add({"return_mean": episode.total.squeeze(), "length_mean": episode.length})
            self._means.add({f"info/{name}": number for name, number in episode.info.items()})
            self._health.add_episode(episode)
            self._call("on_episode_end", episode)
        return made / self.peers.count, ended / self.peers.count

    def can_update(self) -> bool:
        """Say whether each process's replay holds a batch."""
        return not self.peers.anyone(not self._replay.can_sample(self._batch_size))

    def update(self, count: int) -> None:
        """Learn from `count` batches of the replay."""
        with self._timing("update"):
            self.learner.env_steps, by_error = self.step, self.config.replay.priority == "error"
            for _ in range(count):
                batch = self._replay.sample(self._batch_size, self._rng)
                self._means.add(*self._call("on_update_start", batch))
                update = self.learner.update(batch, priorities=by_error)
                if by_error:
                    self._set_priorities(batch, update.priorities)
                self.updates += 1
                self._means.add(update.metrics, *self._call("on_update_end", batch, update))
            self.peers.copy_from_rank_zero(self._statistics)
        self._call("on_updates_end")

    def evaluation_is_due(self, before: int) -> bool:
        """Say whether one has come due since the step `before`, and is within `eval.share`."""
        settings, last = self.config.eval, self.rows[-1] if self.rows else None
        if not passed(settings.every, before, self.step):
            return False
        if settings.share is None or last is None:
            return True
        # An untrained team is often stuck until the time limit, and must not use up the whole curve.
        wait = min(self.evaluator.steps_played(last) / settings.share, self.config.steps / 2)
        return self.step - last["step"] >= wait

    def evaluate(self) -> None:
        """Play the evaluation episodes greedily, and add a row to the log."""
        with self._timing("evaluate"):
            on_step = functools.partial(self._call, "on_eval_step")
            own = self.evaluator.during_training(self.policy, on_step) if self.peers.rank == 0 else None
            scores = self.peers.exchange(own)[0]
        scores |= {f"info/{name}": number for name, number in scores.pop("info", {}).items()}
        row = {
            "step": self.step,
            "episodes": self._episodes,
            "updates": self.updates,
            "seconds": round(sum(self.seconds.values()), 3),
            **{f"eval/{name}": value for name, value in scores.items()},
            **{f"train/{name}": mean for name, mean in self._means.take(self.peers).items()},
        }
        self.rows.append(row)
        self._health.check_row(row, self._expected_return(row))
        self._call("on_eval_end", row)

    def returns_at(self, policy: Policy, preferences: np.ndarray) -> np.ndarray:
        """Return the mean discounted returns [N, K] of greedy play at N preferences, for an outer loop."""
        config = self.config
        seeds = evaluation_seeds(config.seed, BETWEEN_ROUNDS, config.front.episodes)
        with self._timing("evaluate"):
            return returns_at(policy, self._eval_env, preferences, seeds, config.front_gamma).mean(1)

    def state_dict(self) -> dict[str, Any]:
        """Return all that the rest of the run depends on, as nested arrays, tensors and plain values."""
        return {
            "policy": self.policy.state_dict(),
            "learner": self.learner.state_dict(),
            "replay": self._replay.state_dict(),
            "collector": self._collector.state_dict(),
            "schedule": self.schedule.state_dict(),
            "rng": self._rng.bit_generator.state,
            "counts": [self.step, self._episodes],
            "updates": self.updates,
            "rows": self.rows,
            "seconds": self.seconds,
            "since_row": self._means.sums,
            "device": self.config.device,
            "random_play": self.random_play,
            "health": self._health.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from `state`, and warn if that cannot be exact."""
        self.policy.load_state_dict(state["policy"])
        self.learner.load_state_dict(state["learner"])
        if "replay" in state:
            self._replay.load_state_dict(state["replay"])
        self.step, self._episodes = state.get("counts", state["collector"]["counts"])
        self.schedule.load_state_dict(state["schedule"])
        self._rng.bit_generator.state = state["rng"]
        self.updates, self.rows, self.seconds = state["updates"], state["rows"], state["seconds"]
        self._means.sums = state["since_row"]
        self.random_play = state.get("random_play", {})
        self._health.load_state_dict(state.get("health"))
        if state["device"] != self.config.device:
            log.warning(
                f"The run continues inexactly: it moves from {state['device']} to {self.config.device}."
            )
        elif self.policy.device.type != "cpu":
            log.info(
                f"The run may continue inexactly: {self.config.device} adds some numbers in no fixed order, "
                "so its runs do not repeat bit for bit."
            )
        try:
            self._collector.load_state_dict(state["collector"])
            if "replay" not in state and not self.finished:
                raise InexactRestore("its replay was dropped when it finished")
        except InexactRestore as error:
            log.warning(f"The run continues inexactly, from new episodes: {error}.")
            self._collector.reset_env()

    def _share_gradients(self) -> None:
        try:
            self.schedule.check_several_processes()
            self.learner.share_gradients(self.peers.add_up)
        except NotImplementedError as error:
            raise UsageError(
                f"{self.config.algo.name} cannot train in several processes: {error} Run it without torchrun."
            ) from None
        self._statistics = running_statistics(self.policy)

    def _envs(self, evaluation: bool) -> list[TeamEnv]:
        """Return the environments that a callback is about to change."""
        if evaluation:
            self.random_play = {}  # It was measured on the task as it was.
        else:
            self._health.trains_on_another_task()
        return [self._env, self._eval_env] if evaluation and self._eval_env is not self._env else [self._env]

    def _expected_return(self, row: Mapping[str, Any]) -> float | None:
        if "eval/predicted_utility" in row:
            return row["eval/predicted_utility"]
        return self.learner.in_task_units(row["train/value_mean"]) if "train/value_mean" in row else None

    def _after_step(self, step: PlayedStep) -> None:
        self._health.add_step(step.outcome)
        if self.config.replay.priority == "insertion":
            batch = self._replay.newest()
            self._set_priorities(batch, self.learner.priorities(batch))
        self._call("on_step", step)

    def _set_priorities(self, batch: Mapping[str, Any], errors: Any) -> None:
        self._replay.update_priorities(batch["index"], errors.cpu().numpy())

    def _call(self, hook: str, *args: Any) -> list[Any]:
        return [getattr(callback, hook)(self, *args) for callback in self._callbacks]

    @contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - started
