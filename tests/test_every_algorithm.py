"""What every algorithm of the registry must do. One that is added there is checked without a new line here.

Each runs with its default encoder. Its other encoders are marked slow, and so is resuming, which
test_resume.py also checks for every algorithm.
"""

import copy
import dataclasses
import functools
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch.testing import assert_close

import marl_algos
from marl_algos.heads.gaussian import SquashedHead
from marl_envs import make_env
from marl_runner import Callback, UsageError, load_config
from marl_runner.evaluation.playing import play
from marl_runner.launch import open_trainer
from marl_runner.registry import ALGORITHMS, find_algorithm
from marl_runner.storage.checkpoints import load_checkpoint, save_checkpoint
from own_parts import Plain, Remembering, Whole

HERE = Path(__file__).resolve()
STEPS, GAMMA, REWARD = 48, 0.5, 3.0
OWN_ENCODERS = (Plain, Remembering, Whole)
EVERY_ENCODER = ("ippo", "mappo", "isac", "masac")
"""These meet every encoder with every kind of action. Their relatives differ from them in other parts."""


class Everything(ParallelEnv):
    """Offers whatever any algorithm reads, as noise, and fails on an illegal action.

    Each agent has `legal` of its actions at each step. Unless they are `steady`, one agent leaves, another
    joins, and an episode of 1 to 4 steps ends in either way. With other `actions` than discrete ones, each
    has a Box of its own, or that and its choice.
    """

    metadata = {"name": "everything"}  # noqa: RUF012
    max_cycles = 4

    def __init__(self, agents=3, objectives=1, legal=2, steady=False, images=False, actions="discrete"):
        self.possible_agents = ["first", "leaver", "joiner"][:agents]
        self.objectives, self.legal, self.steady = objectives, legal, steady
        self.counts, self.kind = {"first": 5, "leaver": 4, "joiner": 5}, actions
        self.boxes = {"first": spaces.Box(0, 9, (2, 1)), "leaver": spaces.Box(-2, -1, (), np.float64)}
        self.boxes["joiner"] = spaces.Box(-3, 3, (3,), np.int32)
        self.views = {
            agent: spaces.Box(0, 255, (7, 7, 3), np.uint8) if images else spaces.Box(-99, 99, (size,))
            for agent, size in zip(self.counts, (3, 11, 6), strict=True)
        }

    def observation_space(self, agent):
        return self.views[agent]

    def action_space(self, agent):
        choice, box = spaces.Discrete(self.counts[agent], start=-1), self.boxes[agent]
        return {"discrete": choice, "continuous": box, "mixed": spaces.Tuple([box, choice])}[self.kind]

    def state(self):
        return self.hidden

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        self.length = 4 if self.steady else self.rng.integers(1, 5)
        self.agents = self.possible_agents[: 3 if self.steady else 2]
        return self.observe(self.agents)

    def step(self, actions):
        for agent, action in actions.items():
            assert self.kind == "discrete" or self.action_space(agent).contains(action)
            if self.kind != "continuous":
                choice = action[1] if self.kind == "mixed" else action
                assert self.masks[agent][choice + 1], "An illegal action."
        self.time += 1
        over, cut = self.time == self.length, self.rng.random() < 0.5
        shown = self.agents + self.possible_agents[2:] * (self.time == 1 and not (self.steady or over))
        leaver = "leaver" if self.time == 2 and not self.steady else None
        terminated = {agent: bool(over and not cut) or agent == leaver for agent in shown}
        self.agents = [agent for agent in shown if not (over or terminated[agent])]
        reward = np.full(self.objectives, REWARD) if self.steady else self.rng.normal(size=self.objectives)
        observations, infos = self.observe(shown)
        truncated = dict.fromkeys(shown, bool(over and cut))
        return observations, dict.fromkeys(actions, reward.squeeze()), terminated, truncated, infos

    def observe(self, shown):
        rng, team = self.rng, self.possible_agents
        self.hidden = rng.normal(5, 3, 4).astype(np.float32)
        self.masks = {agent: rng.permutation(self.counts[agent]) < self.legal for agent in team}
        masks = np.array([np.append(self.masks[agent], False)[:5] for agent in team])
        units, pairs = len(team) + 2, np.transpose(np.triu_indices(len(team), 1))
        extras = {
            "belief": rng.dirichlet(np.ones(3)),
            "expert.action": masks[0].argmax(),
            "entity.features": rng.normal(5, 3, (units, 3)),
            "entity.position": rng.uniform(0, 10, (units, 2)),
            "entity.visible": (rng.random((units, units)) < 0.7) | np.eye(units, dtype=bool),
            "common.team": rng.normal(5, 3, 2),
            "common.team_mask": masks,
            "common.pair": rng.normal(5, 3, (len(pairs), 2)),
            "common.known": rng.random(len(pairs)) < 0.7,
            "common.pair_mask": masks[pairs],
        }
        if self.kind == "continuous":
            extras = {name: values for name, values in extras.items() if not name.startswith("common.")}
        views = {agent: self.views[agent] for agent in shown}
        observations = {agent: rng.uniform(0, 9, v.shape).astype(v.dtype) for agent, v in views.items()}
        return observations, {agent: {"action_mask": self.masks[agent], **extras} for agent in shown}


