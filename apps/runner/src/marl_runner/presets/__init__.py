"""Named settings. A package adds its own by naming a module with TOML files in the entry point `GROUP`."""

import functools
from dataclasses import dataclass
from importlib import metadata, resources
from typing import Any

from marl_runner.settings.files import parse_toml

GROUP = "marl.presets"


@dataclass(frozen=True)
class Preset:
    description: str
    tuned_for: list[str]
    """The algorithms that get this preset when only they and its environment are named."""
    settings: dict[str, Any]
    family: tuple[str, ...] = ()
    """It also serves the environments whose names begin with one of these, unless they have their own."""


@functools.cache
def list_presets() -> dict[str, Preset]:
    presets = {}
    # The runner's own come last, so that no other package can replace them.
    for entry in sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.value == __name__):
        for file in resources.files(entry.value).iterdir():
            if file.name.endswith(".toml"):
                values = parse_toml(file.read_text(encoding="utf-8"))
                description, tuned_for = values.pop("description", ""), values.pop("tuned_for", [])
                family = values.pop("family", [])
                family = (family,) if isinstance(family, str) else tuple(family)
                presets[file.name.removesuffix(".toml")] = Preset(description, tuned_for, values, family)
    return dict(sorted(presets.items()))
