"""Observations that are a DGLGraph or a GraphInstance."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import GraphInstance
from pettingzoo import ParallelEnv

from marl_envs import EnvCrash, EnvError, TeamLayout, View, check_env, make_env

SPACE = spaces.Graph(spaces.Box(0, 9, (1,)), None)


class Team(ParallelEnv):
    """`observe(step, agent)` gives each observation. Agent b leaves after the first of three steps."""

    def __init__(self, observe, space, n_actions):
        self.possible_agents, self.observe, self.n_actions = ["a", "b"], observe, n_actions
        if space is not None:
            self.observation_space = lambda agent: space

    def action_space(self, agent):
        return spaces.Discrete(self.n_actions)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = ["a", "b"], 0
        return {agent: self.observe(0, agent) for agent in self.agents}, {}

    def step(self, actions):
        self.steps += 1
        ended = {agent: agent == "b" or self.steps == 3 for agent in self.agents}
        self.agents = [agent for agent in self.agents if not ended[agent]]
        observations = {agent: self.observe(self.steps, agent) for agent in ended}
        return observations, dict.fromkeys(ended, 1.0), ended, dict.fromkeys(ended, False), {}


def team(observe, space=SPACE, n_actions=2, copies=1, extras=("entity.features",), **view):
    return make_env(lambda: Team(observe, space, n_actions), copies, extras=extras, view=View(**view))


def episode(env):
    """Return the graph's fields and the masks in the first three frames, as lists."""
    frames = [env.reset([0]), *(env.step(np.zeros((1, 2), int)).frame for _ in range(2))]
    return [{name.removeprefix("graph."): own[0].tolist() for name, own in f.items()} for f in frames]


def path(n_nodes, first=0):
    links = np.array([(node, node + 1) for node in range(n_nodes - 1)])
    return GraphInstance(first + np.arange(n_nodes, dtype=np.float32)[:, None], None, links)


@pytest.fixture
def graph():
    dgl, torch = pytest.importorskip("dgl"), pytest.importorskip("torch")

    def build(n_nodes, edges=(), edata=None, **ndata):
        result = dgl.graph(tuple(map(list, zip(*edges, strict=True))) or ([], []), num_nodes=n_nodes)
        result.ndata.update({name: torch.tensor(values) for name, values in ndata.items()})
        result.edata.update({name: torch.tensor(values) for name, values in (edata or {}).items()})
        return result

    return build


def test_a_dglgraph_needs_no_space_and_may_start_empty(graph):
    edata = {"edge_type": [2.0, 0, 0], "cost": [0.5, 1, 2]}
    ndata = {"h": [[1.0, 2], [3, 4], [5, 6]], "type": [1, 0, 1], "tag": [7, 8, 9], "agent": [1, -1, 0]}
    full = graph(3, [(0, 2), (1, 2), (1, 2)], edata, **ndata)
    graphs = [graph(0), full, graph(1, h=[[1.0, 1]], type=[0], agent=[-1]), None]
    empty, first, lone = episode(team(lambda step, agent: graphs[step], None))
    assert (empty["number"], empty["relations"]) == ([0], [[False] * 3])
    assert empty["agents"] == [[1, -1], [1, -1]]
    assert first["features"] == [[1, 2, 0, 1, 1], [3, 4, 1, 0, 0], [5, 6, 0, 1, 1]]  # h, the type, an agent's
    assert (first["edges"], first["edge_features"]) == ([[0, 2], [1, 2], [1, 2]], [[0.5], [1], [2]])
    assert first["relations"] == [[0, 0, 1], [1, 0, 0], [1, 0, 0]]
    assert (first["agents"], lone["agents"]) == ([[1, 2], [0, -1]], [[1, -1], [0, -1]])
    assert set(full.ndata) == set(ndata) and set(full.edata) == set(edata)


def test_a_heterograph_keeps_its_types_and_each_ones_fields():
    dgl, torch = pytest.importorskip("dgl"), pytest.importorskip("torch")
    edges = {("job", "for", "agent"): ([0], [1]), ("agent", "near", "agent"): ([1], [0])}
    shop = dgl.heterograph(edges)
    shop.nodes["agent"].data["h"], shop.nodes["job"].data["h"] = torch.tensor([1, 2]), torch.tensor([[3, 4]])
    shop.edges["for"].data["pay"] = torch.tensor([5.0])
    env = team(lambda step, agent: shop, None)
    first = episode(env)[0]
    assert first["features"] == [[1, 0, 0, 1, 0, 1], [2, 0, 0, 1, 0, 1], [0, 3, 4, 0, 1, 0]]
    assert (first["edges"], first["edge_features"]) == ([[1, 0], [2, 1]], [[0], [5]])
    assert (first["relations"], first["agents"]) == ([[1, 0], [0, 1]], [[1, 0], [1, 1]])
    assert TeamLayout.from_dict(json.loads(json.dumps(env.layout.to_dict()))) == env.layout


