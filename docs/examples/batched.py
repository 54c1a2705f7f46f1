"""A simulator that steps all its copies in one numpy call: Gymnasium's own batched CartPole."""

import gymnasium


def make_env(num_envs: int, max_episode_steps: int = 200) -> gymnasium.vector.VectorEnv:
    return gymnasium.make_vec(
        "CartPole-v1", num_envs, vectorization_mode="vector_entry_point", max_episode_steps=max_episode_steps
    )
