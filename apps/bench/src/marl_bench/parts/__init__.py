"""The parts of the benchmark, by name."""

from marl_bench.parts import combat, equal_work, limits, races, scaling, spread_check, startup

PARTS = {
    "spread-check": spread_check.PART,
    "spread-work": equal_work.SPREAD,
    "spread-score": races.SPREAD,
    "envelope-work": equal_work.ENVELOPE,
    "front-score": races.FRONTS,
    "combat": combat.PART,
    "limits": limits.PART,
    "startup": startup.PART,
    "scaling": scaling.PART,
}
