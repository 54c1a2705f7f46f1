"""Sort runs into tasks and methods by their settings, and give those short names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from marl_runner.reporting.reading import SavedRun, Value
from marl_runner.settings.schema import VIEW, EnvSettings

Settings = Mapping[str, Value]
Mark = tuple[tuple[str, Value], ...]
"""The settings that tell a variant from the others."""
Groups = dict[str, dict[str, list[SavedRun]]]
"""Runs by task and method, in order of seed."""

# Evaluation has its own environments and seeds, so eval.* changes how a run is watched but not the run.
NO_EFFECT = (
    "format",
    "seed",
    "fit",
    "given",
    "auto",
    "collect.timeout",
    "collect.ray_address",
    "checkpoint.",
    "eval.",
)
# How a task is shown to a policy is the method's choice, and must not part it from the other methods.
OF_THE_METHOD = tuple(f"env.{name}" for name in VIEW)
FEW_KEYS, LONGEST_VALUE = 2, 28
UNSET = "unset"


def group_runs(runs: Sequence[SavedRun], warnings: list[str]) -> Groups:
    by_task = _name_tasks(runs)
    by_kind: dict[str, dict[str, list[SavedRun]]] = defaultdict(lambda: defaultdict(list))
    for task, own in by_task.items():
        for run in own:
            by_kind[_kind(run)][task].append(run)
    groups: Groups = {task: {} for task in sorted(by_task, key=natural_order)}
    for kind, tasks in by_kind.items():
        names = _name_variants(kind, [[_as_asked(run) for run in own] for own in tasks.values()])
        for (task, own), methods in zip(tasks.items(), names, strict=True):
            for run, method in zip(own, methods, strict=True):
                groups[task].setdefault(method, []).append(run)
    return {
        task: {name: _one_per_seed(methods[name], warnings) for name in sorted(methods, key=natural_order)}
        for task, methods in groups.items()
    }


def method_settings(run: SavedRun) -> dict[str, Value]:
    """Return the settings that can change how well or how fast `run` learns its task."""
    own_seed = re.compile(rf"(?<=seed){run.seed}(?!\d)")  # Each seed may start from its own earlier run.
    return {
        key: own_seed.sub("N", value) if isinstance(value, str) else value
        for key, value in run.settings.items()
        if key in OF_THE_METHOD or not (key == "algo.name" or key.startswith(("env.", *NO_EFFECT)))
    }


def _as_asked(run: SavedRun) -> dict[str, Value]:
    """Hide what the run chose. It rests on random play and free memory, and so may differ between seeds."""
    auto = str(run.settings.get("auto"))
    return {key: "auto" if f'"{key}"' in auto else value for key, value in method_settings(run).items()}


def task_settings(run: SavedRun) -> dict[str, Value]:
    return {key: v for key, v in run.settings.items() if key.startswith("env.") and key not in OF_THE_METHOD}


def differing(settings: Iterable[Settings]) -> list[str]:
    """Return the keys that have several values.

    Leaving out an environment's argument is a choice. Any other key is absent only because the algorithm,
    or the release that wrote the run, does not have it.
    """
    settings = list(settings)
    keys = dict.fromkeys(key for own in settings for key in own)
    return [
        key
        for key in keys
        if len({own.get(key, UNSET) for own in settings if key in own or key.startswith("env.args.")}) > 1
    ]


def show(value: Value) -> str:
    """Return a setting as config.toml spells it, but a whole number without a fraction."""
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def natural_order(name: str) -> list[str | float]:
    """Sort rank=2 before rank=10."""
    parts = re.split(r"((?:(?<==)-)?[0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)", name)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _kind(run: SavedRun) -> str:
    """A graph policy says how it acts even if all runs agree: central play is not like the rest."""
    name = str(run.settings["algo.name"])
    if not run.execution:
        return name
    return f"{name} ({run.execution})" if "graph" in name else f"{name} (graph, {run.execution})"


def _name_tasks(runs: Sequence[SavedRun]) -> dict[str, list[SavedRun]]:
    namesakes, tasks = defaultdict(list), defaultdict(list)
    for run in runs:
        namesakes[EnvSettings(name=str(run.settings["env.name"])).short_name].append(run)
    for name, own in namesakes.items():
        for run, task in zip(own, _name_variants(name, [list(map(task_settings, own))])[0], strict=True):
            tasks[task].append(run)
    return tasks


def _name_variants(stem: str, tasks: Sequence[Sequence[Settings]]) -> list[list[str]]:
    """Name each run of each task. Within a task, names are equal exactly where the settings are."""
    varying = [differing(task) for task in tasks]
    everything = _marks(tasks, varying)
    telling = _telling_keys(tasks, varying)
    marks = _marks(tasks, [[key for key in keys if key in telling] for keys in varying])
    if len({key for keys in varying for key in keys}) <= FEW_KEYS and _count(everything) <= _count(marks):
        marks = everything
    names = _spell(stem, list(dict.fromkeys(mark for task in marks for mark in task)))
    return [[names[mark] for mark in task] for task in marks]


def _count(marks: Sequence[Sequence[Mark]]) -> int:
    return len({mark for task in marks for mark in task})


def _marks(tasks: Sequence[Sequence[Settings]], keys: Sequence[Sequence[str]]) -> list[list[Mark]]:
    """Return each run's values of its task's `keys`."""

    def pick(settings: Settings, keys: Iterable[str]) -> Mark:
        return tuple((key, settings.get(key, UNSET)) for key in sorted(keys))

    known = {pick(settings, own) for task, own in zip(tasks, keys, strict=True) for settings in task}
    longest_first = sorted({tuple(key for key, _ in mark) for mark in known}, key=lambda k: (-len(k), k))

    def adopt(settings: Settings, own: Sequence[str]) -> Mark:
        # A variant that ran alone on this task is still the one that was compared with others elsewhere.
        marks = (pick(settings, wider) for wider in longest_first if set(own) <= set(wider))
        return next(mark for mark in marks if mark in known)

    return [[adopt(settings, own) for settings in task] for task, own in zip(tasks, keys, strict=True)]


def _telling_keys(tasks: Sequence[Sequence[Settings]], varying: Sequence[Sequence[str]]) -> set[str]:
    """Return keys that keep all variants apart with none to spare, preferring causes to their effects."""

    def variants(keys: set[str]) -> int:
        return sum(
            len({tuple(settings.get(key) for key in own if key in keys) for settings in task})
            for task, own in zip(tasks, varying, strict=True)
        )

    def rank(key: str) -> tuple[bool, bool, int, bool, str]:
        follows_steps = key.endswith(("_steps", ".warmup"))
        values = len({settings.get(key) for task in tasks for settings in task})  # Many: a preset's tuning.
        return key != "algo.encoder", follows_steps, values, not key.startswith("algo."), key

    keys = {key for own in varying for key in own}
    needed = variants(keys)
    for key in sorted(keys, key=rank, reverse=True):
        if variants(keys - {key}) == needed:
            keys.remove(key)
    return keys


def _spell(stem: str, marks: Sequence[Mark]) -> dict[Mark, str]:
    keys = {key for mark in marks for key, _ in mark}
    endings = Counter(key.rpartition(".")[2] for key in keys)
    uses = Counter(pair for mark in marks for pair in mark)
    # In a study that changes one setting at a time, name only the change.
    usual = {pair for pair, count in uses.items() if len(keys) > FEW_KEYS and 2 * count > len(marks)}
    names, taken = {}, Counter[str]()
    for mark in marks:
        words = [stem]
        for key, value in (pair for pair in mark if pair not in usual):
            ending, text = key.rpartition(".")[2], show(value)
            short = text if len(text) <= LONGEST_VALUE else f"…{text[1 - LONGEST_VALUE :]}"
            words.append(f"{ending if endings[ending] == 1 else key}={short}")
        taken[name := " ".join(words)] += 1
        names[mark] = name if taken[name] == 1 else f"{name} #{taken[name]}"
    return names


def _one_per_seed(runs: Sequence[SavedRun], warnings: list[str]) -> list[SavedRun]:
    """A repeated seed is no new evidence, and would narrow the intervals. Keep the run that got furthest."""
    kept: dict[int, SavedRun] = {}
    for run in sorted(runs, key=lambda run: (run.seed, not run.has_ended, -run.steps, run.path)):
        if (first := kept.setdefault(run.seed, run)) is not run:
            warnings.append(f"Skipped {run.path}: it repeats seed {run.seed} of {first.path}.")
    return list(kept.values())
