"""The driver of marl-morl, with the replay of marl-buffers and the dialogue task of marl-envs."""

import numpy as np
import pytest

from marl_buffers import PrioritisedReplay, TransitionReplay
from marl_envs import episode_seed, make_env
from marl_morl import OLS, DialogueDriver, Envelope, legal_from_additive
from marl_runner import TeamCollector, TianshouPolicy

ALL = np.ones(8, bool)
FEATURES = np.zeros(13)


class Recording:
    """A store that keeps a copy of what it is given."""

    num_envs = 1

    def __init__(self):
        self.rows = []

    def add(self, frame, step, next_frame, done, envs=None):
        after = {f"next_{name}": values for name, values in next_frame.items()}
        self.rows.append(
            {k: v[0].tolist() for k, v in {**frame, **step, **after}.items() if "state" not in k}
        )

    def cut_episodes(self):
        pass

    def can_sample(self, batch_size):
        return False


def make_driver(replay=None, algorithm=None, **arguments):
    policy = (algorithm or Envelope()).make_policy(make_env("dialogue").spec, seed=0)
    learner = policy.algorithm.make_learner(policy)
    replay = replay(*DialogueDriver.example(policy)) if replay else Recording()
    return DialogueDriver(policy, learner, replay, **arguments), policy, learner, replay


def converse(driver, seed, actions=None, **arguments):
    """Be the host of one dialogue, which overrides the driver's choices with `actions` if there are any."""
    env, actions = make_env("dialogue"), iter(actions or ())
    frame = env.reset([seed])
    driver.begin(**arguments)
    while True:
        action = next(actions, driver.act(frame["obs"][0, 0], frame["action_mask"][0, 0]))
        outcome = env.step(np.array([[action]]))
        frame = outcome.frame
        driver.record(outcome.reward[0] * [0, 1], action=action)
        if outcome.done[0]:
            return driver.finalize(
                outcome.reward[0] * [1, 0], False, frame["obs"][0, 0], frame["action_mask"][0, 0]
            )


@pytest.mark.parametrize("seed", range(5))
def test_it_stores_what_the_collector_stores(seed):
    driver, policy, _, driven = make_driver()
    acting, collected = TianshouPolicy(policy, explore_at=0, seed=seed), Recording()
    collector = TeamCollector(acting, make_env("dialogue"), collected, seed=seed)
    collector.reset()
    (episode,) = collector.collect(n_episode=1).episodes
    total = converse(driver, episode_seed(seed, 0, 0), [row["action"][0] for row in collected.rows])
    assert driven.rows == collected.rows
    assert (
        np.sum([row["reward"] for row in driven.rows], 0).tolist() == total.tolist() == episode.total.tolist()
    )


def test_a_greeting_counts_only_in_the_return_and_begin_drops_what_is_pending():
    driver, _, learner, replay = make_driver()
    driver.begin()
    driver.act(FEATURES + 1, ALL)
    driver.begin([1, 3])
    driver.record([0, -1])
    driver.act(FEATURES, ALL)
    driver.record([0, -1])
    driver.record([2, 0])
    assert driver.finalize([20, 0]).tolist() == [22, -2]
    assert [(row["reward"], row["terminated"], row["obs"][0][0]) for row in replay.rows] == [
        ([22, -1], True, 0)
    ]
    assert (driver.preference.tolist(), learner.env_steps) == ([0.25, 0.75], 1)


def test_a_truncated_dialogue_needs_its_last_features_and_loses_nothing_without_them():
    driver, _, _, replay = make_driver()
    driver.begin()
    driver.act(FEATURES, ALL)
    with pytest.raises(ValueError, match="features and mask"):
        driver.finalize([0, -1], truncated=True)
    driver.finalize([0, -1], True, FEATURES + 1, ALL)
    (row,) = replay.rows
    assert (row["reward"], row["terminated"], row["truncated"], row["next_obs"][0][0]) == (
        [0, -1],
        False,
        True,
        1,
    )


