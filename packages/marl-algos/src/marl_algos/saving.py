"""Policies as safetensors files, with their settings as JSON in the header. Nothing is pickled."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from marl_algos.interfaces import Policy, Sizes, is_built_in
from marl_algos.plugins import find_class, package_offering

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
        header["package"] = package_offering(kind.name)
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
