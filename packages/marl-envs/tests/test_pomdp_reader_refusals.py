"""What the reader refuses, what it says, and that it says so before allocating."""

import gzip
import tracemalloc

import pytest

from marl_envs.errors import EnvError
from marl_envs.pomdp.reader import PomdpFileError, read_pomdp

PREAMBLE = "discount: 0.9\nstates: left mid right\nactions: 2\nobservations: 4\n"
VALID = PREAMBLE + "T: * identity\nO: * uniform\n"  # What follows is on line 7.
HUGE = "9" * 5000


@pytest.fixture
def read(tmp_path):
    def read(text, **limits):
        path = tmp_path / "model.pomdp"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_pomdp(path, **limits)

    return read


REFUSED = [
    ("", 1, None, "lacks 'discount:', 'states:', 'actions:', 'observations:'"),
    (VALID.replace("observations: 4", ""), 5, "T", "MDP dialect"),
    (VALID.replace("0.9", "1.5"), 1, "1.5", "from 0 to 1"),
    (VALID.replace("0.9", "0,9"), 1, "0,9", "like 0.95"),
    (VALID.replace("discount:", "discount"), 1, "0.9", "Write 'discount:'"),
    (VALID.replace("actions", "Actions"), 3, "Actions", "Did you mean 'actions'?"),
    (VALID.replace("mid", "left"), 2, "left", "declared twice"),
    (VALID.replace("mid", "2nd"), 2, "2nd", "not a name"),
    (VALID.replace("mid", "reset"), 2, "reset", "reserved word"),
    (VALID.replace("mid", "R"), 2, "R", "reserved word"),
    (VALID.replace("actions: 2", "actions:"), 4, "observations", "No actions are declared"),
    (VALID.replace("actions: 2", "actions: 0"), 3, "0", "positive whole number"),
    (VALID.replace("actions: 2", "actions: 2.5"), 3, "2.5", "positive whole number"),
    (VALID.replace("actions: 2", "actions: 2 3"), 3, "3", "Give one count"),
    (VALID.replace("actions: 2", f"actions: {HUGE}"), 3, "9" * 30 + "...", "max_actions=1,000"),
    (PREAMBLE + "states: 3", 5, "states", "already given on line 2"),
    (PREAMBLE + "values: rewards", 5, "rewards", "'values: reward'"),
    (PREAMBLE + "costs: 1", 5, "costs", "'values: cost'"),
    (PREAMBLE + "start: 0.5 0.2 0.2", 5, "start", "sums to 0.9."),
    (PREAMBLE + "start: 0.5 0.5\nT: * identity", 6, "T", "'start' on line 5 needs 3 and has 2"),
    (PREAMBLE + "start: 3", 5, "3", "Use 0 to 2"),
    (PREAMBLE + "start: reset", 5, "reset", "names no state"),
    (PREAMBLE + "start include:\nT: * identity", 6, "T", "names no state"),
    (PREAMBLE + "start exclude: left 1 right", 5, "start", "excludes every state"),
    (PREAMBLE + "T: * identity", 5, None, "O row of action 0 and state 'left' is never set"),
    (VALID + "values: cost", 7, "values", "preamble is over"),
    (VALID + "start: left", 7, "start", "between the preamble and the entries"),
    (VALID + "OO: 0 : 0 : 0 1 0", 7, "OO", "previous state"),
    (VALID + "T: 0 : rihgt uniform", 7, "rihgt", "Did you mean 'right'?"),
    (VALID + "T: go uniform", 7, "go", "an index from 0 to 1"),
    (VALID + "T: 2 uniform", 7, "2", "Use 0 to 1"),
    (VALID + "T: -1 uniform", 7, "-1", "an index from 0 to 1"),
    (VALID + f"T: {HUGE} uniform", 7, "9" * 30 + "...", "out of range"),
    (VALID + "T: 0 :", 7, None, "one of the states"),
    (VALID + "T: 0 : 0 1 0", 7, None, "needs 3 and has 2"),
    (VALID + "T: 0 : 0\n1 0 0\n0", 9, "0", "Too many numbers: 'T' on line 7 needs 3"),
    (VALID + "T: 0 uniform 1", 7, "1", "Too many numbers"),
    (VALID + "T: 0 : 0 : 0 1.01", 7, "1.01", "outside [0, 1]"),
    (VALID + "O: 0 : 0 : 0 -0.1", 7, "-0.1", "outside [0, 1]"),
    (VALID + "T: 0 : 0 : 0 :: 1", 7, ":", "finite number"),
    (VALID + "T: 1 : mid : 0 0.0002", 7, "T", "T row of action 1 and state 'mid' sums to 1.0002"),
    (VALID + "R: 0 : 0 : 0 : 0 nan", 7, "nan", "finite number"),
    (VALID + "R: 0 : 0 : 0 : 0 -inf", 7, "-inf", "finite number"),
    (VALID + "R: 0 : 0 : 0 : 0 1_0", 7, "1_0", "finite number"),
    (VALID + "R: 0 : 0 : 0 : 0 1e999", 7, "1e999", "too large"),
    (VALID + f"R: 0 : 0 : 0 : 0 {HUGE}", 7, "9" * 30 + "...", "too large"),
    (VALID + "R: 0 1 2 3", 7, "R", "MDP dialect"),
    (VALID + "R: 0 : 0 uniform", 7, "uniform", "of T or O"),
    (VALID + "T: 0 : 0 : 0 uniform", 7, "uniform", "a row or a matrix"),
    (VALID + "T: 0 reset", 7, "reset", "only a row of T"),
    (VALID + "O: 0 : 0 reset", 7, "reset", "only a row of T"),
    (VALID + "T: 0 : 0 identity", 7, "identity", "whole matrix"),
    (VALID + "O: 0 identity", 7, "identity", "square"),
    (VALID + "\x1b[2J", 7, r"\x1b[2J", "Expected a keyword"),
    (VALID.replace("\n", "\r\n") + "\r?", 8, "?", "Expected a keyword"),
]


