"""The parts of the benchmark, by name."""

from marl_bench.parts import (
    baselines,
    classics,
    combat,
    combat_check,
    combat_transfer,
    control,
    devices,
    equal_work,
    games,
    graph_backends,
    hard_maps,
    limits,
    memory,
    pomdp_reading,
    races,
    scaling,
    scores,
    speed,
    spread_check,
    startup,
    sweep,
    untuned,
)

COMPARISONS = {
    "spread-check": spread_check.PART,
    "spread-work": equal_work.SPREAD,
    "spread-score": races.SPREAD,
    "envelope-work": equal_work.ENVELOPE,
    "front-score": races.FRONTS,
    "classics": classics.PART,
    "combat": combat.PART,
    "limits": limits.PART,
    "startup": startup.PART,
    "scaling": scaling.PART,
}
"""The parts that run if none is named."""

PARTS = COMPARISONS | {
    "scores": scores.RETURNS,
    "objectives": scores.OBJECTIVES,
    "baselines": baselines.PART,
    "untuned": untuned.SCORES,
    "units": untuned.UNITS,
    "control": control.PART,
    "games": games.PART,
    "hard-maps": hard_maps.PART,
    "speed": speed.PART,
    "devices": devices.PART,
    "sweep": sweep.PART,
    "memory": memory.PART,
    "pomdp-reading": pomdp_reading.PART,
    "graph-backends": graph_backends.PART,
    "combat-check": combat_check.PART,
    "combat-transfer": combat_transfer.PART,
}
