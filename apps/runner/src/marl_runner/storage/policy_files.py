"""Finding and reading the policy that a user names."""

import hashlib
import logging
import os
from pathlib import Path
from typing import Any

import marl_algos
from marl_algos import Policy
from marl_envs.lookup import suggest
from marl_runner.devices import resolve_device
from marl_runner.errors import UsageError
from marl_runner.storage.class_files import given_classes, import_classes, replace_classes, settings_of_team
from marl_runner.storage.folder import PathLike, RunFolder

log = logging.getLogger("marl")


def learned_teams(run: RunFolder) -> dict[str, Path]:
    """Return the folder of the policy that each learning team of a `run` plays, by the team's name."""
    teams = run.read_config().get("teams", {}) if run.has_settings else {}
    return {
        name: run.team(name if team.get("same_as", "none") == "none" else team["same_as"]).path
        for name, team in teams.items()
        if team.get("policy", "none") == "none"
    }


def team_path(path: PathLike, team: str | None) -> PathLike:
    """Return where the policies of one `team` of the run at `path` are. Without a team that is `path`."""
    if team is None:
        return path
    RunFolder(path).check_is_run()
    if team not in (teams := learned_teams(RunFolder(path))):
        advice = suggest(team, teams) if teams else "It has no [teams], so leave the team out."
        raise UsageError(f"{Path(path)} trained no team {team!r}. {advice}")
    return teams[team]


def source_key(path: str) -> str:
    """Return what a copy of a policy notes of where it came from. It is no path, as files get shared."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def read_policies(
    path: PathLike, *, best: bool = False, device: str = "cpu", algo: Any = None
) -> list[Policy]:
    """Return the policies of all the teams that a run has trained, or the one of a team's folder or file."""
    first = read_policy(path, best=best, device=device, algo=algo)
    is_run = Path(path).expanduser().is_dir() and RunFolder.team_at(path) is None
    return [first, *(read_other_policies(path, best=best, device=device) if is_run else [])]


def read_other_policies(path: PathLike, *, best: bool = False, device: str = "cpu") -> list[Policy]:
    """Return the policies of the run's learning teams, but for the one that `read_policy` finds at `path`."""
    run = RunFolder.holding(path)
    own = [folder for name, folder in learned_teams(run).items() if folder.name == name]
    found, best = RunFolder.team_at(path), best or Path(path).name == run.best.name
    others = own[1:] if found is None else [folder for folder in own if folder.name != found]
    return [read_policy(folder, best=best, device=device) for folder in others]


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
        saved = settings_of_team(RunFolder.holding(file).read_config(), RunFolder.team_at(file))
    except UsageError:  # The file stands alone, or its run's settings are damaged.
        classes = list(given_classes(algo).values())
    else:
        replace_classes(saved, algo)
        classes = import_classes(saved["algo"])
    try:
        return marl_algos.load_policy(file, device=device, classes=classes)
    except ValueError as error:
        raise UsageError(str(error)) from error