@pytest.mark.parametrize(("text", "line", "token", "says"), REFUSED, ids=[row[3] for row in REFUSED])
def test_a_refusal_gives_the_file_the_line_the_token_and_the_cause(read, text, line, token, says):
    with pytest.raises(PomdpFileError) as caught:
        read(text)
    where = "the end of the file" if token is None else f"'{token}'"
    assert f"model.pomdp, line {line}, at {where}: " in str(caught.value)
    assert says in str(caught.value)


@pytest.mark.parametrize("data", [gzip.compress(VALID.encode(), mtime=0), VALID.encode("utf-16-le")])
def test_a_file_that_is_not_plain_text_is_called_so(read, data):
    with pytest.raises(PomdpFileError, match="not plain text"):
        read(data)


@pytest.mark.parametrize("name", ["absent.pomdp", "", "nul\0"])
def test_an_unreadable_path_is_an_environment_error(tmp_path, name):
    with pytest.raises(EnvError, match="Cannot read") as caught:
        read_pomdp(tmp_path / name)
    assert caught.type is PomdpFileError


@pytest.mark.parametrize("limit", [0, "many", None, True, float("nan")])
def test_a_limit_must_be_a_positive_number(read, limit):
    with pytest.raises(PomdpFileError, match=r"max_states=.* is not a limit"):
        read(VALID, max_states=limit)


@pytest.mark.parametrize(
    ("text", "name", "needed"),
    [
        (VALID, "max_bytes", len(VALID)),
        (VALID, "max_states", 3),
        (VALID, "max_actions", 2),
        (VALID, "max_observations", 4),
        (VALID, "max_entries", 30),  # T has 2 * 3 non-zeros and O has 2 * 3 * 4.
        (VALID + "T: * uniform R: * : * : 0 : * 1", "max_entries", 42),  # T now has 2 * 3 * 3.
        (VALID + "T: * uniform R: * : * : * : 0 1", "max_entries", 72),  # R is needed at 2 * 3 * 3 * 4.
    ],
    ids=range(7),
)
def test_a_limit_admits_exactly_its_value(read, text, name, needed):
    assert read(text, **{name: needed}).rewards.shape == (3, 2)
    with pytest.raises(PomdpFileError, match=f"more than {name}={needed - 1}. Raise {name}"):
        read(text, **{name: needed - 1})


def sized(states, actions, observations):
    return f"discount: 1\nstates: {states}\nactions: {actions}\nobservations: {observations}\n"


BOMBS = {
    "max_states=50,000": sized(10**9, 1, 1),
    "need at least 100,000,000": sized(50_000, 1000, 1),
    "line 5, at 'T'.* 2,500,000,000 non": sized(50_000, 1, 1) + "T: * uniform",
    "line 5, at 'T'.* 100,000,000 non": sized(10_000, 1, 1) + "T: * : * : * 1e-4",
    "line 5, at 'T'.* 400,000,000 non": sized(20_000, 1, 1) + "T: * : * reset",
    "line 6, at 'O'.* 2,500,050,000 non": sized(50_000, 1, 50_000) + "T: * identity\nO: * uniform",
    "50,050,000 non": sized(50_000, 11, 1) + "".join(f"T:*:*:{n} 0.01 " for n in range(91)),
    "line 7, at 'R'.* 25,000,000,000 out": sized(5000, 1, 1000) + "T:* uniform\nO:* uniform\nR:*:*:*:0 1",
    "needs 2,500,000,000 and has 2": sized(50_000, 1, 50_000) + "R: 0 : 0 1 2",
}


@pytest.mark.parametrize("says", BOMBS)
def test_a_short_file_for_a_huge_model_is_refused_before_it_is_allocated(read, says):
    tracemalloc.start()
    try:
        with pytest.raises(PomdpFileError, match=says):
            read(BOMBS[says])
        assert tracemalloc.get_traced_memory()[1] < 20e6  # Each would take 400 MB or more.
    finally:
        tracemalloc.stop()


def test_wildcard_entries_count_once_for_each_action_with_entries_of_its_own(read):
    text = sized(1, 10, 1) + "T:*:0:0 0 " * 10 + "".join(f"T:{a} identity " for a in range(10))
    with pytest.raises(PomdpFileError, match="apply 100 times over"):
        read(text, max_entries=99)


def test_what_is_cleared_or_overwritten_is_never_expanded(read):
    entries = "T:* uniform T:*:*:* 0 T:*:*:7 1 O:* uniform O:* identity O:*:*:0 0 O:*:0:1 1 R:*:*:*:7 5"
    model = read(sized(50_000, 1, 50_000) + entries, max_entries=100_001)
    assert (model.transitions[0].nnz, model.observations[0].nnz) == (50_000, 50_000)
    assert (model.rewards == 5).all()  # Every state leads to 7, which is observed as 7.
