import psutil
import pytest

from marl_envs import EnvCrash, EnvError
from toys import HERE, SMALL_HUNT, logged, short_run, weights

FAULTY = f"{HERE}:Faulty"


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize(("env", "settings"), [(f"{HERE}:Relay", {}), ("predator-prey", SMALL_HUNT)])
def test_workers_change_nothing_in_a_run(env, settings, tmp_path):
    here, away = (short_run(tmp_path / str(n), {**settings, "collect.workers": n}, env=env) for n in (0, 3))
    assert weights(here) == weights(away)
    assert logged(here) == logged(away)


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 0, r"(?s)environment copy 0 raised.*toys.py.*ZeroDivisionError: the reactor melted"),
        ("raise", 2, r"(?s)environment copy 0 raised.*toys.py.*ZeroDivisionError: the reactor melted"),
        ("build", 2, "no licence for this simulator"),
        ("die", 2, r"Worker 0 \(copies 0 to 1\) died with exit code 7"),
        ("hang", 2, r"Worker 0 \(copies 0 to 1\) hung.*collect.timeout"),
    ],
)
def test_a_failing_environment_stops_the_run_with_its_own_error(fault, workers, message, tmp_path):
    settings = {"env.args.fault": fault, "collect.workers": workers, "collect.timeout": 3}
    with pytest.raises(EnvCrash, match=message):
        short_run(tmp_path, settings, env=FAULTY)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_nan_is_named_and_harms_nothing_saved(workers, tmp_path):
    settings = {"env.args.fault": "nan", "env.args.after": 40, "collect.workers": workers}
    with pytest.raises(EnvError, match=r"reward of agent.*nan") as caught:
        short_run(tmp_path / "broken", settings, env=FAULTY)
    assert "marl resume" in caught.value.__notes__[0]
    # Random play meets the fault too, so the broken run has chosen nothing.
    sound = short_run(tmp_path / "sound", {"eval.every": 100, "fit": False}, env=FAULTY, steps=100)
    assert weights(tmp_path / "broken") == weights(sound)
