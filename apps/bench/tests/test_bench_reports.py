"""What the parts conclude from given results."""

import pytest

from marl_bench.parts import PARTS


class Scripted:
    """A bench that hands out the given results, and keeps the jobs."""

    def __init__(self, *results):
        self.results, self.jobs = iter(results), []

    def run(self, job):
        self.jobs.append(job)
        return next(self.results)


def record(part, case, *results):
    plan, bench = PARTS[part].cases(False)[case], Scripted(*results)
    return {"plan": plan} | PARTS[part].measure(bench, plan, 7), bench.jobs


def first_row(part, case, *records):
    return PARTS[part].report({case: list(records)}).splitlines()[2].strip("| ").split(" | ")


def racer(cpu, score):
    times = {"cpu": cpu, "wall": 1000, "phase_cpu": {"startup": 3}}
    return times | {"steps": 9, "reached": score >= -17, "curve": [{"score": -30}, {"score": score}]}


@pytest.mark.parametrize(
    ("ours", "theirs", "budget", "cells"),
    [
        (racer(4, -16), racer(40, -23), 40, ["over 40.0 (at -23.0)", "more than 10x", "10x: met"]),
        (racer(4, -16), racer(30, -17), 40, ["30.0", "7.50x", "10x: missed"]),
        (racer(4, -18), racer(4, -23), 4, ["over 4.00 (at -23.0)", "we missed the score", "10x: missed"]),
    ],
)
def test_a_peer_gets_ten_times_our_time(ours, theirs, budget, cells):
    race, (our_job, their_job) = record("spread-score", "qmix", ours, theirs)
    assert "settings" not in our_job
    assert (their_job["seconds"], their_job["seed"], their_job["episodes"]) == (
        budget,
        7,
        our_job["episodes"],
    )
    assert first_row("spread-score", "qmix", race)[3:6] == cells


def test_one_bound_among_two_seeds_does_not_meet_the_target():
    races = [
        record("spread-score", "dcg", racer(4, -16), peer)[0] for peer in (racer(40, -20), racer(8, -17))
    ]
    assert first_row("spread-score", "dcg", *races)[4:6] == ["2.00x (more than 10x, 2.00x)", "10x: missed"]


def test_a_race_has_its_own_target_and_may_count_compiling():
    ours, theirs = racer(4, -16), racer(5, -16)
    theirs["phase_cpu"]["compile"] = 3
    race, (_, their_job) = record("classics", "pendulum-sbx", ours, theirs)
    assert (their_job["library"], their_job["seconds"]) == ("sbx", 90)
    assert first_row("classics", "pendulum-sbx", race)[3:6] == ["5.00", "2.00x", "1.5x: met"]
    race, (our_job, their_job) = record("classics", "lunar-lander-defaults", racer(20, -16), racer(201, -20))
    assert (their_job["seconds"], {"preset", "settings"} & {*our_job, *their_job}) == (200, set())
    assert first_row("classics", "lunar-lander-defaults", race)[4:6] == ["more than 10x", "10x: met"]


def worker(steps, simulator, wall, updates):
    return {
        "steps": steps,
        "cpu": 2,
        "wall": wall,
        "phase_cpu": {"startup": 3, "simulator": simulator},
        "calls": {"learner": updates},
        "alone": {"calls": 5, "cpu": 1, "wall": 1},
        "work": {"parameters": 1000, "rows": 256, "operations": 10**6},
    }


@pytest.mark.parametrize(("updates", "verdict"), [(30, "5x: met"), (29, "none: the work is not equal")])
def test_equal_work_goes_by_cpu_time_and_is_checked(updates, verdict):
    work, _ = record("spread-work", "qmix", worker(12_000, 0.5, 12, updates), worker(2000, 1.5, 4, 5))
    # Without the simulators: 12,000 / 1.5 against 2,000 / 0.5.
    expected = ["qmix", "6,000", "1,000", "6.00", verdict, "1,000, 500, 2.00", "25%, 75%", "2.00"]
    assert first_row("spread-work", "qmix", work) == expected


