"""Whether the three versions of the spread task are the same task."""

import math
import statistics

from marl_bench.bench import Bench
from marl_bench.part import Part, Records
from marl_bench.sides.protocol import Json
from marl_bench.tables import table

REFERENCE = "mpe2 simple_spread_v4"
VERSIONS: dict[str, Json] = {
    REFERENCE: {"module": "mpe2.simple_spread_v4", "args": []},
    "PettingZoo simple_spread_v3": {
        "module": "pettingzoo.mpe.simple_spread_v3",
        "args": [],
        "peer": "xuance",
    },
    "marl spread": {"module": "marl_envs", "args": ["spread"]},
}
STANDARD_ERRORS = 3


def _cases(quick: bool) -> dict[str, Json]:
    play = {"side": "spread_play", "episodes": 20 if quick else 500}
    return {"play": {name: play | version for name, version in VERSIONS.items()}}


def measure(bench: Bench, plan: Json, seed: int) -> Json:
    return {name: bench.run(job | {"seed": seed}) for name, job in plan.items()}


def report(records: Records) -> str:
    (record,) = records["play"]
    rows = []
    for player, expected in record[REFERENCE]["returns"].items():
        for name in record["plan"]:
            returns = record[name]["returns"][player]
            gap = statistics.mean(returns) - statistics.mean(expected)
            is_alike = abs(gap) <= STANDARD_ERRORS * math.hypot(_error(returns), _error(expected))
            comparison = ["", ""] if name == REFERENCE else [f"{gap:+.2f}", "yes" if is_alike else "no"]
            mean = f"{statistics.mean(returns):.2f}"
            rows.append([player, name, len(returns), mean, f"{_error(returns):.2f}", *comparison])
    header = ["Play", "Task", "Episodes", "Return per agent", "Standard error", "Against mpe2"]
    return table([*header, f"Within {STANDARD_ERRORS} standard errors"], rows)


def _error(returns: list[float]) -> float:
    return statistics.stdev(returns) / math.sqrt(len(returns))


PART = Part(title="The versions of spread", cases=_cases, measure=measure, report=report, is_seeded=False)