def encoders_of(name):
    kind = find_algorithm(name)
    named = dict.fromkeys([kind().encoder, "mlp", "gru", "lstm", "graph"])
    return [encoder for encoder in named if is_accepted(kind, encoder=encoder)]


def usual_task(name):
    """Return the arguments of `Everything` that an algorithm cannot do without."""
    kind = find_algorithm(name)
    return {"objectives": 2 if kind.multi_objective else 1, "actions": kind.action_kinds[0]}


@functools.cache
def takes_team(name, agents):
    algorithm, args = find_algorithm(name)(), {"agents": agents} | usual_task(name)
    with make_env(Everything, args=args, extras=algorithm.needs.fields) as env:
        return is_accepted(algorithm.make_policy, task=env.spec)


def is_accepted(function, **arguments):
    try:
        function(**arguments)
    except ValueError:
        return False
    return True


def cases():
    """Yield a name, an encoder and the task's arguments."""
    for name in ALGORITHMS:
        kind = find_algorithm(name)
        encoders = [*encoders_of(name), *(own for own in OWN_ENCODERS if is_accepted(kind, encoder=own))]
        for actions in (each for each in kind.action_kinds if each != "factored"):  # It is a part of mixed.
            is_usual = actions == kind.action_kinds[0]
            for encoder in encoders if is_usual or name in EVERY_ENCODER else encoders[:1]:
                is_quick = encoder == kind().encoder and (is_usual or name in ("mappo", "masac"))
                title = ", ".join([name, getattr(encoder, "__name__", encoder), *[actions] * (not is_usual)])
                marks = () if is_quick else pytest.mark.slow
                yield pytest.param((name, encoder, {"actions": actions}), id=title, marks=marks)


def test_an_encoder_is_refused_only_where_the_actor_reads_no_agents_own_view():
    pairs = itertools.product(ALGORITHMS, ["mlp", "gru", "lstm", "graph", *OWN_ENCODERS])
    refused = {(name, kind) for name, kind in pairs if not is_accepted(find_algorithm(name), encoder=kind)}
    assert refused == {
        *itertools.product(["ck-jal"], ["graph", Whole]),
        *itertools.product(["ab-cb", "af-cf"], ["graph", *OWN_ENCODERS]),
    }


@pytest.fixture(scope="module", params=list(cases()))
def case(request):
    return request.param


