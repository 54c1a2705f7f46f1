"""The example files, every form of the start, and the ways in which editors save a file."""

import codecs
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from marl_envs.pomdp.reader import PomdpFileError, read_pomdp

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples" / "pomdp"
THIRDS = [1 / 3] * 3


def dense(matrices):
    return np.array([matrix.toarray() for matrix in matrices])


def test_the_kettle():
    model = read_pomdp(EXAMPLES / "kettle.pomdp")
    assert model.discount == 0.9
    assert model.state_names == ("cold", "hot")
    assert model.action_names == ("wait", "heat", "pour")
    assert model.observation_names == ("quiet", "murmur", "whistle")
    assert_allclose(model.start, [0.75, 0.25])
    assert_allclose(dense(model.transitions), [np.eye(2), [[0.2, 0.8], [0, 1]], [[0.75, 0.25]] * 2])
    sounds = [[0.9, 0.1, 0], [0.1, 0.3, 0.6]]
    assert_allclose(dense(model.observations), [sounds, sounds, [THIRDS] * 2])
    assert_array_equal(model.rewards, [[0, -1, -5], [0, -1, 10]])
    assert_array_equal(model.ends, [[False, False], [False, False], [True, True]])
    assert model.sampled_reward is None


def test_the_ferry():
    model = read_pomdp(EXAMPLES / "ferry.pomdp")
    assert_allclose(model.start, [0.5, 0, 0.5])
    sail, drift = [[0, 0.8, 0.2], [0, 0.5, 0.5], [0.5, 0, 0.5]], [[1, 0, 0], THIRDS, THIRDS]
    assert_allclose(dense(model.transitions), [sail, drift])
    sights = [[[1, 0], [0.25, 0.75], [1, 0]], [[1, 0], [0.25, 0.75], [0.5, 0.5]]]
    assert_allclose(dense(model.observations), sights)
    # Sailing from the west costs 0.8 * (2/4 + 6 * 3/4) + 0.2 * 1 = 4.2.
    # Drifting on the river costs (0 + (4/4 + 8 * 3/4) + (3/2 + 5/2)) / 3 = 11/3.
    assert_allclose(model.rewards, [[-4.2, -1], [-1, -11 / 3], [-1, -1]])
    assert_array_equal(model.ends, [[False, False, True], [False, False, False]])
    outcomes = np.array([(0, 0, 1, 0), (0, 0, 1, 1), (0, 0, 2, 0), (1, 1, 1, 1), (1, 1, 2, 0)]).T
    copy = pickle.loads(pickle.dumps(model))  # As a worker process receives it.
    assert_array_equal(copy.sampled_reward(*outcomes), [-2, -6, -1, -8, -3])


def test_the_ring():
    model = read_pomdp(EXAMPLES / "ring.pomdp")
    assert (model.discount, model.state_names) == (1, ())
    assert_allclose(model.start, [0.5, 0, 0.5])
    step, jump = [[0, 1, 0], [0, 0, 1], [1, 0, 0]], [THIRDS, [0.5, 0, 0.5], [0.5, 0, 0.5]]
    assert_allclose(dense(model.transitions), [step, jump])
    assert [matrix.nnz for matrix in model.transitions] == [3, 7]
    assert_allclose(dense(model.observations), [np.eye(3), [[1 / 3, 0, 2 / 3]] * 3])
    # Action 1 pays -3 for observation 2, of probability 2/3. From state 0 it also arrives in 1 and
    # observes 0 with probability 1/3 * 1/3, which pays 6: -2 + 6/9 = -4/3.
    assert_allclose(model.rewards, [[6, -4 / 3], [0, -2], [0, -2]])
    assert_array_equal(model.ends, [[False, False, False], [False, False, True]])


