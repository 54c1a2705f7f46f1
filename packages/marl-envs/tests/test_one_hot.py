"""Integer Boxes as one-hot vectors."""

import json

import numpy as np
import pytest
from gymnasium import spaces

from marl_envs import EnvError, TeamLayout

ON = {"one_hot": True}
CELL = spaces.Box(np.array([-1, 2]), np.array([1, 3]), dtype=np.int32)


def test_each_coordinate_becomes_one_hot_within_its_own_bounds_only_when_asked(gym):
    script = {"obs": [1, 2]}
    assert gym(script, sees=CELL).reset([0])["obs"].tolist() == [[[1, 2]]]
    assert gym(script, sees=CELL, settings=ON).reset([0])["obs"].tolist() == [[[0, 0, 1, 1, 0]]]


def test_a_saved_layout_encodes_the_same_way_among_other_parts(zoo):
    sees = spaces.Dict(cell=CELL, fuel=spaces.Box(0, 9, (1,)))
    observations = {"a": {"cell": [-1, 3], "fuel": [2.5]}}
    env = zoo({"obs": observations}, agents="a", sees=sees, settings=ON)
    layout = TeamLayout.from_dict(json.loads(json.dumps(env.layout.to_dict())))
    for frame in (env.reset([0]), layout.encode(observations, {}, ["a"])):
        assert frame["obs"].tolist() == [[[1, 0, 0, 0, 1, 2.5]]]


@pytest.mark.parametrize(
    ("box", "shapes"),
    [
        (spaces.Box(0, 255, (16,), np.uint8), {"obs": (4096,)}),
        (spaces.Box(-128, 127, (1,), np.int8), {"obs": (256,)}),
        (spaces.Box(0, 2, (2, 3), np.int64), {"obs": (18,)}),
        (spaces.Box(0, 255, (17,), np.uint8), {"obs": (17,)}),
        (spaces.Box(0, 256, (1,), np.int64), {"obs": (1,)}),
        (spaces.Box(-np.inf, np.inf, (2,), np.int64), {"obs": (2,)}),
        (spaces.Box(0, 3, (2,), np.float32), {"obs": (2,)}),
        (spaces.Box(0, 255, (1, 2, 2), np.uint8), {"obs": (1,), "obs.image": (1, 2, 2)}),
    ],
)
def test_images_floats_and_boxes_past_the_limits_stay_as_they_are(gym, box, shapes):
    assert gym({"obs": np.zeros(box.shape, box.dtype)}, sees=box, settings=ON).spec.obs_shapes == shapes


def test_a_value_outside_its_bounds_is_refused_with_the_way_out(gym):
    with pytest.raises(EnvError, match=r"from \[-1, 2\] to \[1, 3\], found \[0, 4\].*turn one_hot off"):
        gym({"obs": [0, 4]}, sees=CELL, settings=ON)