def config_for(name, encoder=None, task=None, **changes):
    """Return the settings of a tiny run. `changes` apply if the algorithm has them."""
    kind = find_algorithm(name)
    small = {"hidden": [8], "memory_width": 8, "normalise_obs": True, "normalise_reward": True, "lr": 0.01}
    small |= {"encoder": encoder or kind().encoder, "epochs": 1, "minibatches": 2, "critic_warmup": 0}
    small |= {"round_steps": 20, "max_corners": 3} | ({"head_hidden": [8]} if kind.multi_objective else {})
    if hasattr(kind, "random_steps"):
        small |= {"critic_hidden": [8], "random_steps": 4}
    small |= {
        "gradient_steps": 2,
        "batch_steps": 8,
        "kept_episodes": 4,
        "critic_width": 8,
        "preference_hidden": [8],
    }
    own = {setting.name for setting in dataclasses.fields(kind)}
    sizes = {"agents": 3 if takes_team(name, 3) else 1} | usual_task(name)
    return load_config(
        {
            "steps": STEPS,
            "algo": {"name": name} | {key: value for key, value in (small | changes).items() if key in own},
            "env": {"name": f"{HERE}:Everything", "args": sizes | (task or {})},
            "collect": {"envs": 2},
            "replay": {"capacity": 100, "warmup": 0, "batch_size": 8, "batch_episodes": 2},
            "update": {"every": 12, "per_episode": 0.3},
            "rollout": {"length": 6},
            "eval": {"episodes": 2, "every": STEPS},
            "front": {"preferences": 2, "episodes": 1},
        }
    )


def env_for(config, copies):
    needs = config.algo.needs
    return make_env(Everything, copies, args=config.env.args, extras=needs.fields + needs.optional)


def train_in_memory(config, *callbacks, state=None):
    with open_trainer(config, Everything, None) as trainer:
        if state is not None:
            trainer.load_state_dict(state)
        trainer.run(callbacks)
    return trainer


class Record(Callback):
    def __init__(self):
        self.exploring, self.greedy = [], []

    def on_step(self, trainer, step):
        self.exploring.append(step)

    def on_eval_step(self, trainer, step):
        self.greedy.append(step)


@pytest.fixture(scope="module")
def trained(case):
    trainer = train_in_memory(config_for(*case), record := Record())
    assert trainer.updates > 1
    return trainer, record


def decisions(policy, frames, explore_at):
    generator, memory, made = torch.Generator().manual_seed(0), None, []
    for frame in frames:
        made.append(policy.act(frame, memory, explore_at=explore_at, generator=generator))
        memory = made[-1].memory
    return made


def assert_legal(policy, masks, actions):
    if policy.task.action_parts is None:
        assert np.take_along_axis(masks, actions[..., None], -1).all()
        return
    n_choices = len(policy.task.action_parts.widths)
    assert np.take_along_axis(masks, actions[..., :n_choices].astype(int), -1).all()
    assert (abs(actions[..., n_choices:]) <= 1).all()


def test_no_illegal_action_is_chosen_exploring_or_greedy(trained):
    # Three of five actions are illegal, and others at each step, so no policy avoids them by luck.
    for steps in (trained[1].exploring, trained[1].greedy):
        masks = np.concatenate([step.frame["action_mask"] for step in steps])
        actions = np.concatenate([step.actions for step in steps])
        assert_legal(trained[0].policy, masks, actions)
        assert len(np.unique(actions)) > 1


def test_it_plays_legally_under_noise(trained):
    with env_for(trained[0].config, 3) as env:
        play(trained[0].policy, env, range(3), (steps := []).append, noise=30.0)
    for step in steps:
        assert_legal(trained[0].policy, step.frame["action_mask"], step.actions)