def test_own_graphs_lie_side_by_side_and_equal_ones_are_stored_once():
    own = episode(team(lambda step, agent: path(2, first=5 * (agent == "b")), agent_node="first"))[0]
    assert (own["features"], own["number"]) == ([[0, 1], [1, 0], [5, 1], [6, 0]], [1, 1, 2, 2])
    assert (own["edges"], own["agents"]) == ([[0, 1], [2, 3]], [[1, 0], [2, 2]])
    with pytest.warns(UserWarning, match="node i is taken for agent i"):
        shared = episode(team(lambda step, agent: path(3)))[0]
    assert (shared["number"], shared["agents"]) == ([1, 1, 1], [[1, 0], [1, 1]])
    with pytest.raises(EnvError, match=r"nothing marks an agent's own node.*env\.agent_node"):
        team(lambda step, agent: path(2, first=agent == "b"))


def test_flags_go_to_the_agents_that_are_present(graph):
    flags = [[False, True, True], [False, False, True]]
    frames = episode(team(lambda step, agent: graph(3, [(0, 1)], is_agent=flags[step > 0])))
    assert [frame["agents"] for frame in frames[:2]] == [[[1, 1], [1, 2]], [[1, 2], [0, -1]]]


@pytest.mark.parametrize(
    "space", [None, spaces.Dict(map=SPACE, node=spaces.Discrete(9), fuel=spaces.Box(0, 9, (1,)))]
)
def test_a_dict_gives_the_agents_node_its_mask_and_a_vector(space):
    def observe(step, agent):  # The mask ends where the nodes do.
        return {
            "map": path(2 + step),
            "node": 1,
            "fuel": np.array([7]),
            "action_mask": [1, 0] + [1] * (1 + step),
        }

    with pytest.warns(UserWarning, match=r"action 1 \+ k is taken to pick node k"):
        first, second, _ = episode(team(observe, space, n_actions=6))
    assert (first["agents"], first["vectors"]) == ([[1, 1], [1, 1]], [[7], [7]])
    assert second["targets"] == [[0, 1, 2, -1, -1], [-1] * 5]
    assert second["action_mask"][0] == [1, 0, 1, 1, 0, 0]


def test_actions_that_pick_no_node_of_this_graph_are_illegal(graph):
    numbered = graph(3, [(0, 1)], agent=[0, 1, -1], action=[3, -1, 1])
    first = episode(team(lambda step, agent: numbered, n_actions=4))[0]
    assert (first["targets"][0], first["action_mask"][0]) == ([2, -1, 0], [1, 1, 0, 1])
    frames = episode(team(lambda step, agent: path(step), n_actions=3, plain_actions=0, agent_node="pooled"))
    assert [frame["action_mask"][0] for frame in frames] == [[1, 1, 1], [1, 0, 0], [1, 1, 0]]


def test_frames_are_padded_to_the_limits_or_else_to_the_largest_copy():
    env = team(lambda step, agent: path(2 + step), copies=2, agent_node="index")
    env.reset([0, 1])
    env.step(np.zeros((1, 2), int), np.array([1]))
    assert env.step(np.zeros((2, 2), int)).frame["graph.number"].tolist() == [[1, 1, 1, 0], [1, 1, 1, 1]]
    env = team(lambda step, agent: path(2 + step), agent_node="index", max_nodes=3, max_edges=5)
    frame = env.reset([0])
    assert all(frame[name].shape[1:] == shape for name, shape in env.spec.extra_shapes.items())
    assert (frame["graph.number"].shape, frame["graph.edges"].shape) == ((1, 3), (1, 5, 2))
    with pytest.raises(
        EnvError, match=r"step\(\) number 2.*4 nodes together, above the limit env.max_nodes=3"
    ):
        episode(env)


def test_a_lone_agent_reads_the_whole_graph_with_the_types_that_its_space_declares():
    class Alone(gymnasium.Env):
        observation_space = spaces.Graph(spaces.Discrete(3), spaces.Discrete(4))
        action_space = spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return GraphInstance(np.array([0, 1]), np.array([1]), np.array([[0, 1]])), {}

        def step(self, action):
            return self.reset()[0], 1.0, True, False, {}

        def state(self):
            return self.reset()[0]

    env = make_env(Alone, extras=["entity.features"])
    assert env.reset([0])["graph.agents"].tolist() == [[[1, -1]]] and not env.spec.has_state
    assert check_env(env, episodes=1).graphs.startswith(
        "up to 2 nodes and 1 edges; nodes have 3 types in type; edges have 4 types in type; an agent has no"
    )


