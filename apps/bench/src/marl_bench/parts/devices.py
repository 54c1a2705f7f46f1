"""Training on a GPU against one CPU core, from the default networks to large ones."""

from marl_bench.part import Part, Records, measure_one
from marl_bench.sides.protocol import Json
from marl_bench.tables import median, table, with_range

GRAPH = {"algo.encoder": "graph"}
WIDE = {"algo.hidden": [1024, 1024], "collect.envs": 512}
RUNS: dict[str, tuple[str, str, int, Json]] = {
    "dcg": ("dcg", "predator-prey", 10_000, {}),
    "mappo": ("mappo", "combat:2s3z", 40_960, {}),
    # With the graph encoder, these two take the presets of the hard maps.
    "graph-10m_vs_11m": ("mappo", "combat:10m_vs_11m", 32_768, GRAPH),
    "graph-27m_vs_30m": ("mappo", "combat:27m_vs_30m", 8_192, GRAPH),
    "mat": ("mat", "combat:10m_vs_11m", 12_288, {}),
    "wide-mappo": ("mappo", "combat:2s3z", 24_576, WIDE),
}


def _cases(quick: bool) -> dict[str, Json]:
    job = {"side": "device_runs", "sees_gpu": True, "rounds": 1 if quick else 3}
    return {
        name: job | {"algo": algo, "env": env, "steps": steps, "settings": settings}
        for name, (algo, env, steps, settings) in RUNS.items()
        if name == "mappo" or not quick
    }


def report(records: Records) -> str:
    rows = []
    for case, (record,) in records.items():
        pairs = record["run"]["rates"]
        speeds = map(median, zip(*pairs, strict=True))
        rows.append([case, record["run"]["gpu"], *speeds, with_range([gpu / cpu for cpu, gpu in pairs])])
    return table(["Case", "GPU", "Steps a second on the CPU", "On the GPU", "Ratio"], rows)


PART = Part(title="A GPU against one core", cases=_cases, measure=measure_one, report=report, is_seeded=False)
