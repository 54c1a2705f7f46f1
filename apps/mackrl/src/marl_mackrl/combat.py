"""The combat figures, from runs with the fast presets."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

import marl_runner
from marl_runner import Run
from marl_runner.experiments import Case, Runs, draw_curves, read_curve, spread_label

MACKRL = Case("combat:2s3z", "mackrl")
PANELS = {
    "2s3z": {
        "MACKRL": MACKRL,
        "Central-V": Case("combat:2s3z", "central-v"),
        **{algo.upper(): Case("combat:2s3z", algo) for algo in ("mappo", "ippo", "vdn")},
    },
    "3m": {
        "IAC": Case("combat:3m", "iac"),
        "Central-V": Case("combat:3m", "central-v"),
        "COMA": Case("combat:3m", "coma"),
    },
}


def win_rates(runs: Runs, battles: int, path: Path) -> str:
    """Draw the win rates during training, and return a table of those of the last policies."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    rows = ["| Map | Algorithm | Steps | Median win rate | Each seed | Seconds |", "|---" * 6 + "|"]
    for axes, (title, cases) in zip(panels, PANELS.items(), strict=True):
        draw_curves(axes, {label: runs[case] for label, case in cases.items()}, "eval/win_rate")
        axes.set(title=title, ylim=(-0.03, 1.03))
        axes.legend(loc="lower right")
        for label, case in cases.items():
            seeds = runs[case]
            rates = [marl_runner.evaluate(run, episodes=battles)["win_rate"] for run in seeds]
            seconds = statistics.median(run.summary["train_seconds"] for run in seeds)
            rows.append(
                f"| `{title}` | {label} | {seeds[0].summary['steps']:,} | {statistics.median(rates):.3f} "
                f"| {', '.join(f'{rate:.3f}' for rate in rates)} | {seconds:.0f} |"
            )
    panels[0].set_ylabel(spread_label("greedy win rate", len(seeds)))
    figure.savefig(path, dpi=100)
    return "\n".join(rows)


def delegation(seeds: Sequence[Run], path: Path) -> str:
    """Draw how often MACKRL's pairs delegate while it trains, and return the last rates."""
    metrics = {
        "all selected pairs": "train/delegation_rate",
        "those with a choice": "train/chosen_delegation_rate",
    }
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    draw_curves(axes, dict.fromkeys(metrics, seeds), metrics)
    axes.set(title="MACKRL on 2s3z", ylim=(0, 1.03))
    axes.set_ylabel(spread_label("delegation rate", len(seeds)))
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)
    last = {label: read_curve(seeds, metric)[1][:, -1] for label, metric in metrics.items()}
    return "\n".join(
        f"{label}: {', '.join(f'{rate:.3f}' for rate in rates)}" for label, rates in last.items()
    )
