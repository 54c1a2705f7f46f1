"""Play an environment at random, and report what training would see."""

import time
import zlib
from dataclasses import dataclass, field

import numpy as np

from marl_envs.frames import Frame
from marl_envs.interface import EnvSpec, Outcome, TeamEnv
from marl_envs.seeds import episode_seed

LARGE_OBSERVATION = 100.0
LARGE_REWARD = 100.0


@dataclass(frozen=True, kw_only=True)
class EnvReport:
    """What `check_env` found."""

    spec: EnvSpec
    actions_per_agent: list[int]
    episodes: int
    terminated: int
    """How many of the episodes; the rest were truncated."""
    length_mean: float
    return_mean: list[float]
    """One per objective."""
    reward_range: tuple[float, float]
    obs_range: tuple[float, float]
    legal_share: float
    """Of the present agents' own actions; 1 if no mask ever forbade one."""
    present_share: float
    """Of the team's slots; 1 if no agent was ever absent."""
    steps_per_second: float
    repeats_from_seed: bool
    warnings: list[str]


def check_env(env: TeamEnv, *, episodes: int = 10) -> EnvReport:
    """Play `episodes` with uniformly random legal actions on the first copy of `env`.

    A fault that would stop a run raises `EnvError` or `EnvCrash`. Anything that would only make it
    learn badly or resume inexactly becomes one of the report's warnings.
    """
    if episodes < 1:
        raise ValueError(f"episodes={episodes} must be at least 1.")
    seeds = [episode_seed(0, 0, episode) for episode in range(episodes)]
    _play(env, seeds[0])  # Compilation and other first-call costs stay out of the speed.
    played = [_play(env, seed) for seed in seeds]
    repeats = all(
        _play(env, seed).checksum == episode.checksum and _starts_alike(env, seed)
        for seed, episode in zip(seeds[:3], played, strict=False)
    )

    rewards = np.concatenate([episode.rewards for episode in played])
    alive = np.concatenate([episode.alive for episode in played])
    n_legal = np.concatenate([episode.n_legal for episode in played])
    actions_per_agent = [actions.size for actions in env.layout.actions]
    obs_range = (min(episode.obs_low for episode in played), max(episode.obs_high for episode in played))
    agent_rewards = [reward for episode in played for reward in episode.agent_rewards]
    doubts = {
        "The same seed and actions gave different episodes, so runs will not repeat or resume exactly. "
        "Draw all randomness from the seed given to reset(), and keep nothing between episodes.": not repeats,
        "The rewards look competitive: when one agent gains, another loses. Training maximises one team "
        "reward, in which opposed rewards cancel. Script the opponents inside the environment.": bool(
            agent_rewards and _looks_competitive(np.concatenate(agent_rewards))
        ),
        "Random play never earned a reward, so learning may be slow to start.": not rewards.any(),
        f"Observations exceed {LARGE_OBSERVATION:g} in size. Scale them, or set algo.normalise_obs=true.": (
            max(map(abs, obs_range)) > LARGE_OBSERVATION
        ),
        f"Rewards exceed {LARGE_REWARD:g} in size. Scale them, or set algo.normalise_reward=true.": (
            np.abs(rewards).max() > LARGE_REWARD
        ),
    }
    return EnvReport(
        spec=env.spec,
        actions_per_agent=actions_per_agent,
        episodes=episodes,
        terminated=sum(episode.terminated for episode in played),
        length_mean=len(rewards) / episodes,
        return_mean=(rewards.sum(0, np.float64) / episodes).tolist(),
        reward_range=(float(rewards.min()), float(rewards.max())),
        obs_range=obs_range,
        legal_share=float((n_legal / actions_per_agent)[alive].mean()),
        present_share=float(alive.mean()),
        steps_per_second=len(rewards) / sum(episode.seconds for episode in played),
        repeats_from_seed=repeats,
        warnings=[doubt for doubt, applies in doubts.items() if applies],
    )


@dataclass
class _Episode:
    """A summary that stays small even if observations are large."""

    rewards: list[np.ndarray] = field(default_factory=list)
    agent_rewards: list[np.ndarray] = field(default_factory=list)
    alive: list[np.ndarray] = field(default_factory=list)
    n_legal: list[np.ndarray] = field(default_factory=list)
    obs_low: float = np.inf
    obs_high: float = -np.inf
    checksum: int = 0
    seconds: float = 0.0
    terminated: bool = False

    def record(self, frame: Frame, outcome: Outcome) -> None:
        self.rewards.append(outcome.reward[0])
        if "agent_reward" in outcome.extras:
            self.agent_rewards.append(outcome.extras["agent_reward"])
        self.alive.append(frame["alive"][0])
        self.n_legal.append(frame["action_mask"][0].sum(-1))
        self.obs_low = min(self.obs_low, float(np.fmin.reduce(frame["obs"], None)))  # These skip NaN.
        self.obs_high = max(self.obs_high, float(np.fmax.reduce(frame["obs"], None)))
        for array in (*frame.values(), *outcome.frame.values(), outcome.reward):
            self.checksum = zlib.crc32(array.tobytes(), self.checksum)
        self.terminated = bool(outcome.terminated[0])


def _play(env: TeamEnv, seed: int) -> _Episode:
    rng, episode, copy = np.random.default_rng(seed), _Episode(), np.array([0])
    started = time.perf_counter()
    frame = env.reset([seed], copy)
    episode.seconds = time.perf_counter() - started
    while True:
        mask = frame["action_mask"]
        actions = np.where(mask, rng.random(mask.shape), -1.0).argmax(-1)
        started = time.perf_counter()
        outcome = env.step(actions, copy)
        episode.seconds += time.perf_counter() - started
        episode.record(frame, outcome)
        if outcome.done[0]:
            return episode
        frame = outcome.frame


def _starts_alike(env: TeamEnv, seed: int) -> bool:
    """Reset twice in a row. A task that spawns around its last positions rarely shows it otherwise."""
    first, second = (env.reset([seed], np.array([0])) for _ in range(2))
    return all(np.array_equal(first[name], second[name], equal_nan=True) for name in first)


def _looks_competitive(rewards: np.ndarray) -> bool:
    """Say whether the rewards [steps, A, K] of some pair of agents are opposed.

    That is so if they have opposite signs in most steps where both are paid, and do not simply rise
    and fall together around different levels.
    """
    rewards = rewards.transpose(0, 2, 1).reshape(-1, rewards.shape[1]).astype(np.float64)
    signs, deviations = np.sign(rewards), rewards - rewards.mean(0)
    agreement, both_paid = signs.T @ signs, np.abs(signs).T @ np.abs(signs)
    covariance = deviations.T @ deviations
    spread = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    opposite_signs = (agreement < -0.5 * both_paid) & (covariance <= 0.5 * spread)
    mirrored = (both_paid >= 10) & (covariance < -0.9 * spread)
    return bool((opposite_signs | mirrored).any())
