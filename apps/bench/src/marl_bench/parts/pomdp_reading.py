"""How the time and the memory of reading a .pomdp file grow with its size."""

from marl_bench.part import Part, Records, measure_one
from marl_bench.sides.protocol import Json
from marl_bench.tables import number, table

FIGURES = {"file_mb": "File, MB", "seconds": "CPU seconds", "allocated_mb": "Peak MB allocated"}


def _cases(quick: bool) -> dict[str, Json]:
    states = 10 if quick else 1000
    return {"sparse": {"side": "pomdp_files", "states": [states, 10 * states], "repeats": 3}}


def report(records: Records) -> str:
    (record,) = records["sparse"]
    rows = []
    for key, title in FIGURES.items():
        small, large = record["run"][key]
        rows.append([title, *map(number, (small, large, large / small))])
    return table(["", *(f"{states:,} states" for states in record["plan"]["states"]), "Ratio"], rows)


PART = Part(title="Reading .pomdp files", cases=_cases, measure=measure_one, report=report, is_seeded=False)
