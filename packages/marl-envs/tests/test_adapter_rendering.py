"""Pictures from third-party environments."""

import os

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

from marl_envs import EnvCrash, EnvError, make_env


class Counter(gymnasium.Env):
    """Draws its seed plus its steps as a shade of grey, always into the same array."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1)

    def __init__(self, render_mode=None, channels=3):
        self.render_mode, self.screen = render_mode, np.zeros((4, 5, channels), np.uint8)

    def reset(self, seed=None, options=None):
        self.count = seed
        return 0, {}

    def step(self, action):
        self.count += 1
        return 0, 0, False, False, {}

    def render(self):
        assert os.environ["SDL_VIDEODRIVER"] == "dummy"
        self.screen[:] = self.count
        return self.screen if self.render_mode == "rgb_array" else None


class OldStyle(Counter):
    def render(self, mode="human"):
        return np.full((4, 5, 3), self.count, np.uint8) if mode == "rgb_array" else None


class NeedsModeAtBirth(Counter):
    def __init__(self, render_mode=None):
        super().__init__(render_mode, channels=3 if render_mode else 0)


def variant(**members):
    return type("Variant", (Counter,), members)


@pytest.mark.parametrize(
    "factory",
    [
        NeedsModeAtBirth,
        lambda **args: NeedsModeAtBirth(**args),
        lambda: gymnasium.wrappers.TimeLimit(Counter(), 9),
        lambda: Counter("rgb_array", channels=4),
        lambda **args: Counter(render_mode="human", **args),
        lambda: gymnasium.wrappers.TimeLimit(OldStyle(), 9),
    ],
    ids=["takes it", "passes it on", "does not take it", "has it, with alpha", "fixes another", "old style"],
)
def test_each_copy_is_drawn_whatever_its_function_does_with_render_mode(factory, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "x11")
    with make_env(factory, 2) as env:
        env.enable_rendering()
        env.reset([10, 20])
        first = env.render(1)
        env.step(np.zeros((2, 1), int))
        assert_array_equal(first, np.full((4, 5, 3), 20))
        assert (env.render(0).max(), env.render(1).max(), env.render_fps) == (11, 21, 12)
    assert os.environ["SDL_VIDEODRIVER"] == "x11"


def test_only_enable_rendering_asks_for_pictures():
    modes = []
    with make_env(lambda render_mode=None: modes.append(render_mode) or Counter(render_mode)) as env:
        with pytest.raises(EnvError, match="enable_rendering"):
            env.render()
        env.enable_rendering()
    assert modes == [None, "rgb_array"]


def lose_display(self, mode="human"):
    raise ImportError("Error occured while running `from pyglet.gl import *`")


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        ({"render": gymnasium.Env.render, "metadata": {"render_modes": []}}, EnvError, "draws nothing"),
        ({"metadata": {"render_modes": ["ansi"]}}, EnvError, r"modes are \['ansi'\]"),
        ({"render": lambda self: np.zeros((4, 5, 3))}, EnvError, r"returned float64 \[4, 5, 3\]"),
        ({"render": lambda self: np.zeros((3, 4, 5), np.uint8)}, EnvError, r"returned uint8 \[3, 4, 5\]"),
        ({"render": lambda self: "..x.."}, EnvError, "returned a str"),
        ({"render": lose_display}, EnvError, "needs OpenGL and a display"),
        ({"render": lambda self, mode=None: 1 / 0}, EnvCrash, "ZeroDivisionError"),
    ],
)
def test_an_environment_that_cannot_draw_is_refused_with_the_reason(members, error, message):
    with make_env(variant(**members)) as env, pytest.raises(error, match=message):
        env.enable_rendering()


@pytest.mark.parametrize(
    "name", ["gym:CartPole-v1", "mo:deep-sea-treasure-v0", "pettingzoo:mpe2.simple_spread_v4"]
)
def test_real_environments_draw_with_no_display_and_play_as_before(name, monkeypatch):
    for module in ("pygame", "mo_gymnasium", "mpe2"):
        pytest.importorskip(module)
    monkeypatch.delenv("DISPLAY", raising=False)
    with make_env(name) as plain:
        right = np.full((1, plain.spec.n_agents), min(3, plain.spec.n_actions - 1))
        plain.reset([4])
        expected = [plain.step(right).frame["obs"] for _ in range(3)]
    with make_env(name) as env:
        env.enable_rendering()
        env.reset([4])
        first = env.render()
        assert_array_equal([env.step(right).frame["obs"] for _ in range(3)], expected)
        assert (env.render() != first).any()
