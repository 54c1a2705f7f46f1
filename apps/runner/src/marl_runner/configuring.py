"""`load_config`: the settings of a run, which may start from those of saved weights."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marl_envs.lookup import env_plugins, is_built_in, is_continuous
from marl_runner.errors import UsageError
from marl_runner.picking import fitting_algorithm
from marl_runner.registry import algorithm_plugins
from marl_runner.settings.algorithms import bound_to_weights
from marl_runner.settings.identity import Factory
from marl_runner.settings.layers import Layer, Source, combine, flatten, naming_package_of, without
from marl_runner.settings.loading import keys_of, resolve
from marl_runner.settings.presets import preset_plugins
from marl_runner.settings.schema import GRAPH_LIMITS, VIEW, Config, EnvSettings
from marl_runner.settings.tasks import TaskRecord
from marl_runner.storage.folder import RunFolder

REWARD_UNITS = {
    f"algo.{name}" for name in ("reward_unit", "reward_offset", "fixed_length", "normalise_reward")
}


def load_config(source: Source = None, settings: Mapping[str, Any] | None = None) -> Config:
    """Resolve and check the settings of a run.

    Args:
        source: A preset's name, the path of a TOML file, a dictionary laid out like one, or a `Config`.
            What a file or dictionary leaves out comes from the preset tuned for its algorithm and
            environment, if there is one, and then from the defaults. `train` may yet replace defaults
            with values that suit the task: see `Config.fit`. If nothing names an algorithm, one copy of the
            environment is built, to pick one that fits its actions.
        settings: Overrides with dotted keys, such as {"algo.gamma": 0.95}.
    """
    return load_with_preset(source, settings)[0]


def load_with_preset(
    source: Source, settings: Mapping[str, Any] | None, factory: Factory | None = None
) -> tuple[Config, str | None]:
    """Return that, and the name of the preset that it starts from. A `factory` builds the environment."""
    pick = functools.partial(fitting_algorithm, factory=factory)
    layer, preset, asked = combine(source, flatten((settings or {}).items()), _inherited, pick)
    with naming_package_of(preset):
        config = resolve(dict(layer))
        if "given" not in layer:  # Else the settings are those of a `Config`, or of a saved run.
            if config.init_from is not None:
                view, network = _needed_by_weights(Path(config.init_from), config)
                # A preset may have been tuned anew since it trained these weights.
                network = without(network, set(asked)) if source == preset else {}
                config = resolve(dict(layer := view | layer | network))
            # Presets and our own discrete tasks were tuned with the plain defaults.
            is_tuned = preset or (is_built_in(config.env.name) and not is_continuous(config.env.name))
            fit = config.fit if "fit" in layer else not is_tuned
            given = tuple(key for key in keys_of(config) if key in layer)
            config = dataclasses.replace(config, fit=fit, given=given)
    config = dataclasses.replace(config, asked=tuple(dict.fromkeys(key for key in asked if "." in key)))
    for name, claims in (
        (config.algo.name, algorithm_plugins()),
        (config.env.name, env_plugins()),
        (preset, preset_plugins()),
    ):
        if name in claims.ignored:  # The user may well have meant the plug-in's.
            warnings.warn(claims.ignored[name], stacklevel=1)
    return config, preset


def _needed_by_weights(path: Path, config: Config) -> tuple[Layer, Layer]:
    """Return by dotted key how a saved policy is shown its task, and the settings that bind its weights.

    The discount is left out, as it changes no network; and so is all of another algorithm than `config`'s.
    """
    from marl_runner.storage.policy_files import read_policy  # It imports torch.

    policy, kind = read_policy(path), type(config.algo)
    bound = bound_to_weights(kind) - {"algo.gamma"} if type(policy.algorithm) is kind else set()
    return view_of(policy.notes), {key: getattr(policy.algorithm, key.removeprefix("algo.")) for key in bound}


def view_of(notes: Mapping[str, Any]) -> Layer:
    """Return how a policy with these `notes` is shown its task. One without a record of it sees all."""
    plain = {name: getattr(EnvSettings, name) for name in VIEW if name not in ("image_layout", "one_hot")}
    view = plain | notes.get("layout", {}).get("view", {})
    return flatten([("env", {name: value for name, value in view.items() if name not in GRAPH_LIMITS})])


def _inherited(start: Path, own: Layer) -> Layer:
    """Return the environment and the algorithm of the saved weights, less what suited only their own run.

    `own` holds the user's settings.
    """
    from marl_runner.storage.policy_files import read_policy  # It imports torch.

    policy, run = read_policy(start), RunFolder.holding(start)
    algorithm = policy.algorithm
    anew = set(policy.notes.get("auto", ())) - bound_to_weights(type(algorithm))
    anew |= REWARD_UNITS if anew & REWARD_UNITS else set()
    kept = [
        setting.name
        for setting in dataclasses.fields(algorithm)
        if "share_of_run" not in setting.metadata and f"algo.{setting.name}" not in anew
    ]
    algo = {"name": type(algorithm), **{name: getattr(algorithm, name) for name in kept}}
    if run.has_settings:
        env = run.read_config().get("env", {})
        measured = [name for name in GRAPH_LIMITS if f"env.{name}" in anew]  # The graphs may now be larger.
        return flatten([("algo", algo), ("env", {name: env[name] for name in env if name not in measured})])
    task = TaskRecord.read(policy.notes)
    if task and not ("env.name" in own or is_built_in(task.name)):  # A lone file may name no code to import.
        raise UsageError(f"{start} was trained on {task.name}, but is away from its run. Give --env.")
    return flatten([("algo", algo)]) | (task.settings_for(own) if task else {})
