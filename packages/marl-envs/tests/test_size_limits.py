"""Oversized arguments are refused by name, and large teams cost in proportion to their size."""

import tracemalloc

import numpy as np
import pytest

from marl_envs import EnvError, check_env, checks, list_tasks, make_env, random_play

NUMERIC_ARGUMENTS = [
    (task, name)
    for task, (_, defaults) in list_tasks().items()
    for name, default in defaults.items()
    if type(default) in (int, float) and (not task.startswith("combat:") or task == "combat:mix")
]
MAY_BE_LARGE = ("max_steps", "punishment", "won_battle_bonus")


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("task", "name"), NUMERIC_ARGUMENTS)
def test_an_oversized_argument_is_refused_by_name(task, name):
    for value in [1e300, -1e300, 10**400, -(10**400), np.nan, *([10**9, 1e9] * (name not in MAY_BE_LARGE))]:
        with pytest.raises(EnvError, match=f"{name}="):
            make_env(task, args={name: value})


@pytest.mark.parametrize(
    ("task", "copies", "args", "message"),
    [
        ("penalty", 10**9, {}, "num_envs=1000000000 .* to 10,000,000"),
        ("gym:CartPole-v1", 10**9, {}, "num_envs=1000000000"),
        ("ghost", 10**6, {"size": 256}, "num_envs=1,000,000 .* at most 3,802 copies"),
        ("cue", 4096, {"agents": 1000, "cues": 1000}, "at most 333 copies"),
        ("heaven-hell", 10**6, {"n": 1000}, "num_envs=1,000,000"),
        ("combat:mix", 1, {"maps": ["3m"] * 1001}, "maps lists 1,001 maps"),
    ],
)
def test_an_oversized_batch_is_refused(task, copies, args, message):
    with pytest.raises(EnvError, match=message):
        make_env(task, copies, args=args)


@pytest.mark.parametrize("episodes", [0, 10**6 + 1, 10**9])
def test_check_env_limits_its_episodes(episodes):
    with pytest.raises(EnvError, match=f"episodes={episodes} .* from 1 to 1,000,000"):
        check_env(make_env("penalty"), episodes=episodes)


@pytest.mark.parametrize(("task", "args"), [("spread", {}), ("tiger", {"mode": "continuing"})])
def test_an_endless_task_can_be_built_but_not_played_to_its_end(task, args):
    env = make_env(task, args=args, max_steps=10**9)
    with pytest.raises(EnvError, match=r"max_steps=1,000,000,000.* limit of 1,000,000"):
        check_env(env)


def test_any_other_episode_is_stopped_only_when_it_passes_the_limit(zoo, monkeypatch):
    monkeypatch.setattr(random_play, "LONGEST_EPISODE", 3)
    assert check_env(zoo({}, {}, {}, {"agents": ""}, settings={"max_steps": 10**9})).length_mean == 3
    with pytest.raises(EnvError, match="limit of 3 steps"):
        check_env(zoo(settings={"max_steps": 10**9}))


def test_the_search_for_opposed_rewards_holds_no_table_of_all_pairs():
    rewards = np.ones((3, 3000, 1))
    assert (
        peak_bytes(lambda: checks.looks_competitive([rewards], range(3000))) < 8 * 3000**2 / 2
    )  # Half a table.


@pytest.mark.parametrize("pair", [(0, 1), (0, 6), (3, 4), (5, 6), None])
def test_one_opposed_pair_is_found_wherever_the_blocks_part(monkeypatch, pair):
    monkeypatch.setattr(checks, "PAIRS_AT_ONCE", 2 * 7)
    rewards = np.zeros((20, 7, 1))
    if pair:
        rewards[:, pair, 0] = 1, -1
    assert checks.looks_competitive([rewards], range(rewards.shape[1])) == bool(pair)


class CountedInfo(dict):
    """An info that counts how many of its entries are visited."""

    visits = 0

    def __iter__(self):
        self.visits += len(self)
        return super().__iter__()

    def items(self):
        self.visits += len(self)
        return super().items()

    def keys(self):
        self.visits += len(self)
        return super().keys()


@pytest.mark.parametrize("form", ["pettingzoo", "no masks", "action_mask", "avail_actions", "method"])
def test_an_info_with_a_number_for_each_agent_is_not_read_once_for_each(zoo, gym, play, form):
    def visits(n):
        info, masks = CountedInfo({f"score_{i}": i for i in range(n)}), np.ones((n, 3))
        if form == "pettingzoo":
            env = zoo({"infos": dict.fromkeys(range(n), info)}, agents=range(n), settings={"max_steps": 1})
        else:
            info |= {form: masks} if form in ("action_mask", "avail_actions") else {}
            method = {"action_masks": lambda: masks} if form == "method" else {}
            env = gym({"info": info}, team=n, settings={"max_steps": 1}, **method)
        assert play(env, 1)[1][0].infos[0]["score_7"] == 7
        return info.visits

    assert 0 < visits(200) < 2.1 * visits(100)
