"""Local packages, the old gym, shared arguments, odd values, and numbers in the info."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from marl_envs import EnvError, check_env, make_env

TASK = """
import gymnasium
{importing}

class Task(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def reset(self, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        return 0, PRIZE, True, False, {{}}
"""


class Level(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(1)

    def __init__(self, config=None):
        self.prize = config["prizes"].pop() if config else 0

    def raise_prize(self, by):
        self.prize += by
        return self.prize

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.prize, True, False, {}


class Unreadable:
    def __array__(self, *arguments, **options):
        raise RuntimeError("it requires grad")


def first_rewards(env):
    env.reset([0] * env.num_envs)
    return env.step(np.zeros((env.num_envs, 1), int)).reward[:, 0].tolist()


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)

    def write(folder, importing, prize=2, start=""):
        (tmp_path / folder).mkdir(parents=True)
        if start is not None:
            (tmp_path / folder / "__init__.py").write_text(start)
        (tmp_path / folder / "rules.py").write_text(f"PRIZE = {prize}")
        (tmp_path / folder / "env.py").write_text(TASK.format(importing=importing))
        return f"{folder}/env.py:Task"

    return write


@pytest.mark.parametrize(
    ("folder", "importing", "start"),
    [
        ("by_dot", "from .rules import PRIZE", ""),
        ("by_name", "from by_name.rules import PRIZE", ""),
        ("no-package", "from .rules import PRIZE", None),
        ("json", "from .rules import PRIZE", ""),
        ("beside", "PRIZE = 2", "raise ImportError"),
    ],
)
def test_a_file_in_a_local_package_loads(package, folder, importing, start):
    assert first_rewards(make_env(package(folder, importing, start=start))) == [2]


def test_two_local_packages_of_one_name_stay_apart(package):
    names = [package(f"{prize}/twins", "from .rules import PRIZE", prize) for prize in (3, 4)]
    assert [first_rewards(make_env(name)) for name in names] == [[3], [4]]


def test_a_package_in_the_working_folder_can_register_a_task(package):
    start = "import gymnasium\ngymnasium.register('Local-v0', entry_point='registers.env:Task')"
    package("registers", "from .rules import PRIZE", start=start)
    assert first_rewards(make_env("gym:registers:Local-v0")) == [2]


def test_a_package_may_offer_a_module_under_another_name(package):
    start = "from . import env as task_v1\ntask_v1.parallel_env = task_v1.Task"
    package("offers", "from .rules import PRIZE", start=start)
    assert first_rewards(make_env("pettingzoo:offers.task_v1")) == [2]


def test_the_old_gym_is_named_as_the_cause(zoo):
    old_env, old_space = (type(name, (), {"__module__": "gym.core"}) for name in ("Env", "Discrete"))
    with pytest.raises(EnvError, match=r"Mine is written for the old `gym`.*Shimmy"):
        make_env(type("Mine", (old_env,), {}))
    for place in ("sees", "does"):
        with pytest.raises(EnvError, match=r"agent 'a' .* old `gym` package"):
            zoo(**{place: old_space()})


def test_no_two_copies_share_their_arguments():
    args = {"config": {"prizes": [1, 100]}}
    assert first_rewards(make_env(Level, 3, args=args)) == [100] * 3
    assert args == {"config": {"prizes": [1, 100]}}


@pytest.mark.parametrize(
    "entry",
    [
        {"obs": {"a": np.zeros(2), "b": Unreadable()}},
        {"rewards": {"b": Unreadable()}},
        {"rewards": {"b": None}},
        {"terminated": {"b": Unreadable()}},
        {"terminated": {"b": float("nan")}},
        {"truncated": {"b": [[1], [1, 2]]}},
        {"infos": {"b": {"action_mask": Unreadable()}}},
    ],
)
def test_a_value_that_cannot_be_read_is_named_with_its_agent_and_step(zoo, entry):
    env = zoo({}, {}, entry)
    env.reset([0])
    env.step([[0, 0]])
    with pytest.raises(EnvError, match=r"step\(\) number 2 .* agent 'b'"):
        env.step([[0, 0]])


def test_an_episode_ends_with_the_last_value_of_each_number_in_its_infos(zoo):
    early = {
        "a": {"fuel": 9, "seen": np.True_, "name": "x"},
        "b": {"fuel": 9, "stats": {"hits": np.array(2)}},
    }
    late = {"a": {"fuel": 1.0, "odd": float("nan")}, "b": {"fuel": 2, "path": [1, 2]}, "level": 3}
    env = zoo({}, {"infos": early}, {"infos": late, "agents": ""})
    env.reset([0])
    assert env.step([[0, 0]]).infos == ()
    assert env.step([[0, 0]]).infos == ({"fuel": 1.5, "seen": 1, "stats.hits": 2, "level": 3},)


@pytest.mark.parametrize(("offset", "count"), [(1e4, 0), (1e9, 2)])
def test_an_offset_that_float32_cannot_hold_is_warned_of(zoo, offset, count):
    def step(env):
        return {"obs": {"a": np.full(2, offset + env.time)}, "rewards": {"a": offset + env.time}}

    warnings = check_env(zoo(step, agents="a", settings={"max_steps": 5})).warnings
    assert sum("seven digits" in warning for warning in warnings) == count


def test_random_play_does_not_follow_the_tasks_own_draws():
    class Guess(gymnasium.Env):
        observation_space = action_space = spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 0, float(action == self.np_random.random(2).argmax()), True, False, {}

    assert check_env(make_env(Guess), episodes=200).return_mean == [pytest.approx(0.5, abs=0.1)]


def test_methods_and_attributes_are_reached_through_wrappers():
    env = make_env(lambda: gymnasium.Wrapper(Level()), 2)
    env.set_attr("prize", 5)
    assert env.call("raise_prize", by=2) == first_rewards(env) == [7, 7]
    with pytest.raises(EnvError, match=r"no attribute 'price'\. Did you mean 'prize'"):
        env.set_attr("price", 1)


@pytest.mark.parametrize(
    ("task", "is_competitive"),
    [("simple_adversary_v3", True), ("simple_spread_v4", False), ("simple_reference_v3", False)],
)
def test_partly_opposed_rewards_look_competitive(task, is_competitive):
    pytest.importorskip("mpe2")
    warnings = check_env(make_env(f"pettingzoo:mpe2.{task}")).warnings
    assert any("competitive" in warning for warning in warnings) == is_competitive
