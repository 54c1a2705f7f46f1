"""What the tuned presets learn: each case is trained, and its last policy then plays fresh episodes."""

import functools
import statistics

from marl_bench.part import Part, Records, measure_one
from marl_bench.parts.tasks import MPE2
from marl_bench.sides.protocol import Json
from marl_bench.tables import median, table

SPEAKER_LISTENER = "pettingzoo:mpe2.simple_speaker_listener_v4"
QUICK_STEPS = 400

ONE_OBJECTIVE: dict[str, Json] = {
    "hunt-dcg": {},
    **{f"ghost-{algo}": {"algo": algo, "env": "ghost"} for algo in ("dcg", "vdn")},
    **{f"two-step-{algo}": {"algo": algo, "env": "two-step"} for algo in ("qmix", "dcg", "vdn", "iql")},
    **{
        f"{game}-{algo}": {"algo": algo, "env": game}
        for game in ("penalty", "hard-penalty")
        for algo in ("dcg", "qplex", "qtran", "qmix", "vdn")
    },
    **{f"cue-{kind}": {"env": "cue", "settings": {"algo.encoder": kind}} for kind in ("gru", "lstm", "mlp")},
    "spread-qmix": {"algo": "qmix", "env": MPE2},
    "speaker-listener-qmix": {"algo": "qmix", "env": SPEAKER_LISTENER},
    "foraging-vdn": {"algo": "vdn", "env": "gym:lbforaging:Foraging-8x8-2p-2f-v3"},
    "cartpole-iql": {"algo": "iql", "env": "gym:CartPole-v1"},
}
SEVERAL_OBJECTIVES: dict[str, Json] = {
    "dialogue-envelope": {"env": "dialogue"},
    "crp-small-ols": {"env": "crp-small"},
    "crp-ols": {"env": "crp", "scorer": "against_arrival_order"},
    **{f"mo-penalty-{algo}": {"algo": algo, "env": "mo-penalty"} for algo in ("mo-dcg", "mo-vdn")},
    "item-gathering-mo-vdn": {"env": "item-gathering"},
    "deep-sea-treasure-gpi-ls": {"algo": "gpi-ls", "env": "mo:deep-sea-treasure-v0"},
    "fruit-tree-6-envelope": {
        "preset": "fruit-tree-quick",
        "settings": {"env.args.depth": 6},
        "scorer": "hidden_preferences",
    },
}


def _cases(cases: dict[str, Json], scorer: str, quickest: str, quick: bool) -> dict[str, Json]:
    jobs = {name: {"side": "preset_scores", "scorer": scorer} | case for name, case in cases.items()}
    return {quickest: jobs[quickest] | {"steps": QUICK_STEPS}} if quick else jobs


def report(records: Records) -> str:
    rows, fronts = [], []
    for case, seeds in records.items():
        runs = [record["run"] for record in seeds]
        cost = [median(run[key] for run in runs) for key in ("steps", "train_seconds")]
        for name in runs[0]["scores"]:
            values = [run["scores"][name] for run in runs]
            each = ", ".join(f"{value:.5g}" for value in values)
            rows.append([case, name, f"{statistics.median(values):.5g}", each, *cost])
        for record in seeds:
            if front := record["run"].get("front"):
                points = ", ".join(f"({changes:.1f}, {moved:.0f})" for changes, moved in front)
                fronts.append(f"{case}, seed {record['seed']}, as (colour changes, displacement): {points}")
    return "\n\n".join([table(["Case", "Score", "Median", "Each seed", "Steps", "Seconds"], rows), *fronts])


RETURNS = Part(
    title="Returns of the presets",
    cases=functools.partial(_cases, ONE_OBJECTIVE, "mean_return", "penalty-dcg"),
    measure=measure_one,
    report=report,
)
OBJECTIVES = Part(
    title="Scores with several objectives",
    cases=functools.partial(_cases, SEVERAL_OBJECTIVES, "on_the_grid", "mo-penalty-mo-dcg"),
    measure=measure_one,
    report=report,
)
