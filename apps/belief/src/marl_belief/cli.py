"""The `marl-belief` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args

import tyro

from marl_belief import beliefs, scores
from marl_belief.scores import Panels, variants
from marl_envs import pomdp_model
from marl_runner.cli.running import run_app
from marl_runner.comparison import Curve
from marl_runner.jobs import distinct_seeds, finish_jobs

Name = Literal["comparison", "tasks", "cloning", "beliefs"]

QUICK = {"steps": 256, "collect.envs": 8, "eval.episodes": 2}
LARGER = (
    ("steps", 983_040),
    ("collect.envs", 512),
    ("algo.memory_width", 64),
    ("algo.belief_weight", 3),
    ("algo.lam", 0.7),
    ("algo.lr", 0.008),
    ("algo.minibatches", 6),
    ("algo.entropy", 0.03),
    ("algo.entropy_end", 0.005),
)
"""What Hallway2 needs beyond the preset for files."""
PICTURED = Curve("two-bumps-1d", "bgn")


def experiments(hallway: Path | None, hallway2: Path | None) -> dict[str, Panels]:
    """Return what each part trains. A Hallway task is left out unless its file is given."""
    first, second = (
        {} if path is None else {title: f"pomdp:{path}"}
        for title, path in (("Hallway", hallway), ("Hallway2", hallway2))
    )
    tasks = {
        "HeavenHell(1)": "heaven-hell",
        "TopPlate": "top-plate",
        **second,
        "RockSample(4,4)": "rock-sample",
    }
    return {
        "comparison": {
            **{title: variants(env) for title, env in (first | {"TwoBumps-1D": "two-bumps-1d"}).items()},
            "TwoBumps-2D": variants("two-bumps-2d", ("bgn", "ah-ch")),
        },
        "tasks": {
            title: {"bgn": Curve(env, "bgn", LARGER if title == "Hallway2" else ())}
            for title, env in tasks.items()
        },
        "cloning": {
            "Tiger": {"bc": Curve("tiger", "bc")},
            "HeavenHell(3)": {"bc": Curve("heaven-hell", "bc", (("env.args.n", 3),))},
        },
        "beliefs": {"TwoBumps-1D": {"bgn": PICTURED}},
    }


def redraw(
    parts: Annotated[tuple[Name, ...], tyro.conf.arg(metavar="PART")] = (),
    /,
    hallway: Path | None = None,
    hallway2: Path | None = None,
    seeds: tuple[int, ...] = (1, 2, 3),
    jobs: int = 1,
    out: Path = Path("runs/belief"),
    quick: bool = False,
) -> None:
    """Redraw the paper's comparison with the fast settings. Finished runs are not trained again.

    Args:
        parts: Any of comparison, tasks, cloning and beliefs. By default, all.
        hallway: The path of hallway.pomdp. Without it, that task is left out.
        hallway2: The same for hallway2.pomdp.
        seeds: Each curve has a run for each.
        jobs: Runs to train at a time, one core each.
        out: The folder for the runs, and each part's table and figure.
        quick: Only check that it all works: the first seed, for a few steps, in OUT/quick.
    """
    seeds = distinct_seeds(seeds, jobs)
    if quick:
        seeds, out = seeds[:1], out / "quick"
    for path in filter(None, (hallway, hallway2)):
        pomdp_model(f"pomdp:{path}")  # A bad file is refused before anything is trained.
    chosen = {name: experiments(hallway, hallway2)[name] for name in parts or get_args(Name)}
    curves = dict.fromkeys(
        c for panels in chosen.values() for panel in panels.values() for c in panel.values()
    )
    finish_jobs([curve.job(out, seed, QUICK if quick else {}) for seed in seeds for curve in curves], jobs)
    for name, panels in chosen.items():
        if name == "beliefs":
            text = beliefs.draw(PICTURED.folder(out, seeds[0]), PICTURED.env, out / f"{name}.png")
        else:
            text = scores.table(panels, out, seeds, 4 if quick else 10_000)
            scores.draw(panels, out, seeds, out / f"{name}.png")
        (out / f"{name}.md").write_text(text + "\n", encoding="utf-8")
        print(f"\n{out / name}.md and .png\n{text}", flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return run_app("marl-belief", redraw, arguments)
