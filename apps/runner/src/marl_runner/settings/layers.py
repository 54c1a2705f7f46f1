"""Presets, files and flags as layers of dotted keys, each overriding those below it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from marl_algos.settings import rules_of
from marl_envs.lookup import is_built_in, suggest
from marl_runner.errors import UsageError
from marl_runner.registry import ALGORITHMS, DEFAULT_ALGORITHM, algorithm_plugins, find_algorithm
from marl_runner.settings.files import read_toml
from marl_runner.settings.presets import list_presets, preset_plugins
from marl_runner.settings.schema import FORMAT, TABLES, Config, EnvSettings
from marl_runner.settings.values import convert

Layer = dict[str, Any]
Source = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def flatten(pairs: Iterable[tuple[str, Any]]) -> Layer:
    """Return nested or dotted keys as dotted ones. `algo` and `env` alone are short for their names."""
    layer: Layer = {}
    for key, value in pairs:
        key = str(key).strip()
        if isinstance(value, Mapping) and key in ("algo", *TABLES, "env.args"):
            entries = flatten((f"{key}.{name}", item) for name, item in value.items())
        else:
            entries = {f"{key}.name" if key in ("algo", "env") else key: value}
        if repeated := sorted(entries.keys() & layer.keys()):
            raise UsageError(f"{repeated[0]} is set twice. Keep one.")
        layer |= entries
    return layer


def combine(source: Source, overrides: Layer, inherited: Callable[[Path], Layer]) -> tuple[Layer, str | None]:
    """Return `overrides` on top of `source`, on top of whatever fills its gaps; and the preset among them.

    `inherited` returns the settings that come with the saved weights that `init_from` names.
    """
    if isinstance(source, str) and source in list_presets():
        return _on_preset(source, [overrides]), source
    layer = flatten(_read(source).items())
    if "format" in layer:  # A saved config is complete. No preset, then or now, may change it.
        check_format(layer.pop("format"), "These settings")
        return _stack([layer, overrides]), None
    layers = [layer, overrides]
    if start := convert("init_from", _stack(layers).get("init_from"), str | None):
        layers.insert(0, inherited(Path(start).expanduser()))
    if tuned := _tuned(chosen := _stack(layers)):
        return _on_preset(tuned, layers), tuned
    return _stack([{"algo.name": chosen.get("algo.name") or DEFAULT_ALGORITHM}, *layers]), None


@contextmanager
def naming_package_of(preset: str | None) -> Iterator[None]:
    """Add to a mistake that the settings came in part from another package's preset."""
    try:
        yield
    except UsageError as error:
        if preset and (package := list_presets()[preset].package):
            error.add_note(f"These settings start from the preset {preset!r} of {package}.")
        raise


def _on_preset(name: str, layers: list[Layer]) -> Layer:
    with naming_package_of(name):
        return _stack([flatten(list_presets()[name].settings.items()), *layers])


def check_format(version: Any, what: str) -> None:
    if type(version) is not int or not 1 <= version <= FORMAT:
        raise UsageError(
            f"{what}: format {version!r} is unknown; this release reads up to {FORMAT}. Upgrade marl."
        )


def _read(source: Source) -> Mapping[str, Any]:
    if isinstance(source, Config):
        return source.to_dict()
    if source is None or isinstance(source, Mapping):
        return source or {}
    path = Path(source).expanduser()
    if source in preset_plugins().refused and not path.is_file():
        raise UsageError(preset_plugins().refused[str(source)])
    if path.is_dir():
        raise UsageError(
            f"{path} is a folder. Repeat its run with {path / 'config.toml'}, "
            "or continue it with `marl resume`."
        )
    if "=" in path.name and not path.exists():
        raise UsageError(f"Each setting needs its own flag, as in --set {source}.")
    if source in (*ALGORITHMS, *algorithm_plugins().usable) and not path.exists():
        raise UsageError(f"{source} is an algorithm, not a preset. Use --algo {source}.")
    if not path.suffix and not path.exists():
        error = UsageError(f"Unknown preset {str(source)!r}. {suggest(str(source), list_presets())}")
        for problem in preset_plugins().refused.values():  # It may be among those that could not be found.
            error.add_note(problem)
        raise error
    return read_toml(path)


def _stack(layers: list[Layer]) -> Layer:
    """Merge upwards. Naming another environment or algorithm drops what belonged to the old one alone."""
    merged: Layer = {}
    for layer in layers:
        old, new = merged.get("env.name"), layer.get("env.name")
        if old and new and old != new:
            merged = {key: value for key, value in merged.items() if not key.startswith("env.")}
        old, new = merged.get("algo.name"), layer.get("algo.name")
        if old and new and old != new:
            # The settings that tell two variants apart must follow the name.
            defining = (*find_algorithm(old).defining_settings, *find_algorithm(new).defining_settings)
            foreign = algo_keys(old) - algo_keys(new) | {f"algo.{name}" for name in defining}
            merged = {key: value for key, value in merged.items() if key not in foreign}
        merged |= layer
    return merged


def algo_keys(algorithm: Any) -> set[str]:
    """Return the dotted keys of the settings that mean something to an algorithm."""
    kind = find_algorithm(algorithm)
    return {f"algo.{name}" for name in rules_of(kind) if name not in kind.unused_settings}


def _tuned(chosen: Layer) -> str | None:
    """Return the preset tuned for the chosen pair, or for the environment if no algorithm was chosen."""
    env, algorithm = chosen.get("env.name", EnvSettings.name), chosen.get("algo.name")
    wants_graph, candidates = chosen.get("algo.encoder") == "graph", []
    for title, preset in list_presets().items():
        if preset.package and not algorithm and is_built_in(str(env)):
            continue  # Installing a package must not change which algorithm a built-in task gets.
        try:
            layer = flatten(preset.settings.items())
        except UsageError:
            continue  # It is reported when it is named.
        is_own = layer.get("env.name") == env
        if is_own or str(env).startswith(preset.family):
            # The kind of encoder matters most. Without an algorithm, a family's first preset speaks for it.
            rank = (layer.get("algo.encoder") == "graph") != wants_graph, bool(algorithm) and not is_own
            candidates.append(((preset.package is not None, *rank), title, preset, layer))
    for _, title, preset, layer in sorted(candidates, key=lambda candidate: candidate[0]):
        name = algorithm or layer.get("algo.name", "")
        if name not in preset.tuned_for:
            continue
        # Weights without an algorithm ask for one fixed trade-off.
        if algorithm or "algo.weights" not in chosen or not find_algorithm(name).multi_objective:
            return title
    return None
