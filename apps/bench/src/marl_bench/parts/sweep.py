"""How much faster `marl sweep` is on two cores than on one."""

import os

from marl_bench.bench import Bench
from marl_bench.part import Part, Records, measure_one
from marl_bench.sides.protocol import Json
from marl_bench.tables import number, table
from marl_runner import RunFailure


def _cases(quick: bool) -> dict[str, Json]:
    return {
        f"{steps}-steps": {"side": "timed_sweeps", "steps": steps, "runs": 2 if quick else 8}
        for steps in ((32,) if quick else (50_000, 250_000))
    }


def measure(bench: Bench, plan: Json, seed: int) -> Json:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise RunFailure("The sweep part needs two cores, and only one is open to this process.")
    return measure_one(bench, plan | {"open_cores": cores}, seed)


def report(records: Records) -> str:
    header = ["Steps in a run", "One core, seconds", "Two cores", "Ratio", "The weights"]
    return table(header, (_row(record["plan"], record["run"]) for (record,) in records.values()))


def _row(plan: Json, run: Json) -> list[str]:
    one, two = run["one_core"], run["two_cores"]
    weights = "identical" if run["is_identical"] else "DIFFERENT"
    return [f"{plan['steps']:,}", *map(number, (one, two, one / two)), weights]


PART = Part(title="A sweep on two cores", cases=_cases, measure=measure, report=report, is_seeded=False)
