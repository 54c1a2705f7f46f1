import gymnasium
import numpy as np
import pytest

from marl_bench.parts.tasks import FRUIT, TREASURE
from marl_bench.sides import spread_play
from marl_bench.sides.yardsticks import (
    FIRST_SEED,
    FrontYardstick,
    ReturnYardstick,
    agent_returns,
    preference_grid,
)


class TwoSteps:
    """Pays its two agents their actions."""

    def reset(self, seed):
        self.agents, self.left, self.seed = ["a", "b"], 2, seed
        return {}, {}

    def step(self, actions):
        self.left -= 1
        self.agents = self.agents if self.left else []
        return {}, actions, {}, {}, {}


def test_the_return_is_per_agent_and_each_episode_has_its_own_seed():
    envs = [TwoSteps(), TwoSteps()]
    returns = agent_returns(envs, lambda seen, is_first: [{"a": 1, "b": 2}, {"a": 10 * is_first, "b": 0}])
    assert returns.tolist() == [1.5 + 1.5, 5 + 0]
    assert envs[0].seed != envs[1].seed


def test_a_lone_agent_plays_the_same_episodes_each_to_its_own_end():
    yardstick = ReturnYardstick("CartPole-v1", 3)
    lengths = []
    for episode in range(3):
        env, length = gymnasium.make("CartPole-v1"), 1
        env.reset(seed=FIRST_SEED + episode)
        while not env.step(0)[2]:
            length += 1
        lengths.append(length)
    assert len(set(lengths)) > 1
    assert [yardstick(lambda seen, is_first: [0] * len(seen)) for _ in range(2)] == [sum(lengths) / 3] * 2


def test_the_grid_has_every_preference_once():
    grid = sorted(map(tuple, 2 * preference_grid(3, 2)))
    assert grid == [(0, 0, 2), (0, 1, 1), (0, 2, 0), (1, 0, 1), (1, 1, 0), (2, 0, 0)]


def test_the_nearest_treasure_alone_has_its_share_of_the_volume():
    yardstick = FrontYardstick(TREASURE | {"divisions": 2})
    down, up = 1, 0
    # The first treasure is worth 0.7 and one step away. The whole front's volume is 401.8 at gamma 1.
    undiscounted = FrontYardstick(TREASURE | {"divisions": 2, "gamma": 1.0})
    assert undiscounted(lambda *_: [down, up, up]) == pytest.approx(0.7 * 24 / 401.8, rel=1e-4)
    assert yardstick(lambda *_: [up] * 3) == 0


@pytest.mark.parametrize("task", [TREASURE, FRUIT])
def test_optimal_play_on_the_grid_finds_the_whole_volume(task):
    import mo_gymnasium
    import moocore

    front = np.array(mo_gymnasium.make(task["id"]).unwrapped.pareto_front(task["gamma"]))
    chosen = front[(preference_grid(front.shape[1], task["divisions"]) @ front.T).argmax(1)]
    found, best = (
        moocore.hypervolume(each, ref=task["reference"], maximise=True) for each in (chosen, front)
    )
    assert found == pytest.approx(best)


def test_the_script_brakes_before_it_overshoots():
    def observation(velocity, offset):
        return np.array([*velocity, 0, 0, 9, 9, *offset])

    assert spread_play.steer(observation((0, 0), (0.3, -0.2)), landmark=1) == spread_play.RIGHT
    assert spread_play.steer(observation((2, 0), (0.3, -0.2)), landmark=1) == spread_play.LEFT
    assert spread_play.steer(observation((0.75, 0), (0.3, -0.2)), landmark=1) == spread_play.DOWN