def test_a_saved_policy_acts_alike_on_what_it_needs_to_act(trained, tmp_path):
    policy, frames = trained[0].policy, [step.frame for step in trained[1].exploring[:6]]
    marl_algos.save_policy(policy, tmp_path / "policy.safetensors")
    loaded = marl_algos.load_policy(tmp_path / "policy.safetensors", classes=OWN_ENCODERS)
    needs = policy.algorithm.needs
    assert loaded.algorithm == policy.algorithm
    assert_close(loaded.state_dict(), policy.state_dict(), rtol=0, atol=0)
    deployed = [
        {key: frame[key] for key in ("obs", "action_mask", "alive", "first", *needs.to_act)}
        for frame in frames
    ]
    assert_close(decisions(loaded, deployed, None), decisions(policy, frames, None), rtol=0, atol=0)
    assert_close(decisions(loaded, frames, STEPS), decisions(policy, frames, STEPS), rtol=0, atol=0)


@pytest.fixture(scope="module")
def endings(case):
    """Return an untrained policy, and a batch of four copies of an episode with one legal action a step.

    A real number has no spread either. Copy 0 plays two steps. The others end after one: terminated,
    truncated, and both. gpi-ls learns the even copies at one preference, so 0 and 2 can be compared.
    """
    plain = {f"normalise_{name}": False for name in ("obs", "state", "reward", "value")}
    # With these, the network that values the next step is the one that predicts, at the same preference.
    alike = {"lr": 1e-12, "lr_end": "none", "twin_critics": False, "preferences": 1}
    traces = {} if case[0] == "graph-pg" else {"lam": 0.5}
    alike |= {"alpha": 1e-12, "target_noise": 0.0, "action_noise": 0.0, "random_steps": 0, "actor_every": 1}
    alike["action_std"] = 1e-6
    task = case[2] | {"legal": 1, "steady": True}
    config = config_for(*case[:2], task, gamma=GAMMA, **plain, **alike, **traces)
    with env_for(config, 4) as env:
        policy = config.algo.make_policy(env.spec, seed=0)
        for head in (module for module in policy.modules() if isinstance(module, SquashedHead)):
            head.register_forward_hook(lambda _, __, play: play._replace(log_std=play.log_std - 30))
        if case[0] in ("capql", "mo-mappo"):  # They draw a preference for each copy.
            policy.draw_preferences = lambda count, rng: torch.full((count, 2), 0.5)
        frames, steps, memory = [env.reset([7] * 4)], [], None
        for _ in range(2):
            actions, memory, stored = policy.act(frames[-1], memory, explore_at=0)
            outcome = env.step(actions.numpy())
            frames.append(outcome.frame)
            steps.append({**stored, "action": actions, "reward": outcome.reward})
    batch = {key: np.stack([row[key] for row in rows]) for rows in (frames, steps) for key in rows[0]}
    batch["terminated"] = np.array([[0, 1, 0, 1], [0, 0, 0, 0]], bool)
    batch["truncated"] = np.array([[0, 0, 1, 1], [0, 0, 0, 0]], bool)
    batch["valid"] = np.array([[1, 1, 1, 1], [1, 0, 0, 0]], bool)
    return policy, batch


def learn(policy, batch):
    return policy.algorithm.make_learner(policy).update(batch)


def test_truncation_bootstraps_under_the_next_mask_and_termination_does_not(case, endings):
    if case[0] in ("bc", "pcn"):
        pytest.skip("It clones actions, so it has no value to bootstrap.")
    if case[1] is Plain:
        pytest.skip("Under dropout, a prediction differs from the value that is bootstrapped.")
    details = learn(copy.deepcopy(endings[0]), endings[1]).details
    _, terminated, truncated, both, _ = details["target"]
    # The last row is the second step of copy 0: the others' last frame, and the one action that it allows.
    next_value = details["prediction"][4]
    if case[0] == "graph-pg":  # It has no critic, so a return ends where the episode does.
        next_value = torch.zeros_like(next_value)
    else:
        assert next_value.abs().max() > 1e-4
    assert_close(truncated, REWARD + GAMMA * next_value, rtol=0, atol=1e-5)
    for target in (terminated, both):
        assert_close(target, torch.full_like(target, REWARD))


