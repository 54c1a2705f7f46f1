"""A decentralised graph policy needs nothing but SMAX's observations, which our simulator repeats."""

import numpy as np
import pytest
import torch

from marl_algos import MAPPO
from marl_bench.sides.own_views import SeparateAgents, own_view
from marl_envs import make_env


def battles(name, **args):
    """Yield the frames of 4 battles between scripts, with the actions that led to each."""
    env = make_env(f"combat:{name}", 4, args={"entities": True, **args})
    frame, actions = env.reset(range(4)), np.full((4, env.spec.n_agents), 4)
    for _ in range(16):
        yield env.spec, frame, actions
        frame = env.step(actions := env.scripted_actions()).frame


@pytest.mark.parametrize(
    ("name", "args"), [("smacv2_5_units", {}), ("5m_vs_6m", {"see_enemy_actions": False})]
)
def test_every_row_that_an_agent_may_read_is_in_its_own_observation(name, args):
    hidden = 0
    for spec, frame, last in battles(name, **args):
        for agent in range(spec.n_agents):
            view = own_view(agent, frame["obs"][:, agent], frame["action_mask"][:, agent], last[:, agent])
            seen = frame["entity.visible"][:, agent]
            assert (view["entity.alive"] == seen).all()
            assert (view["entity.in_range"][:, agent] == frame["entity.in_range"][:, agent]).all()
            for field in ("features", "position", "ally", "enemy"):
                assert np.allclose(view[f"entity.{field}"][seen], frame[f"entity.{field}"][seen], atol=1e-5)
            hidden += (frame["entity.alive"] & ~seen).sum()
    assert hidden > 100


@pytest.mark.parametrize("execution", ["decentralised", "central"])
def test_only_decentralised_agents_choose_the_same_when_each_has_its_observation_alone(execution):
    torch.manual_seed(0)
    env = make_env("combat:smacv2_5_units", 4, args={"entities": True})
    method = MAPPO(
        encoder="graph", execution=execution, history=1, length_unit=1, action_gain=1, graph_norm="layer"
    )
    policy, frame, memory, agree = method.make_policy(env.spec, seed=0), env.reset(range(4)), None, []
    apart = SeparateAgents(policy, 4, 5)
    for _ in range(8):
        decision = policy.act(frame, memory)
        actions, memory = decision.actions.numpy(), decision.memory
        agree.append(apart.act({name: frame[name] for name in ("obs", "action_mask", "first")}) == actions)
        frame = env.step(actions).frame
    assert np.all(agree) == (execution == "decentralised")
