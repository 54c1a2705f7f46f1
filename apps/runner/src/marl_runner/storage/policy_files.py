"""Finding and reading the policy that a user names."""

from pathlib import Path
from typing import Any

import marl_algos
from marl_algos import Policy
from marl_runner.devices import check_device
from marl_runner.errors import UsageError
from marl_runner.storage.class_files import given_classes, import_classes, replace_classes
from marl_runner.storage.folder import PathLike, RunFolder


def read_policy(path: PathLike, *, best: bool = False, device: str = "cpu", algo: Any = None) -> Policy:
    """Return the policy in a file, or the last or `best` policy of a run folder.

    A user's classes come from `algo`, or else from the files that the run's config.toml names.
    """
    check_device(device)
    file = Path(path).expanduser()
    if file.is_dir():
        file = RunFolder(file).best if best else RunFolder(file).policy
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
