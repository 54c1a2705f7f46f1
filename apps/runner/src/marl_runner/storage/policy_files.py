"""Finding and reading the policy that a user names."""

import logging
from pathlib import Path
from typing import Any

import marl_algos
from marl_algos import Policy
from marl_runner.devices import resolve_device
from marl_runner.errors import UsageError
from marl_runner.storage.class_files import given_classes, import_classes, replace_classes
from marl_runner.storage.folder import PathLike, RunFolder

log = logging.getLogger("marl")


def read_policy(path: PathLike, *, best: bool = False, device: str = "cpu", algo: Any = None) -> Policy:
    """Return the policy in a file, or the last or `best` policy of a run folder.

    A user's classes come from `algo`, or else from the files that the run's config.toml names.
    """
    device = resolve_device(device)
    file = Path(path).expanduser()
    if file.is_dir():
        file = RunFolder(file).best if best else RunFolder(file).policy
    elif best and file.is_file() and file.name != RunFolder(file).best.name:
        log.warning(f"--best has no effect: {file} is one policy. Give its run's folder to get the best.")
    if not file.is_file() or file.suffix != ".safetensors":
        raise UsageError(f"There is no policy at {file}. Give the folder that `marl train` wrote.")
    try:
        saved = RunFolder.holding(file).read_config()
    except UsageError:  # The file stands alone, or its run's settings are damaged.
        classes = list(given_classes(algo).values())
    else:
        replace_classes(saved, algo)
        classes = import_classes(saved["algo"])
    try:
        return marl_algos.load_policy(file, device=device, classes=classes)
    except ValueError as error:
        raise UsageError(str(error)) from error
