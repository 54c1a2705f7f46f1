from functools import partial
from types import SimpleNamespace

import pytest
import torch

from marl_algos import DCG, DCGS, IQL, QMIX, VDN


@pytest.fixture(params=[IQL, VDN, QMIX, DCG, DCGS], ids=lambda method: method.name)
def method(request):
    """Each algorithm in turn, with a small encoder."""
    return partial(request.param, hidden=(8,))


@pytest.fixture
def make_task():
    def make(n_agents=3, n_actions=4, obs_size=5, *, n_objectives=1, image=None):
        return SimpleNamespace(
            n_agents=n_agents,
            n_actions=n_actions,
            n_objectives=n_objectives,
            state_size=6,
            obs_shapes={"obs": (obs_size,)} | ({"obs.image": image} if image else {}),
        )

    return make


@pytest.fixture
def task(make_task):
    return make_task()


@pytest.fixture
def make_batch():
    """Random episodes of the given lengths, each cut by a time limit. Every action is legal."""

    def make(task, lengths):
        lengths = torch.tensor(lengths)
        n_steps, batch = int(lengths.max()), len(lengths)
        time, frames = torch.arange(n_steps).unsqueeze(1), (n_steps + 1, batch, task.n_agents)
        first = torch.zeros(frames, dtype=torch.bool)
        first[0] = True
        action = torch.randint(task.n_actions, frames)[1:]
        return {
            **{
                name: torch.randn(*frames, *shape)
                if name == "obs"
                else torch.randint(256, frames + shape).byte()
                for name, shape in task.obs_shapes.items()
            },
            "state": torch.randn(n_steps + 1, batch, task.state_size),
            "action_mask": torch.ones(*frames, task.n_actions, dtype=torch.bool),
            "alive": torch.ones(frames, dtype=torch.bool),
            "first": first,
            "action": action,
            "last_action": action.roll(1, 0).masked_fill(first[:-1], -1).short(),
            "reward": torch.randn(n_steps, batch, task.n_objectives),
            "terminated": torch.zeros(n_steps, batch, dtype=torch.bool),
            "truncated": time == lengths - 1,
            "valid": time < lengths,
        }

    return make


@pytest.fixture
def make_frame(make_batch):
    """The first frame of `n_envs` episodes, with no state, as a policy gets it."""

    def make(task, n_envs):
        batch = make_batch(task, [1] * n_envs)
        return {name: batch[name][0] for name in (*task.obs_shapes, "action_mask", "alive", "first")}

    return make


@pytest.fixture
def set_values():
    """Make a policy ignore its input and give fixed utilities [U], payoffs [U, U] and state bias."""

    @torch.no_grad()
    def fix(layer, output):
        layer.weight.zero_()
        layer.bias.copy_(torch.as_tensor(output).flatten())

    def set_values(policy, utilities, *, payoffs=0, bias=0):
        value = policy.value
        if not isinstance(policy.algorithm, DCG):
            fix(value.head[-1], utilities)
            return
        fix(value.graph.utility[-1], utilities)
        if value.graph.payoff is not None:
            fix(value.graph.payoff.head, payoffs)
        if isinstance(policy.algorithm, DCGS):
            fix(value.bias.layers[-1], bias)

    return set_values


@pytest.fixture
def make_team(make_task):
    """A task that gives common knowledge, with `copies` of each pair's."""

    def make(n_agents=3, n_actions=3, copies=1):
        task, pairs = make_task(n_agents, n_actions), n_agents * (n_agents - 1) // 2
        task.extra_shapes = {
            "common.team": (2,),
            "common.team_mask": (n_agents, n_actions),
            "common.pair": (pairs, copies, 7),
            "common.known": (pairs, copies),
            "common.pair_mask": (pairs, 2, n_actions),
        }
        return task

    return make


@pytest.fixture
def random_frame():
    """A frame in which some agents are absent, and some actions are illegal or not known to be legal."""

    def make(task, n_envs, first=True):
        shapes = {name: (n_envs, *shape) for name, shape in task.extra_shapes.items()}
        alive = torch.rand(n_envs, task.n_agents) < 0.85
        alive[:, 0] = True
        no_op = torch.arange(task.n_actions) == 0
        mask = (torch.rand(*alive.shape, task.n_actions) < 0.8) & alive.unsqueeze(-1) | no_op
        members = torch.combinations(torch.arange(task.n_agents))
        return {
            "obs": torch.randn(*alive.shape, *task.obs_shapes["obs"]),
            "state": torch.randn(n_envs, task.state_size),
            "action_mask": mask,
            "alive": alive,
            "first": torch.as_tensor(first).view(-1, 1).expand_as(alive).clone(),
            "common.team": torch.randn(shapes["common.team"]),
            "common.team_mask": mask & (torch.rand(mask.shape) < 0.8) | no_op,
            "common.pair": torch.randn(shapes["common.pair"]),
            "common.known": torch.rand(shapes["common.known"]) < 0.8,
            "common.pair_mask": mask[:, members] & (torch.rand(shapes["common.pair_mask"]) < 0.8) | no_op,
        }

    return make


@pytest.fixture
def play(random_frame):
    """Returns a function that collects rollouts with `policy`, one after another, from random frames.

    Environment b is cut by a time limit at slot 1 + b, so slot 2 + b holds its last frame.
    """

    def start(policy, n_envs=3, n_slots=6, explore_at=0):
        frame, memory = random_frame(policy.task, n_envs), None
        while True:
            frames, steps = [frame], []
            for slot in range(n_slots):
                actions, after, stored = policy.act(frame, memory, explore_at=explore_at)
                cut, is_last = (slot == offset + torch.arange(n_envs) for offset in (1, 2))
                flags = {"terminated": torch.zeros_like(cut), "truncated": cut, "valid": ~is_last}
                steps.append({"action": actions, "reward": torch.randn(n_envs, 1), **flags, **stored})
                frame, memory = random_frame(policy.task, n_envs, is_last), after
                frames.append(frame)
            yield {
                name: torch.stack([row[name] for row in rows]) for rows in (frames, steps) for name in rows[0]
            }

    return start
