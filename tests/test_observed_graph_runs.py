"""Graph agents on a user's own graphs, through the runner."""

from pathlib import Path
from runpy import run_path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import GraphInstance
from pettingzoo import ParallelEnv

from marl_envs import EnvError, View, make_env
from marl_runner import UsageError, evaluate, export, load_config, load_policy, resume, train
from marl_runner.cli import main
from marl_runner.registry import find_algorithm
from toys import At, short_run, weights

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.filterwarnings("ignore:By the masks")]

EXAMPLE = Path(__file__).parents[1] / "docs/examples/graphs.py"
GUARDS, ROADS, CREW = f"{EXAMPLE}:make_env", f"{__file__}:Roads", f"{__file__}:Crew"
SMALL = {"algo.graph_width": 8, "algo.graph_hidden": [8]}


class Roads(gymnasium.Env):
    """Pick the town whose road has the middling toll. All towns look alike, so only the edges tell.

    The best return is 1. With `blind`, the roads are drawn anew after the answer has been fixed.
    """

    def __init__(self, towns=6, blind=False):
        self.observation_space = spaces.Graph(spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (1,)))
        self.action_space, self.blind = spaces.Discrete(towns), blind

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        towns = rng.integers(self.action_space.n // 2, self.action_space.n + 1)
        ends, tolls = rng.permutation(towns), np.append(0.5, np.arange(towns - 1) % 2)[:, None]
        links = np.stack([rng.integers(towns, size=towns), rng.permutation(ends) if self.blind else ends], 1)
        self.answer, self.graph = ends[0], GraphInstance(np.ones((towns, 1)), tolls, links)
        return self.graph, {"action_mask": np.ones(towns)}

    def step(self, action):
        return self.graph, float(action == self.answer), True, False, {}


class Crew(ParallelEnv):
    """Each agent has a graph of its own, which may be empty or lack edges, and one agent leaves early."""

    def __init__(self, agents=2, nodes=4):
        self.possible_agents, self.nodes, self.max_cycles = [f"hand_{i}" for i in range(agents)], nodes, 3

    def observation_space(self, agent):
        graph = spaces.Graph(spaces.Box(-9, 9, (2,)), spaces.Discrete(2))
        return spaces.Dict(graph=graph, node=spaces.Discrete(99, start=-1), fuel=spaces.Box(0, 1, (1,)))

    def action_space(self, agent):
        return spaces.Discrete(2 + self.nodes)

    def reset(self, seed=None, options=None):
        self.rng, self.steps, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        return {agent: self.observe() for agent in self.agents}, {}

    def step(self, actions):
        self.steps += 1
        ended = {agent: agent == "hand_1" and self.steps == 2 for agent in actions}
        cut = dict.fromkeys(actions, self.steps == 3)
        self.agents = [agent for agent in actions if not (ended[agent] or cut[agent])]
        rewards = {agent: float(action % 2) for agent, action in actions.items()}
        return {agent: self.observe() for agent in actions}, rewards, ended, cut, {}

    def observe(self):
        count = self.rng.integers(self.nodes + 1)
        links = self.rng.integers(max(count, 1), size=(self.rng.integers(2 * count + 1), 2))
        graph = GraphInstance(self.rng.normal(size=(count, 2)), self.rng.integers(2, size=len(links)), links)
        return {"graph": graph, "node": count - 1, "fuel": self.rng.random(1)}


def crew_run(out, settings=None, algo="graph-qmix", **more):
    settings = (
        SMALL
        | {"algo.encoder": "graph", "env.plain_actions": 2, "algo.normalise_obs": True}
        | (settings or {})
    )
    return short_run(out, settings, algo=algo, env=CREW, steps=32, **more)


def learn(out, algo, env, steps, settings):
    settings = {"algo.encoder": "graph", "eval.every": "100%", "eval.episodes": 100} | settings
    return train(algo=algo, env=env, steps=steps, settings=settings, out=out, progress=False)


QUICK = {"algo.graph_layers": 1, "algo.graph_width": 16, "algo.graph_hidden": [16], "collect.envs": 32}
REPLAYED = QUICK | {"update.every": 16, "replay.batch_size": 32, "algo.lr": 0.01}
ON_POLICY = QUICK | {"algo.lr": 0.01, "rollout.length": 1, "algo.minibatches": 1}


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("mappo", ON_POLICY),
        ("graph-qmix", REPLAYED),
        ("graph-hqmix", REPLAYED | {"algo.graph_layer": "relational"}),
        ("graph-ac", REPLAYED | {"algo.actor_lr": 0.003, "update.every": 8}),
        ("graph-shared-ac", REPLAYED | {"algo.actor_lr": 0.01}),
        ("graph-pg", QUICK | {"algo.lr": 0.02}),
    ],
)
@pytest.mark.slow
def test_each_learns_from_the_edges_and_plays_larger_graphs(algo, settings, tmp_path):
    run = learn(tmp_path, algo, ROADS, 1024, settings)
    assert run.rows[0]["eval/return_mean"] < 0.7
    assert run.rows[-1]["eval/return_mean"] == 1
    assert evaluate(run, settings={"env.args.blind": True})["return_mean"] < 0.4  # Chance is 0.24.
    team, larger = load_policy(run), Roads(towns=80)  # Training had room for 32 nodes, and 6 actions.
    assert sum(larger.step(team.act(*larger.reset(seed=seed)))[1] for seed in range(10)) >= 9


