"""Look at a task before training on it, and choose the settings that the user left open."""

import dataclasses

import numpy as np
import torch

from marl_algos.parts import Glimpse
from marl_envs.parts import RandomPlay, play_at_random
from marl_runner.collection.envs import Factory, open_env
from marl_runner.collection.views import open_with_view
from marl_runner.fitting import check_objectives
from marl_runner.settings.layers import Layer
from marl_runner.settings.loading import keys_of, resolve
from marl_runner.settings.schema import Config

EVALUATION_SHARE = 0.1


def random_steps(config: Config) -> int:
    """Return the steps of random play that a run of this length can afford."""
    return int(np.clip(config.steps // 20, 250, 4000))


def open_keys(config: Config) -> set[str]:
    """Return the `auto` keys of a run that is yet to be fitted, less any that were changed from Python."""
    if not config.fit:
        return set()
    given = {key: config.get(key) for key in ("steps", *keys_of(config)) if key not in config.auto}
    usual = resolve({"algo.name": type(config.algo), **given})
    return {key for key in keys_of(config) if key in config.auto and config.get(key) == usual.get(key)}


def choose_settings(config: Config, factory: Factory | None, keys: set[str]) -> tuple[Layer, RandomPlay]:
    """Return values for some of the `keys`, and the random play that they rest on."""
    collect = dataclasses.replace(config.collect, envs=1, workers=min(config.collect.workers, 1))
    view, env = open_with_view(
        config.env, keys, lambda own: open_env(own, collect, factory, config.algo.needs)
    )
    with env:
        played = play_at_random(env, random_steps(config))
    check_objectives(config, played.spec)
    keys = keys if played.spec.discount is None else keys - {"algo.gamma"}
    chosen = config.algo.defaults_for(_glimpse(config, keys, played)) | _evaluation(config, keys, played)
    return view | {key: value for key, value in chosen.items() if key in keys}, played


def _glimpse(config: Config, keys: set[str], played: RandomPlay) -> Glimpse:
    vectors = [played.obs, played.state] if played.spec.has_state else [played.obs]
    return Glimpse(
        steps=config.steps // config.processes,
        given={key: config.get(key) for key in keys_of(config) if key not in keys},
        rewards=torch.from_numpy(np.concatenate(played.rewards)),
        lengths=tuple(played.lengths),
        terminated=played.terminated,
        spreads=torch.from_numpy(np.concatenate([own.spread for own in vectors])),
        means=torch.from_numpy(np.concatenate([own.mean for own in vectors])),
        is_binary=all(own.is_binary for own in vectors),
    )


def _evaluation(config: Config, keys: set[str], played: RandomPlay) -> Layer:
    """Keep each evaluation to a small part of the run, and let long ones come more rarely."""
    usual = float(np.mean(played.lengths))
    # A team that has learned may last much longer than random play, and so may one that is stuck.
    longest = usual if len(set(played.lengths)) == 1 else min(10 * usual, played.spec.max_steps)
    chosen: Layer = {
        "eval.episodes": int(np.clip(max(0.02 * config.steps, 400) / longest, 4, config.eval.episodes))
    }
    if config.algo.multi_objective:
        each = 0.1 * config.steps / (config.front.preferences * usual)
        chosen["front.episodes"] = int(np.clip(each, 1, config.front.episodes))
    return chosen | ({"eval.share": EVALUATION_SHARE} if "eval.every" in keys else {})