@pytest.mark.slow
def test_padding_changes_no_metric(endings):
    policy, batch = endings
    noisy = copy.deepcopy(batch)
    for values in noisy.values():
        if values.dtype.kind == "f":
            values[-1, 1:] = 1e3  # The frames and steps after the short episodes.
    clean, other = (learn(copy.deepcopy(policy), data).metrics for data in (batch, noisy))
    assert other == pytest.approx(clean)


def test_nan_in_a_batch_is_named_and_changes_no_weight(endings):
    policy, batch = copy.deepcopy(endings)
    field = "obs" if policy.algorithm.needs.observations else "entity.features"
    batch[field][0, 0] = np.nan
    with pytest.raises(FloatingPointError, match=field):
        learn(policy, batch)
    assert_close(policy.state_dict(), endings[0].state_dict(), rtol=0, atol=0)


def without_times(rows):
    return [row | {"seconds": 0} for row in rows]


def stop_halfway(config, folder):
    class Stop(Callback):
        def on_iteration_end(self, trainer):
            if trainer.step >= STEPS // 2:
                save_checkpoint(folder, trainer.step, trainer.state_dict())
                trainer.stop()

    return train_in_memory(config, Stop())


@pytest.mark.slow
def test_it_resumes_bit_for_bit(trained, tmp_path):
    unbroken = trained[0]
    assert 0 < stop_halfway(unbroken.config, tmp_path).updates < unbroken.updates
    resumed = train_in_memory(unbroken.config, state=load_checkpoint(tmp_path))
    assert_close(resumed.policy.state_dict(), unbroken.policy.state_dict(), rtol=0, atol=0)
    assert without_times(resumed.rows) == without_times(unbroken.rows)


def finish_runs(folder):
    for name in ALGORITHMS:
        trainer = train_in_memory(config_for(name), state=load_checkpoint(Path(folder, name)))
        marl_algos.save_policy(trainer.policy, Path(folder, f"{name}.safetensors"))


@pytest.mark.slow
def test_all_resume_bit_for_bit_in_a_new_process(tmp_path):
    for name in ALGORITHMS:
        (tmp_path / name).mkdir()
        stop_halfway(config_for(name), tmp_path / name)
    script = f"import {HERE.stem}; {HERE.stem}.finish_runs({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", script], cwd=HERE.parent, check=True)
    resumed = {name: marl_algos.load_policy(tmp_path / f"{name}.safetensors") for name in ALGORITHMS}
    assert_close(
        {name: policy.state_dict() for name, policy in resumed.items()},
        {name: train_in_memory(config_for(name)).policy.state_dict() for name in ALGORITHMS},
        rtol=0,
        atol=0,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "messages"), [("gru", "mean"), ("graph", "attention")])
@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name != "ck-jal" and takes_team(name, 3)])
def test_messages_are_learned_by_every_team_that_has_a_use_for_them(name, encoder, messages):
    config = config_for(name, encoder, messages=messages)
    if "messages" in config.algo.idle_settings():
        assert name == "jal"
        return
    with open_trainer(config, Everything, None) as trainer:
        weights = {key: own for key, own in trainer.policy.named_parameters() if "exchange.update" in key}
        before = copy.deepcopy(weights)
        trainer.run()
    assert weights and not any(own.equal(before[key]) for key, own in weights.items())


@pytest.mark.slow
@pytest.mark.parametrize("task", [{"agents": 1}, {"images": True}], ids=["alone", "images"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_team_of_one_and_small_images_train(name, task):
    config = config_for(name, task=task)
    if not takes_team(name, config.env.args["agents"]):
        with pytest.raises(UsageError):
            train_in_memory(config)
        return
    trainer = train_in_memory(config)
    assert trainer.updates > 1
    assert all(values.isfinite().all() for values in trainer.policy.state_dict().values())
