"""Whether the combat simulator repeats, step by step, battles that were recorded in SMAX."""

from marl_bench.bench import Bench
from marl_bench.part import Part, Records
from marl_bench.sides.protocol import Json
from marl_bench.tables import table, verdict

MAPS: list[tuple[str, Json]] = [
    ("3m", {}),
    ("2s3z", {}),
    ("5m_vs_6m", {}),
    ("smacv2_5_units", {}),
    ("3m", {"enemy_shoots": False, "see_enemy_actions": False, "walls_cause_death": False}),
    ("3m", {"attack_mode": "random", "use_self_play_reward": True, "won_battle_bonus": 3.0}),
]
SHOWN_FAULTS = 10


def _cases(quick: bool) -> dict[str, Json]:
    return {"recorded": {"maps": MAPS[:1] if quick else MAPS, "battles": 30 if quick else 600}}


def measure(bench: Bench, plan: Json, seed: int) -> Json:
    folder = bench.out / "recordings" / f"{plan['battles']}-battles"
    folder.mkdir(parents=True, exist_ok=True)
    job = plan | {"recording": str(folder / "smax.npz"), "sample": str(folder / "sample.npz")}
    return {
        "theirs": bench.run(job | {"side": "smax_recording", "peer": "jaxmarl"}),
        "ours": bench.run(job | {"side": "smax_comparison"}),
    }


def report(records: Records) -> str:
    (record,) = records["recorded"]
    steps, distributions, faults = [], [], []
    for case, found in record["ours"]["cases"].items():
        wrong = found["wrong"]
        steps.append(
            [case, f"{found['matched']:,}", found["near_ties"], len(wrong), verdict("None wrong", not wrong)]
        )
        faults += [f"{case}, {fault}" for fault in wrong[:SHOWN_FAULTS]]
        for name, (ours, theirs, gap) in found["distributions"].items():
            distributions.append([case, name, f"{ours:.3f}", f"{theirs:.3f}", f"{gap:+.1f}"])
    return "\n\n".join(
        [
            table(["Case", "Steps matched", "Near ties", "Wrong", "Target"], steps),
            *faults,
            table(
                ["Case", "In whole battles", "Our mean", "SMAX's", "Gap in standard errors"], distributions
            ),
        ]
    )


PART = Part(
    title="The combat rules against SMAX", cases=_cases, measure=measure, report=report, is_seeded=False
)