def test_without_training_nothing_is_stored_explored_or_advanced():
    driver, _, learner, replay = make_driver()
    totals = {tuple(converse(driver, 3, preference=[1, 1], training=False)) for _ in range(8)}
    assert (len(totals), replay.rows, learner.env_steps) == (1, [], 0)


def test_concurrent_dialogues_do_not_run_into_each_other():
    first, policy, learner, replay = make_driver(lambda *example: TransitionReplay(99, *example))
    drivers = {100: first, 200: DialogueDriver(policy, learner, replay, seed=1)}
    for driver in drivers.values():
        driver.begin()
    for turn in range(4):
        for start, driver in drivers.items():
            driver.act(FEATURES + start + turn, ALL)
    before, after = replay.sample(99, np.random.default_rng(0))["obs"][..., 0, 0]
    assert set(before) == {100, 101, 102, 200, 201, 202}
    assert (after == before + 1).all()


def test_it_learns_to_hang_up_only_when_brevity_counts():
    def replay(*example):
        return PrioritisedReplay(TransitionReplay(4000, *example))

    small = Envelope(hidden=(), head_hidden=(32,), lr=0.02, epsilon_steps=0, epsilon_end=1, target_every=10)
    driver, *_ = make_driver(replay, small, batch_size=32, warmup=40)
    legal = np.arange(8) >= 6  # A slow success, or goodbye. This host puts brevity first.

    def choices():
        for preference in ([0.1, 0.9], [0.9, 0.1]):
            driver.begin(preference, training=False)
            yield driver.act(FEATURES, legal)

    untrained = list(choices())
    for _ in range(160):
        driver.begin()
        driver.finalize([-6, 4] if driver.act(FEATURES, legal) == 6 else [-1, 0])
    assert untrained != list(choices()) == [6, 7]


@pytest.mark.parametrize("call", [("act", FEATURES, ALL), ("record", [0, 0]), ("finalize", [0, 0])])
def test_calls_outside_a_dialogue_are_refused(call):
    driver = make_driver()[0]
    converse(driver, 0)
    with pytest.raises(RuntimeError, match="begin"):
        getattr(driver, call[0])(*call[1:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("act", FEATURES, np.zeros(8)), "legal_from_additive"),
        (("act", FEATURES, ~ALL), "no action"),
        (("act", FEATURES[1:], ALL), "13 finite"),
        (("act", FEATURES + np.nan, ALL), "13 finite"),
        (("record", -1), "2 finite"),
        (("begin", [0, 0]), "preference"),
    ],
)
def test_bad_input_is_named(call, message):
    driver = make_driver()[0]
    driver.begin()
    with pytest.raises(ValueError, match=message):
        getattr(driver, call[0])(*call[1:])


@pytest.mark.parametrize("algorithm", [Envelope(encoder="gru"), OLS()])
def test_a_policy_that_cannot_be_driven_is_refused(algorithm):
    with pytest.raises(ValueError, match="Envelope or Scalarised"):
        make_driver(algorithm=algorithm)


def test_an_additive_mask_is_converted_only_on_request():
    assert legal_from_additive([0, -25, -np.inf, 0]).tolist() == [True, False, False, True]
    for mask in ([1, 0], [True, False], [np.nan]):
        with pytest.raises(ValueError, match="additive"):
            legal_from_additive(mask)


@pytest.mark.parametrize("training", [True, False])
def test_it_lists_each_turn_with_its_preference(training):
    driver, *_ = make_driver()
    converse(driver, 0, [7], training=training)
    earlier = driver.turns
    total = converse(driver, 0, [0, 1, 2, 6], preference=[3, 1], training=training)
    assert [(turn["preference"], turn["action"], turn["terminated"]) for turn in driver.turns] == [
        ([0.75, 0.25], action, action == 6) for action in (0, 1, 2, 6)
    ]
    assert [turn["reward"] for turn in driver.turns] == [[0, -1]] * 3 + [[total[0], -1]]
    assert [turn["obs"][-1] for turn in driver.turns] == pytest.approx([0, 1 / 12, 2 / 12, 3 / 12])
    assert [turn["action"] for turn in earlier] == [7]