def test_the_overhead_is_the_collector_the_buffer_and_the_rest():
    phases = {"simulator": 1, "acting": 2, "learner": 5, "collector": 1, "buffer": 0.6, "other": 0.4}
    run = {
        "cpu": 10,
        "wall": 30,
        "steps": 5,
        "settings": {"steps": 5},
        "calls": {"learner": 100, "acting": 50},
    }
    run |= {
        "phase_cpu": phases | {"startup": 3, "evaluate": 50},
        "operations": {"learner": 1e9, "acting": 1e9},
    }
    limits, _ = record("limits", "dcg", run, {"rates": {"a": 20e9, "b": 50e9}})
    assert first_row("limits", "dcg", limits)[-2:] == ["20.0%", "under 15%: missed"]
    # 100 GFLOP in 5 seconds, and 150 in 10.
    assert "| 20.0 | 15.0 | 50.0 | 40%, 30% |" in PARTS["limits"].report({"dcg": [limits]})


def test_a_version_of_spread_that_scores_otherwise_is_marked():
    # Each has a standard error of 1, so the bound on a gap is 3 * sqrt(2) = 4.24.
    results = ({"returns": {"random": [mean - 1, mean + 1]}} for mean in (-27, -23, -32))
    lines = PARTS["spread-check"].report({"play": [record("spread-check", "play", *results)[0]]}).splitlines()
    assert lines[3].endswith("| +4.00 | yes |")
    assert lines[4].endswith("| -5.00 | no |")


def test_a_score_is_the_median_over_the_seeds():
    runs = [{"scores": {"return": score}, "steps": 8000, "train_seconds": 5} for score in (8, -12, 0)]
    row = first_row("scores", "penalty-dcg", *(record("scores", "penalty-dcg", run)[0] for run in runs))
    assert row == ["penalty-dcg", "return", "0", "8, -12, 0", "8,000", "5.00"]


def test_a_speed_ratio_is_taken_within_each_round():
    # The ratios are 2, 10 and 3. That of the median speeds would be 400 / 100 = 4.
    timed, _ = record("speed", "collectors", {"pairs": [[400, 200], [1000, 100], [300, 100]]})
    assert first_row("speed", "collectors", timed)[1:] == ["3.00 (2.00 to 10.0)", "400 and 100"]


def test_a_step_that_differs_from_smax_misses_the_target_and_is_named():
    found = {"matched": 9, "near_ties": 0, "wrong": ["frame 4: health"], "distributions": {}}
    page = PARTS["combat-check"].report({"recorded": [{"ours": {"cases": {"3m {}": found}}}]})
    assert "| 9 | 0 | 1 | None wrong: missed |" in page
    assert "3m {}, frame 4: health" in page


@pytest.mark.parametrize(
    ("won", "cpu", "word"), [(0.6, 600, "met"), (0.59, 60, "missed"), (1, 601, "missed")]
)
def test_a_hard_map_needs_both_its_wins_and_its_time(won, cpu, word, tmp_path):
    training = {
        "curve": {"steps": [0, 10, 20], "cpu": [1, 2, 3], "won": [0, 0.5, 1]},
        "process": {"cpu": cpu},
    }
    seeds = [{"timed_training": training, "smax_transfer": {"ours": own, "smax": 0.5}} for own in (0, won, 1)]
    assert first_row("hard-maps", "5m_vs_6m", *seeds)[-2:] == ["0.12", f"0.60 in 10 min: {word}"]
    assert "floors" in PARTS["hard-maps"].report({"5m_vs_6m": seeds})
    if word == "met":
        PARTS["hard-maps"].draw({"5m_vs_6m": seeds}, tmp_path / "curves.png")
        assert (tmp_path / "curves.png").stat().st_size > 5000