@pytest.mark.parametrize(
    ("later", "view", "message"),
    [
        (path(2)._replace(nodes=np.ones((2, 2))), {}, r"ndata\['features'\] has 2 numbers a row. Give it 1"),
        (path(2)._replace(nodes=np.full((2, 1), np.nan)), {}, r"ndata\['features'\] holds nan"),
        (path(2)._replace(edge_links=np.array([[0, 2]])), {}, "edge_links from 0 to 2, but 2 nodes"),
        (path(2)._replace(edges=np.ones((3, 1))), {}, "a row for each of its 1 edges"),
        ([1, 2], {}, "has a list in the place of its graph"),
        (path(3), {"plain_actions": 0}, "takes 3 actions to pick any node, but there are 2"),
        (path(2), {"plain_actions": 3}, "more than env.plain_actions=3"),
        (path(2), {"max_nodes": 3_000_000}, "above the limit of 4,000,000 numbers"),
        (path(3), {"max_edges": 1}, r"env\.max_edges=1\. Raise it"),
        (path(2), {"agent_node": "indx"}, "Did you mean 'index'"),
        (path(2), {"drop": ["ndata.feature"]}, r"Did you mean 'ndata\.features'"),
        (path(2), {"edge_types": 2}, r"counts the types in edata\['type'\], which the graphs lack"),
        (path(2), {"stack": 2}, r"set algo\.history"),
    ],
)
@pytest.mark.filterwarnings("ignore:The actions are taken")
def test_a_fault_is_named_with_its_fix(later, view, message):
    with pytest.raises(EnvError, match=message):
        team(lambda step, agent: later if step else path(2), **{"agent_node": "index", **view})


def test_a_type_that_was_never_seen_and_a_doubtful_mark_are_refused(graph):
    def encode(layout, observation):
        return layout.encode({"a": observation}, {}, ["a"])

    layout = team(lambda step, agent: graph(2, [(0, 1)], {"type": [1]}, agent=[0, 1])).layout
    with pytest.raises(EnvError, match=r"runs from 2 to 2, but there are 2 types.*env\.edge_types=3"):
        encode(layout, graph(2, [(0, 1)], {"type": [2]}, agent=[0, 1]))
    with pytest.raises(EnvError, match=r"ndata\['agent'\] marks 2 nodes that could be its own"):
        encode(layout, graph(3, agent=[1, 0, 0]))
    with pytest.raises(EnvError, match=r"without ndata\['agent'\]"):
        encode(layout, graph(3))


@pytest.mark.parametrize(("agent_node", "is_deaf"), [("first", True), ("index", False), ("pooled", False)])
def test_it_warns_if_no_edge_leads_to_any_agent(agent_node, is_deaf):
    report = check_env(team(lambda step, agent: path(3), agent_node=agent_node), episodes=1)
    assert any("add the reverse edges" in warning for warning in report.warnings) == is_deaf


def test_a_dropped_field_is_not_read(graph):
    env = team(lambda step, agent: graph(2, [(0, 1)], agent=[0, 1], h=[1, 2], y=[3, 4]), drop=["ndata.y"])
    assert episode(env)[0]["features"] == [[1, 1], [2, 1]]


@pytest.mark.parametrize("space", [SPACE, spaces.Box(0, 1, (1,))])
def test_whoever_asks_for_no_entities_is_told_what_reads_a_graph(space):
    with pytest.raises(EnvError, match=r"algo\.encoder=graph"):
        team(lambda step, agent: path(2), space, extras=())
    assert episode(team(lambda step, agent: path(2), space, agent_node="index"))[0]["vectors"] == [[], []]


def test_graphs_without_a_space_name_the_encoder_that_reads_them():
    with pytest.raises(EnvError, match=r"gives no observation_space.*algo\.encoder=graph"):
        team(lambda step, agent: path(2), space=None, extras=())


def test_a_crash_on_a_missing_node_names_the_setting_that_prevents_it():
    class Picking(Team):
        def step(self, actions):
            self.picked = [path(2).nodes[action] for action in actions.values()]
            return super().step(actions)

    def make(**view):
        view = View(agent_node="index", **view)
        return make_env(lambda: Picking(lambda *_: path(2), SPACE, 9), extras=["entity.features"], view=view)

    with pytest.raises(EnvCrash, match=r"set env\.plain_actions=P"):
        make()
    assert make(plain_actions=0).reset([0])["action_mask"].sum() == 4
