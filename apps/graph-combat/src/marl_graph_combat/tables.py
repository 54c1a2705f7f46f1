"""Win rates of runs with the fast presets, on the maps that they trained on and on others."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import marl_runner
from marl_envs import make_env
from marl_runner.experiments import Case, Runs, draw_curves, spread_label

GRAPH = (("algo.encoder", "graph"),)


@dataclass(frozen=True)
class Comparison:
    rows: Mapping[str, Case]
    maps: tuple[str, ...]


TABLES = {
    "transfer": Comparison(
        {
            "Graph MAPPO, trained on `3m`": Case("combat:3m", "mappo", GRAPH),
            "Graph MAPPO, trained on `mix`": Case("combat:mix", "mappo", GRAPH),
            "Flat MAPPO, trained on `smacv2_5_units`": Case("combat:smacv2_5_units", "mappo"),
        },
        ("3m", "2s3z", "smacv2_5_units", "8m", "3s5z", "smacv2_10_units"),
    ),
    "mixing": Comparison(
        {
            "QMIX, no graph": Case("combat:3m", "qmix"),
            "Graph QMIX, flat": Case("combat:3m", "graph-qmix"),
            "Hard groups": Case("combat:3m", "graph-hqmix", (("algo.grouping", "hard"),)),
            "Soft groups": Case("combat:3m", "graph-hqmix"),
        },
        ("3m", "8m"),
    ),
    "actors": Comparison(
        {f"`{algo}`": Case("combat:3m", algo) for algo in ("graph-ac", "graph-shared-ac", "graph-pg")},
        ("3m", "8m"),
    ),
}


def win_rates(table: Comparison, runs: Runs, battles: int) -> str:
    """Return the median win rate, and each seed's, of every row on every map that it fits."""
    lines = [["Policy", "Execution", "Steps", "Seconds", *(f"`{name}`" for name in table.maps)]]
    lines.append(["---"] * len(lines[0]))
    for label, case in table.rows.items():
        seeds = runs[case]
        summary, seconds = seeds[0].summary, statistics.median(run.summary["train_seconds"] for run in seeds)
        is_graph = "execution" in summary["eval"]
        line = [
            label,
            summary["eval"].get("execution", "decentralised"),
            f"{summary['steps']:,}",
            f"{seconds:.0f}",
        ]
        for env in (f"combat:{name}" for name in table.maps):
            if is_graph or env == case.env:
                rates = [marl_runner.evaluate(run, env=env, episodes=battles)["win_rate"] for run in seeds]
                line.append(f"{statistics.median(rates):.2f} ({', '.join(f'{rate:.2f}' for rate in rates)})")
            else:
                line.append("")
        lines.append(line)
    scripted = (f"{scripted_win_rate(name, battles):.2f}" for name in table.maps)
    lines.append(["The enemy's script", "decentralised", "", "", *scripted])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def scripted_win_rate(name: str, battles: int) -> float:
    """Return the share of battles that the enemy's script wins when it leads the allies."""
    env: Any = make_env(f"combat:{name}", battles)
    env.reset(range(battles))
    playing, wins = np.arange(battles), 0
    while len(playing):
        outcome = env.step(env.scripted_actions(playing), playing)
        playing, wins = playing[~outcome.done], wins + int(outcome.extras["won"].sum())
    return wins / battles


def draw(table: Comparison, runs: Runs, path: Path) -> None:
    """Draw each row's win rate during training."""
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    curves = {label.replace("`", ""): runs[case] for label, case in table.rows.items()}
    draw_curves(axes, curves, "eval/win_rate")
    seeds = max(map(len, curves.values()))
    axes.set(ylim=(-0.03, 1.03), ylabel=spread_label("greedy win rate where it trains", seeds))
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)
