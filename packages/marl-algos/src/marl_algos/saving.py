"""Policies as safetensors files, with their settings as JSON in the header. Nothing is pickled."""

import dataclasses
import inspect
import json
import os
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from marl_algos.interfaces import OWN_PACKAGES, Algorithm, Policy, Sizes, is_built_in

FORMAT = 1


def save_policy(
    policy: Policy, path: str | os.PathLike[str], *, notes: Mapping[str, Any] | None = None
) -> None:
    """Write `policy` to `path`. A file that is already there is replaced whole or not at all.

    `notes` are any values that JSON can hold. `load_policy` returns them as `policy.notes`.
    """
    header = {
        "format": FORMAT,
        "algorithm": policy.algorithm.name,
        "settings": dataclasses.asdict(policy.algorithm),
        "task": dataclasses.asdict(policy.task),
        "notes": dict(policy.notes if notes is None else notes),
    }
    if not is_built_in(kind := type(policy.algorithm)):
        # Only ever shown, to say what to install. A file must not be able to choose what is imported.
        packages = [_package_of(entry) for entry in _entry_points(kind.name)]
        header["package"] = packages[0] if packages else None
    tensors = {name: tensor.cpu().contiguous() for name, tensor in policy.state_dict().items()}
    partial = Path(f"{os.fspath(path)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(safetensors.torch.save(tensors, {"marl": json.dumps(header)}))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load_policy(path: str | os.PathLike[str], *, device: str | torch.device = "cpu") -> Policy:
    """Rebuild a policy from a file of `save_policy`, such as a run's policy.safetensors.

    The algorithm of an installed plug-in is imported by itself.
    """
    if Path(path).is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name the file in it, such as policy.safetensors.")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {})["marl"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        version, name = header["format"], header["algorithm"]
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged or is not a saved policy ({error}).") from error
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, but this release reads up to {FORMAT}. Upgrade marl-algos."
        )
    if (kind := find_class(name)) is None:
        if package := header.get("package"):
            raise ValueError(
                f"{path} holds a {name!r} policy, from the plug-in {package}. Install that first."
            )
        raise ValueError(f"{path} holds a {name!r} policy. Import the package that defines it first.")
    try:
        algorithm = kind(**header["settings"])
        policy = algorithm.make_policy(Sizes(**header["task"]), seed=0)
        policy.load_state_dict(tensors)
        policy.notes = header["notes"]
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        release = f"another release of {header['package']}" if header.get("package") else "a newer release"
        raise ValueError(f"{path} is damaged, or comes from {release} ({error}).") from error
    return policy.to(device)


def find_class(name: str) -> type[Algorithm] | None:
    """Return the algorithm called `name`: a built-in one, or else a plug-in's, or else any imported one."""
    imported = Algorithm.named.get(name)
    if is_built_in(imported) or not (entries := _entry_points(name)):
        return imported
    entries = [entry for entry in entries if entry.value.partition(":")[0] in OWN_PACKAGES] or entries
    packages = " and ".join(sorted(map(_package_of, entries)))
    if len(entries) > 1:
        raise ValueError(f"The algorithm {name!r} is claimed by {packages}. Uninstall or rename one.")
    broken = f"The algorithm {name!r} of {packages} is broken: {entries[0].value}"
    try:
        kind = entries[0].load()
    except (Exception, SystemExit) as error:
        raise ValueError(f"{broken} raised {error!r} on import. Mend or reinstall that package.") from error
    if fault := _fault_of(kind, name):
        raise ValueError(f"{broken} {fault}.")
    return kind


def _entry_points(name: str) -> list[metadata.EntryPoint]:
    return list(metadata.entry_points(group="marl.algorithms", name=name))


def _package_of(entry: metadata.EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.value


def _fault_of(kind: Any, name: str) -> str | None:
    """Say why `kind` cannot be the algorithm `name`, if it cannot."""
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        return "is not a subclass of marl_algos.Algorithm. Name the class itself"
    if (own := getattr(kind, "name", None)) != name:
        return f'has the name {own!r}. Set name = "{name}" in the class, or rename the entry point'
    if inspect.isabstract(kind):
        return f"lacks {', '.join(sorted(kind.__abstractmethods__))}. Define it"
    if inspect.get_annotations(kind) and "__dataclass_fields__" not in vars(kind):
        return "is not a dataclass, so its settings would be lost. Add @dataclass(frozen=True, kw_only=True)"
    if any(setting.name == "name" for setting in dataclasses.fields(kind)):
        return f'makes its name a setting. Write name = "{name}", without a type'
    return None