@pytest.mark.parametrize(
    ("states", "start", "expected"),
    [
        ("a b c", "", THIRDS),
        ("a b c", "start:uniform", THIRDS),
        ("a b c", "start: b", [0, 1, 0]),
        ("a b c", "start: 2", [0, 0, 1]),
        ("a b c", "start: a c", [0.5, 0, 0.5]),
        ("a b c", "start include: b 2 b", [0, 0.5, 0.5]),
        ("a b c", "start exclude: 0", [0, 0.5, 0.5]),
        ("a b c", "start: 0.3333 0.3333 0.3333", THIRDS),  # The very edge of the tolerance.
        ("2", "start: 1", [0, 1]),
        ("2", "start: 1 0", [1, 0]),
        ("1", "start: 1", [1]),
    ],
)
def test_a_form_of_the_start(tmp_path, states, start, expected):
    path = tmp_path / "start.pomdp"
    path.write_text(f"discount:1 actions:1 observations:1 states: {states} {start} T:0:* reset O:0 uniform")
    model = read_pomdp(path)
    assert_allclose(model.start, expected)
    assert_allclose(model.transitions[0].toarray(), [expected] * len(expected))


SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "lone CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16 LE": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "tight": lambda text: re.sub(r" *([:#]) *", r"\1", text).encode(),
    "loose": lambda text: text.replace(":", "  :  ").replace("\n", " \n\n ").encode(),
    "one line": lambda text: " ".join(re.sub(r"#.*", "", text).split()).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "Latin-1 comments": lambda text: text.replace("#", "# café\x85 T:").encode("latin-1"),
    "UTF-8 comments": lambda text: text.replace("#", "# 渡し船\u2028 T:").encode(),
    "exponents": lambda text: text.replace("0.8", "+8E-1").replace("2 6", "2. 0.000006e6").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_way_of_saving_gives_the_same_model(tmp_path, way):
    path = tmp_path / "FERRY.POMDP"
    path.write_bytes(SAVED[way]((EXAMPLES / "ferry.pomdp").read_text()))
    model, clean = read_pomdp(path), read_pomdp(EXAMPLES / "ferry.pomdp")
    assert (model.discount, model.state_names) == (clean.discount, clean.state_names)
    assert_array_equal(dense(model.transitions), dense(clean.transitions))
    assert_array_equal(dense(model.observations), dense(clean.observations))
    assert_array_equal(model.rewards, clean.rewards)


def read_three_states(tmp_path, start="", rewards=""):
    path = tmp_path / "three.pomdp"
    preamble = "discount: 0.9 states: a- b c actions: 1 observations: 2"
    path.write_text(f"{preamble} {start} T: * identity O: * uniform {rewards}")
    return read_pomdp(path)


@pytest.mark.parametrize("states", ["*", "b *", "* 0"])
def test_a_start_may_include_every_state_but_not_exclude_them(tmp_path, states):
    assert_allclose(read_three_states(tmp_path, f"start include: {states}").start, THIRDS)
    with pytest.raises(PomdpFileError, match="excludes every state"):
        read_three_states(tmp_path, f"start exclude: {states}")


@pytest.mark.parametrize("gap", [" ", "\t", "\r\n", " # 7 is a comment\n\n", "#\n"])
def test_a_sign_may_stand_apart_from_its_number(tmp_path, gap):
    # The name "a-" keeps its dash. The row for b is the mean of -3 and +1 over the two observations.
    rewards = f"R: 0 : * : a- 2 2 R: 0 : b : * -{gap}3 +{gap}1 R: 0 : c : * : * -{gap}.5e1"
    assert_array_equal(read_three_states(tmp_path, rewards=rewards).rewards[:, 0], [2, -1, -5])


@pytest.mark.parametrize("number", ["-", "- - 1", "- -1", "- x", "- # 1"])
def test_a_sign_needs_an_unsigned_number(tmp_path, number):
    with pytest.raises(PomdpFileError, match="at '-'"):
        read_three_states(tmp_path, rewards=f"R: 0 : * : * : * {number}")
