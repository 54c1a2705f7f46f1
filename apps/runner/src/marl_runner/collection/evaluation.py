"""Greedy play on episodes with fixed seeds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from marl_algos import Policy
from marl_envs import TeamEnv, episode_seed
from marl_runner.collection.episodes import Episode, Step, Tally, with_rows

# Copy numbers that no run has, so that these episodes are neither trained on nor shared with each other.
DURING_TRAINING, AFTER_TRAINING = 2**31, 2**31 + 1


def evaluation_seeds(seed: int, stream: int, episodes: int) -> list[int]:
    return [episode_seed(seed, stream, episode) for episode in range(episodes)]


def play(
    policy: Policy, env: TeamEnv, seeds: Sequence[int], on_step: Callable[[Step], object] | None = None
) -> list[Episode]:
    """Play one whole episode from each of the `seeds`, and no other, so that short ones count no more."""
    episodes = []
    for start in range(0, len(seeds), env.num_envs):
        batch = seeds[start : start + env.num_envs]
        playing, tally = (
            np.arange(len(batch)),
            Tally(len(batch), env.spec.n_objectives, policy.algorithm.gamma),
        )
        frame, memory = env.reset(batch, playing), None
        while len(playing):
            # Finished copies keep their row, as only the policy knows how its memory is laid out.
            decision = policy.act(frame, memory)
            actions, memory = decision.actions.cpu().numpy()[playing], decision.memory
            outcome = env.step(actions, playing)
            episodes += tally.add(outcome, playing)
            if on_step is not None:
                on_step(Step({name: array[playing] for name, array in frame.items()}, actions, outcome))
            frame, playing = with_rows(frame, playing, outcome.frame), playing[~outcome.done]
    return episodes


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Return the scores of `episodes`. Returns are numbers, or lists with several objectives."""
    totals = np.array([episode.total for episode in episodes])
    spread = totals.std(0, ddof=1) if len(episodes) > 1 else np.zeros(totals.shape[1])
    scores = {
        "episodes": len(episodes),
        "return_mean": totals.mean(0).squeeze().tolist(),
        "return_se": (spread / len(episodes) ** 0.5).squeeze().tolist(),
        "discounted_return_mean": np.mean([episode.discounted for episode in episodes], 0).squeeze().tolist(),
        "length_mean": float(np.mean([episode.length for episode in episodes])),
    }
    if episodes[0].won is not None:
        scores["win_rate"] = sum(bool(episode.won) for episode in episodes) / len(episodes)
    return scores
