"""Our own side, in a real process."""

import os
import sys

import pytest

from marl_bench.bench import Bench
from marl_bench.parts import PARTS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Pinning needs Linux.")


@pytest.fixture
def bench(tmp_path):
    return Bench(max(os.sched_getaffinity(0)), tmp_path)


@pytest.mark.slow
def test_our_dcg_does_the_work_of_xuances(bench):
    job = PARTS["spread-work"].cases(True)["dcg"]["ours"]
    result = bench.run(job | {"seed": 1, "seconds": 0, "learner_seconds": 0, "breakdown": True})
    # Encoder 18-32, utility 32-256-5 and payoff 64-256-25, each with biases.
    assert result["work"]["parameters"] == 19 * 32 + (33 * 256 + 257 * 5) + (65 * 256 + 257 * 25)
    assert (result["work"]["rows"], result["steps"], result["calls"]["learner"]) == (256, 400, 1)
    assert result["calls"]["acting"] == result["calls"]["collector"] == 400 / 16
    assert {"simulator", "buffer"} <= result["calls"].keys()


@pytest.mark.slow
@pytest.mark.parametrize(("part", "case"), [("spread-score", "mappo"), ("front-score", "fruit-envelope")])
def test_a_preset_is_scored_in_the_real_task(bench, part, case):
    result = bench.run(PARTS[part].cases(True)[case]["ours"] | {"seed": 1, "target": -1000})
    assert result["reached"]
    assert len(result["curve"]) == 1


@pytest.mark.slow
def test_operations_are_counted_forwards_and_backwards():
    import torch

    from marl_bench.sides.arithmetic import count_operations

    layer, inputs = torch.nn.Linear(3, 5), torch.ones(2, 7, 3)
    with torch.inference_mode():
        assert count_operations(lambda: layer(inputs))[0] == 2 * 14 * 3 * 5
    # The inputs need no gradient, so the backward pass is one more product.
    assert count_operations(lambda: layer(inputs).sum().backward())[0] == 2 * (2 * 14 * 3 * 5)
