"""The common-knowledge matrix game, against values worked out from its rules."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from marl_envs import EnvError, make_env

# Agent 0 always plays 0. Agent 1 plays 4 if it knows B: it is wrong only in B unseen, 1/2 * 1/4.
SAFE = 0.875


def outcomes(**args):
    return make_env("ck-matrix", args=args).outcomes()


def best_central(inputs, probabilities, payoffs):
    """Return the value of the best joint action for each distinct row of `inputs`."""
    groups = np.unique(inputs.reshape(len(inputs), -1), axis=0, return_inverse=True)[1].ravel()
    weighted = probabilities[:, None, None] * payoffs
    return sum(weighted[groups == group].sum(0).max() for group in set(groups))


def best_decentralised(frame, probabilities, payoffs):
    """Try all 5**5 tables of agent 0, each with agent 1's best reply to each of its observations."""
    tables = np.array(list(itertools.product(range(5), repeat=5)))
    rows = payoffs[np.arange(len(payoffs)), tables[:, frame["obs"][:, 0].argmax(-1)]]  # [tables, N, U]
    return np.einsum("n,no,tnu->tou", probabilities, frame["obs"][:, 1], rows).max(-1).sum(-1).max()


@pytest.mark.parametrize("variant", ["printed", "script"])
@pytest.mark.parametrize(
    ("x", "ck_jal", "jal"),  # 1/2 + c/2, and 1 - (1 - c) (1 - q)^2 / 2
    [
        (0, 0.5, 0.96875),
        (0.2, 0.575, 0.963235),
        (0.4, 0.65, 0.955357),
        (0.6, 0.725, 0.943182),
        (0.8, 0.8, 0.921875),
        (1, 0.875, 0.875),
    ],
)
def test_the_best_return_of_each_kind_of_policy(variant, x, ck_jal, jal):
    probabilities, frame, payoffs = outcomes(variant=variant, x=x)
    # Without the bit, both can play 4 on a private B: 0.6 + 0.4 (1/2 + 0.375 * 0.625).
    optimum = 0.89375 if (variant, x) == ("printed", 0.8) else SAFE
    for name in ("common.team", "common.pair"):
        assert best_central(frame[name], probabilities, payoffs) == pytest.approx(ck_jal)
    assert best_central(frame["obs"], probabilities, payoffs) == pytest.approx(jal, abs=1e-6)
    assert best_decentralised(frame, probabilities, payoffs) == pytest.approx(optimum)
    assert probabilities @ payoffs.mean((1, 2)) == pytest.approx(0.2 if variant == "printed" else 0.16)


@pytest.mark.parametrize(("x", "noise"), [(1, 0.1), (0.4, 0.05)])
def test_a_wrong_matrix_in_agent_1_s_copy_costs_the_whole_payoff(x, noise):
    probabilities, frame, payoffs = outcomes(x=x, noise=noise)
    known, told_b = frame["common.known"][:, 0, 1], frame["common.pair"][:, 0, 1, 2] == 1
    second = 4 * np.where(known, told_b, frame["obs"][:, 1, 4] == 1)
    assert probabilities @ payoffs[np.arange(40), 0, second] == pytest.approx(SAFE - 0.75 * x * noise)
    # The two copies are corrupted independently, and the team's vector not at all.
    differ = (frame["common.pair"][:, 0, 0] != frame["common.pair"][:, 0, 1]).any(-1)
    assert probabilities @ differ == pytest.approx(0.75 * x * 2 * noise * (1 - noise))
    assert_equal(frame["common.team"][:, 1:], frame["obs"][:, 0, :2])


def test_a_flipped_bit_hides_a_common_matrix_or_shows_a_private_one():
    probabilities, frame, _ = outcomes(c=0.5, q=0.4, noise=0.1, noise_kind="bit")
    known, pair = frame["common.known"][:, 0], frame["common.pair"][:, 0]
    assert_allclose(probabilities @ known, [0.5 * 0.9 + 0.5 * 0.4 * 0.1] * 2)
    assert not known[frame["obs"][:, :, 2] == 1].any()  # Whoever saw nothing stays at "none".
    assert_equal(pair[..., 0] == 0, known)
    assert_equal(pair[..., 1:], known[..., None] * frame["state"][:, None, :2])


@pytest.mark.parametrize("args", [{}, {"noise": 0.1}, {"noise": 0.1, "noise_kind": "bit"}])
def test_the_rows_have_the_declared_shapes_and_do_not_depend_on_the_probabilities(args):
    env = make_env("ck-matrix", args=args)
    probabilities, frame, _ = env.outcomes()
    assert {name: frame[name].shape[1:] for name in env.spec.extras} == env.spec.extra_shapes
    assert frame["common.pair"].shape == ((40, 1, 2, 3) if args else (10, 1, 1, 3))
    assert probabilities.sum() == pytest.approx(1) and env.spec.best_return is None
    assert_equal(outcomes(**args, c=0.1, q=0.9)[1], frame)


@pytest.mark.parametrize("args", [{"x": 1}, {"x": 0.4, "noise": 0.3, "noise_kind": "bit"}])
def test_episodes_are_drawn_from_the_outcomes_and_paid_their_payoffs(args):
    def codes(frame):
        bits = np.concatenate([frame[n].reshape(len(frame[n]), -1) for n in ("state", "common.pair")], 1)
        return bits.astype(int) @ 2 ** np.arange(bits.shape[1])

    env = make_env("ck-matrix", 20_000, args=args)
    probabilities, table, payoffs = env.outcomes()
    matches = codes(env.reset(range(20_000)))[:, None] == codes(table)  # [episodes, N]
    expected = (codes(table)[:, None] == codes(table)) @ probabilities  # Some rows look alike.
    assert (np.abs(matches.mean(0) - expected) <= 4 * np.sqrt(expected / 20_000)).all()
    actions = np.random.default_rng(0).integers(5, size=(20_000, 2))
    outcome = env.step(actions)
    assert_allclose(outcome.reward[:, 0], payoffs[matches.argmax(1), *actions.T], rtol=1e-6)
    assert outcome.terminated.all() and not outcome.frame["first"].any()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"variant": "scripts"}, "Did you mean 'script'"),
        ({"noise_kind": "bits"}, "Did you mean 'bit'"),
        ({"x": 1.5}, "x=1.5 must be a number from 0 to 1"),
        ({"q": -0.5}, "q=-0.5"),
        ({"noise": float("nan")}, "noise=nan"),
        ({"x": 0.5, "c": 0.5}, "Give only one"),
        ({"c": 0.9}, "Give q as well"),
    ],
)
def test_a_bad_argument_is_explained(args, message):
    with pytest.raises(EnvError, match=message):
        make_env("ck-matrix", args=args)