@pytest.mark.slow
def test_the_example_is_learned_and_carries_over_to_a_larger_team_and_building(tmp_path):
    pytest.importorskip("dgl")
    run = learn(tmp_path, "graph-qmix", GUARDS, 1536, REPLAYED | {"eval.episodes": 20})
    assert run.rows[0]["eval/return_mean"] < 0.5 and run.rows[-1]["eval/return_mean"] == 1
    assert evaluate(run, episodes=10, settings={"env.args": {"guards": 5, "rooms": 60}})["return_mean"] == 1
    env, team = run_path(str(EXAMPLE))["make_env"](rooms=500), load_policy(run)
    observations, _ = env.reset(seed=0)
    assert team.act(observations) == env.answers


def test_check_env_says_how_the_example_is_read(capsys):
    pytest.importorskip("dgl")
    assert main(["check-env", GUARDS, "--episodes", "2"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "nodes have fire [3]; edges have 2 types in type; 'agent' marks an agent's node" in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("graph-hqmix", {"algo.history": 2, "algo.mixer_embeddings": True, "algo.mixer_enemies": False}),
        ("graph-qmix", {"algo.q_target": "clipped", "algo.noisy": True, "algo.lam": 0.5}),
        ("graph-ac", {"algo.hierarchical_actor": True, "algo.use_hold": False, "algo.execution": "central"}),
        ("mappo", {"algo.history": 1, "algo.graph_layer": "relational", "collect.workers": 2}),
        *((algo, {}) for algo in ("ippo", "qmix", "dcg")),
    ],
)
def test_a_run_on_ragged_graphs_resumes_exactly(algo, settings, tmp_path):
    def interrupt(trainer):
        raise KeyboardInterrupt

    settings = settings | {"checkpoint.seconds": 0}
    settings |= {"rollout.length": 2} if find_algorithm(algo)().needs.is_on_policy else {}
    whole = crew_run(tmp_path / "whole", settings, algo)
    with pytest.raises(KeyboardInterrupt):
        crew_run(tmp_path / "cut", settings, algo, callbacks=[At(24, interrupt)])
    resume(tmp_path / "cut", progress=False)
    assert whole.summary["updates"] > 0 and weights(tmp_path / "cut") == weights(whole.folder)


@pytest.mark.slow
def test_the_limits_are_chosen_and_bind_only_training(tmp_path):
    run = crew_run(tmp_path / "small")
    env = load_config(run.folder / "config.toml").env
    assert (env.max_nodes, env.max_edges, env.agent_node, env.edge_types) == (32, 128, "node", 2)
    larger = {"env.args": {"agents": 3, "nodes": 40}}
    assert evaluate(run, episodes=2, settings=larger)["length_mean"] == 3
    assert evaluate(run, episodes=2, noise=0.5)["length_mean"] == 3
    crew_run(tmp_path / "more", larger | {"init_from": str(run.folder)})
    assert load_config(tmp_path / "more/config.toml").env.max_nodes > 100
    with pytest.raises(UsageError, match="fields, types and plain actions must agree"):
        evaluate(run, settings={"env.edge_types": 3})
    with pytest.raises(UsageError, match="cannot be exported"):
        export(run.folder)
    with pytest.raises(EnvError, match=r"above the limit env\.max_nodes=5"):
        crew_run(tmp_path / "tight", {"env.max_nodes": 5})
    with pytest.raises(UsageError, match="graph_layer=pair reads no edges"):
        crew_run(tmp_path / "pair", {"algo.graph_layer": "pair"})


def test_an_update_is_the_same_whatever_the_padding():
    algorithm, losses = find_algorithm("graph-qmix")(graph_layer="relational", normalise_obs=True), []
    for room in (8, 50):
        view = View(max_nodes=room, max_edges=2 * room, plain_actions=2)
        env = make_env(Crew, 4, extras=algorithm.needs.fields, view=view)
        policy, before = algorithm.make_policy(env.spec, seed=0), env.reset(range(4))
        actions = policy.act(before).actions.numpy()
        outcome = env.step(actions)
        step = {name: getattr(outcome, name) for name in ("reward", "terminated", "truncated")}
        step |= {"action": actions, "last_action": np.int16(actions), "valid": np.ones(4, bool)}
        frames = {name: np.stack([before[name], outcome.frame[name]]) for name in before}
        batch = frames | {name: values[None] for name, values in step.items()}
        losses.append(algorithm.make_learner(policy).update(batch).metrics)
    assert losses[0] == pytest.approx(losses[1])
