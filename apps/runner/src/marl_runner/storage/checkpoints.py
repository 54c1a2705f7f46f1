"""A trainer's state as one zip file of JSON and .npy arrays. Nothing is pickled, and CRCs reveal damage."""

import json
import logging
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from marl_runner.errors import UsageError
from marl_runner.settings.layers import check_format
from marl_runner.settings.schema import FORMAT
from marl_runner.shell import quoted
from marl_runner.storage.atomic import discard, move, replacing

log = logging.getLogger("marl")

KEEP = 2


def list_checkpoints(folder: Path) -> list[Path]:
    """Return the checkpoints in `folder`, newest first."""
    paths = [path for path in folder.glob("*.zip") if path.stem.isdigit()]
    return sorted(paths, key=lambda path: int(path.stem), reverse=True)


def save_checkpoint(folder: Path, step: int, state: Mapping[str, Any], keep: int = KEEP) -> None:
    """Write `state`, and only then remove all but the `keep` newest checkpoints."""
    folder.mkdir(exist_ok=True)
    for leftover in folder.glob("*.partial"):
        discard(leftover)
    with replacing(folder / f"{step:012}.zip") as file:
        write_state(file, state)
    for old in list_checkpoints(folder)[keep:]:
        discard(old)


def load_checkpoint(folder: Path) -> dict[str, Any]:
    """Return the state in the newest sound checkpoint. Damaged ones that it passed are set aside."""
    damaged: dict[Path, Exception] = {}
    for path in list_checkpoints(folder):
        try:
            state = read_state(path)
        except (UsageError, MemoryError, PermissionError):
            raise
        except Exception as error:  # Damaged bytes surface as almost any error of zipfile, zlib or numpy.
            damaged[path] = error
            continue
        for bad, problem in damaged.items():
            log.warning(f"{bad} is damaged ({problem}). Falling back to {path.name}.")
            move(bad, bad.with_suffix(".damaged"))
        return state
    found = (
        "; ".join(f"{path.name} is damaged: {error}" for path, error in damaged.items()) or "none is there"
    )
    raise UsageError(
        f"{folder} has no usable checkpoint ({found}). Restore one from a backup, or start a new run from "
        f"the saved weights with `marl train --init-from {quoted(folder.parent)}`."
    )


def write_state(file: BinaryIO, state: Mapping[str, Any]) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("state.json", json.dumps({"format": FORMAT, "state": _store(state, archive)}))


def read_state(file: Path | BinaryIO) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        saved = json.loads(archive.read("state.json"))
        check_format(saved["format"], str(file))
        return _restore(saved["state"], archive)


def _store(value: Any, archive: zipfile.ZipFile) -> Any:
    """Move the arrays in `value` to `archive`, and return the rest with their names in their places."""
    if isinstance(value, np.ndarray | torch.Tensor):
        name = f"{len(archive.filelist)}.npy"
        array = value if isinstance(value, np.ndarray) else value.detach().cpu().numpy()
        # Grids of bytes shrink tenfold, but floats barely do, and trying would take seconds.
        archive.compression = zipfile.ZIP_STORED if array.dtype.kind == "f" else zipfile.ZIP_DEFLATED
        with archive.open(name, "w", force_zip64=True) as member:
            np.save(member, array, allow_pickle=False)
        return {"$array" if array is value else "$tensor": name}
    if isinstance(value, Mapping):
        return {key: _store(item, archive) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_store(item, archive) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _restore(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_restore(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    if name := value.get("$array") or value.get("$tensor"):
        with archive.open(name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read():  # The CRC is checked on reaching the end.
                raise ValueError(f"{name} is longer than its header says")
        return array if "$array" in value else torch.from_numpy(array)
    return {key: _restore(item, archive) for key, item in value.items()}
