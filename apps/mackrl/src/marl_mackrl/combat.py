"""The combat figures, from runs with the fast presets."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

import marl_runner
from marl_runner.comparison import Curve, draw_curves

MACKRL = Curve("combat:2s3z", "mackrl")
PANELS = {
    "2s3z": {
        "MACKRL": MACKRL,
        "Central-V": Curve("combat:2s3z", "central-v"),
        **{algo.upper(): Curve("combat:2s3z", algo) for algo in ("mappo", "ippo", "vdn")},
    },
    "3m": {
        "IAC": Curve("combat:3m", "iac"),
        "Central-V": Curve("combat:3m", "central-v"),
        "COMA": Curve("combat:3m", "coma"),
    },
}


def win_rates(root: Path, seeds: Sequence[int], battles: int, path: Path) -> str:
    """Draw the win rates during training, and return a table of those of the last policies."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    rows = ["| Map | Algorithm | Steps | Median win rate | Each seed | Seconds |", "|---" * 6 + "|"]
    for axes, (title, curves) in zip(panels, PANELS.items(), strict=True):
        draw_curves(
            axes, {label: curve.read(root, seeds, "eval/win_rate") for label, curve in curves.items()}
        )
        axes.set(title=title, ylim=(-0.03, 1.03))
        axes.legend(loc="lower right")
        for label, curve in curves.items():
            jobs = [curve.job(root, seed, {}) for seed in seeds]
            rates = [marl_runner.evaluate(job.folder, episodes=battles)["win_rate"] for job in jobs]
            seconds = statistics.median(job.summary["train_seconds"] for job in jobs)
            rows.append(
                f"| `{title}` | {label} | {jobs[0].summary['steps']:,} | {statistics.median(rates):.3f} "
                f"| {', '.join(f'{rate:.3f}' for rate in rates)} | {seconds:.0f} |"
            )
    panels[0].set_ylabel(f"greedy win rate\nmedian and range of {len(seeds)} seeds")
    figure.savefig(path, dpi=100)
    return "\n".join(rows)


def delegation(root: Path, seeds: Sequence[int], path: Path) -> str:
    """Draw how often MACKRL's pairs delegate while it trains, and return the last rates."""
    metrics = {"all selected pairs": "delegation_rate", "those with a choice": "chosen_delegation_rate"}
    curves = {label: MACKRL.read(root, seeds, f"train/{name}") for label, name in metrics.items()}
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    draw_curves(axes, curves)
    axes.set(title="MACKRL on 2s3z", ylim=(0, 1.03))
    axes.set_ylabel(f"delegation rate\nmedian and range of {len(seeds)} seeds")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)
    return "\n".join(
        f"{label}: {', '.join(f'{rate:.3f}' for rate in rates[:, -1])}"
        for label, (_, rates) in curves.items()
    )
