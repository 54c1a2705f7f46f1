"""The stopwatch and the trial, on a clock that the tests move."""

import types

import pytest

from marl_bench.sides import stopwatch
from marl_bench.sides.trial import Finished, Trial


@pytest.fixture
def spend(monkeypatch):
    """Return a function that uses CPU seconds, and twice as many on the wall."""
    used = [0.0]
    clock = types.SimpleNamespace(process_time=lambda: used[0], monotonic=lambda: 100 + 2 * used[0])
    monkeypatch.setattr(stopwatch, "time", clock)

    def spend(seconds):
        used[0] += seconds

    return spend


def run(trial, step, *, size=1):
    with pytest.raises(Finished):
        for steps in range(size, 10_000, size):
            step()
            trial.tick(steps)
    return trial.result()


def test_a_phase_excludes_those_inside_it_and_evaluation_keeps_them(spend):
    watch = stopwatch.Stopwatch(launched=99)
    simulate = watch.timed(lambda: spend(1), "simulator")
    collect = watch.timed(lambda: (spend(2), simulate()), "collector")
    collect()
    watch.switch("other")
    collect()
    watch.timed(lambda: (spend(5), collect()), "evaluate")()
    spend(0.5)
    assert watch.training() == (3.5, 7)
    assert watch.cpu == {"startup": 3, "collector": 2, "simulator": 1, "evaluate": 8, "other": 0.5}
    assert watch.wall["startup"] == 1 + 2 * 3
    assert watch.calls["simulator"] == 1


def test_only_the_excess_of_a_first_call_counts_as_compiling(spend):
    watch = stopwatch.Stopwatch(launched=100)
    watch.switch("other")
    update = watch.timed(spend, "learner")
    for seconds in (9, 2, 3):
        update(seconds)
    # The first call is charged what the second took.
    assert (watch.cpu["learner"], watch.cpu["compile"], watch.calls["learner"]) == (2 + 2 + 3, 7, 3)


def test_a_trial_times_whole_cycles_after_its_warm_up(spend):
    trial = Trial({"launched": 100, "warmup": 30, "period": 40, "seconds": 5})
    spend(7)
    trial.begin()
    result = run(trial, lambda: spend(1), size=10)
    # Five seconds are over after 50 timed steps, and the next whole cycle ends at 80.
    assert (result["steps"], result["cpu"], result["wall"]) == (80, 8, 16)
    assert (result["phase_cpu"]["startup"], result["phase_cpu"]["warmup"]) == (7, 3)


@pytest.mark.parametrize(("seconds", "times", "reached"), [(99, [9, 11, 13], True), (10, [7, 9, 10], False)])
def test_a_race_ends_at_its_score_or_its_limit_and_scoring_is_off_the_clock(spend, seconds, times, reached):
    trial = Trial({"launched": 100, "seconds": seconds, "target": 12})
    trial.score = lambda: spend(1000) or trial.watch.training()[0]
    trial.begin()
    result = run(trial, lambda: spend(1))
    # Scores come 15% apart: after 7 the next is due at 8.05, so at 9; then at 10.35 and 12.65.
    assert [point["cpu"] for point in result["curve"]][-3:] == times
    assert (result["cpu"], result["reached"]) == (times[-1], reached)


def test_a_run_that_ends_by_itself_has_its_last_policy_scored(spend):
    trial = Trial({"launched": 100, "seconds": 99, "target": 1})
    trial.score = iter([0, 1]).__next__
    trial.begin()
    for steps, seconds in enumerate((10, 1), 1):
        spend(seconds)
        trial.tick(steps)
    result = trial.result()
    assert (result["reached"], result["cpu"], result["steps"]) == (True, 11, 2)
