"""The paper's comparison: each method on each task, by coverage and adaptation error."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from marl_runner.experiments import Case

FRUIT_TREE = "mo:fruit-tree-v0"
TASKS: dict[str, dict[str, Any]] = {
    "deep-sea-treasure": {"env": "mo:deep-sea-treasure-v0"},
    **{f"fruit-tree-{depth}": {"env": FRUIT_TREE, "env.args.depth": depth} for depth in (5, 6, 7)},
}
METHODS: dict[str, dict[str, Any]] = {
    "scalarised": {"algo": "scalarised"},
    "envelope": {"algo": "envelope", "algo.target": "envelope"},
    "per-preference": {"algo": "envelope", "algo.target": "per_preference"},
    "ols": {"algo": "ols"},
}
COLUMNS = {
    "coverage": ("Coverage", ".3f"),
    "adaptation_error": ("Adaptation error", ".4f"),
    "mean_regret": ("Mean regret", "z.3f"),
    "hypervolume": ("Hypervolume", ",.1f"),
    "train_seconds": ("Seconds", ".0f"),
}


def case_of(task: str, method: str) -> Case:
    settings = TASKS[task] | METHODS[method]
    return Case(settings.pop("env"), settings.pop("algo"), tuple(settings.items()), f"{task}-{method}")


def format_table(results: Mapping[tuple[str, str], Sequence[Mapping[str, Any]]]) -> str:
    """Return Markdown with a row for each (task, method): medians over its seeds, and each one's coverage."""
    titles = ["Task", "Method", *(title for title, _ in COLUMNS.values()), "Each seed's coverage"]
    lines = [f"| {' | '.join(titles)} |", "|---" * len(titles) + "|"]
    for names, runs in results.items():
        medians = [
            f"{statistics.median(run[key] for run in runs):{form}}" for key, (_, form) in COLUMNS.items()
        ]
        each = ", ".join(f"{run['coverage']:.3f}" for run in runs)
        lines.append(f"| {' | '.join([*names, *medians, each])} |")
    return "\n".join(lines) + "\n"
