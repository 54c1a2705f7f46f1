"""Random files against dense arrays that are overwritten entry by entry, and damaged files."""

import random
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from marl_envs.pomdp.reader import PomdpFileError, read_pomdp
from marl_envs.pomdp.reader import rewards as reader_rewards

EVERY = slice(None)


class Writer:
    """Writes a valid file in randomly chosen forms, and applies each entry to its dense `tables`."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.sizes = {"states": rng.randint(1, 5), "actions": rng.randint(1, 3)}
        self.sizes["observations"] = rng.choice([self.sizes["states"], rng.randint(1, 4)])
        s, a, z = self.sizes.values()
        # The same names in each space, in different orders.
        self.names = {
            key: rng.sample(["I", "hi-A", "x_1", "TT", "e5"], n) * rng.randint(0, 1)
            for key, n in self.sizes.items()
        }
        self.tables = {"T": np.zeros((a, s, s)), "O": np.zeros((a, s, z)), "R": np.zeros((a, s, s, z))}
        self.ends = np.zeros((a, s), dtype=bool)
        values = rng.choice([[], ["values", ":", "reward"], ["values", ":", "cost"]])
        self.sign = -1 if "cost" in values else 1
        items = [[key, ":", *(self.names[key] or [n])] for key, n in self.sizes.items()]
        items += [values, ["discount", ":", 0.5]]
        self.words = [word for item in rng.sample(items, 5) for word in item]
        self.start = self.write_start(s)
        for _ in range(rng.randint(0, 20)):
            self.write_any_entry()
        self.mend_rows("T")
        self.mend_rows("O")

    def text(self):
        gaps = [" ", " ", "\n", "\t", "# T: 1\n"]
        text = "".join(f"{word}{self.rng.choice(gaps)}" for word in self.words)
        return re.sub(" ?: ?", lambda _: self.rng.choice([":", " : "]), text)

    def refer(self, space, index):
        if index == EVERY:
            return "*"
        return self.rng.choice([index, *self.names[space][index : index + 1]])

    def distribution(self, size):
        weights = np.array([self.rng.choice([0, 0, 1, 3]) for _ in range(size)], dtype=float)
        weights[self.rng.randrange(size)] += 1
        return weights / weights.sum()

    def write_start(self, size):
        form, start = (
            self.rng.choice(["", "uniform", "numbers", "include", "exclude"]),
            self.distribution(size),
        )
        if form == "numbers":
            self.words += ["start", ":", *start]
            return start
        listed = np.flatnonzero((start > 0) == (form == "include"))
        if form in ("include", "exclude") and len(listed):
            self.words += ["start", form, ":", *(self.refer("states", int(s)) for s in listed)]
            return (start > 0) / (start > 0).sum()
        self.words += ["start", ":", "uniform"] * bool(form)
        return np.full(size, 1 / size)

    def write(self, key, head, values, word=None):
        spaces = ["actions", "states", "observations" if key == "O" else "states", "observations"]
        self.words.append(key)
        for space, index in zip(spaces, head, strict=False):
            self.words += [":", self.refer(space, index)]
        if len(head) == self.tables[key].ndim and self.rng.random() < 0.2:
            self.words.append(":")
        self.words += [word] if word else [self.rng.choice([x, f"{x:+.17e}"]) for x in np.ravel(values)]
        self.tables[key][tuple(head)] = values
        if key == "T":
            self.ends[tuple(head[:2])] = word == "reset"

    def write_any_entry(self):
        rng, key = self.rng, self.rng.choice("TOR")
        shape = self.tables[key].shape
        depth = rng.choice([len(shape), rng.randint(len(shape) - 2, len(shape))])
        head, rest = [rng.choice([EVERY, rng.randrange(n)]) for n in shape[:depth]], shape[depth:]
        if key == "R":
            self.write(key, head, np.reshape(rng.choices([-7, 0, 2.5, 40], k=int(np.prod(rest))), rest))
        elif not rest:
            self.write(key, head, rng.choice([0.0, 0.0, 0.125, 0.25, 1.0]))
        else:
            numbers = [self.distribution(shape[2]) for _ in range(shape[1])]
            forms = [(numbers if depth == 1 else numbers[0], None), (1 / shape[2], "uniform")]
            forms += [(np.eye(shape[1]), "identity")] * (depth == 1 and shape[1] == shape[2])
            forms += [(self.start, "reset")] * (depth == 2 and key == "T")
            self.write(key, head, *rng.choice(forms))

    def mend_rows(self, key):
        """Make every row sum to 1 by changing few cells, so that the earlier entries still matter."""
        table = self.tables[key]
        for a, s in np.ndindex(table.shape[:2]):
            for column in self.rng.sample(range(table.shape[2]), table.shape[2]):
                if abs(excess := table[a, s].sum() - 1) > 1e-12:
                    self.write(key, [a, s, column], np.clip(table[a, s, column] - excess, 0, 1))


@pytest.mark.parametrize("seeds", [range(n, n + 30) for n in (0, 30, 60)], ids=str)
def test_a_random_file_reads_back_as_the_dense_arrays(tmp_path, monkeypatch, seeds):
    if seeds.start:
        monkeypatch.setattr(reader_rewards, "_CHUNK", 7)  # Cuts rows in two, as large models do.
    path = tmp_path / "random.pomdp"
    for seed in seeds:
        writer = Writer(seed)
        path.write_text(text := writer.text())
        model, (t, o, r) = read_pomdp(path), writer.tables.values()
        close = {"atol": 1e-9, "err_msg": f"Seed {seed}:\n{text}"}
        assert_allclose(model.start, writer.start, **close)
        assert_allclose([matrix.toarray() for matrix in model.transitions], t, **close)
        assert_allclose([matrix.toarray() for matrix in model.observations], o, **close)
        assert_allclose(model.rewards, writer.sign * np.einsum("ast,ato,asto->sa", t, o, r), **close)
        assert_array_equal(model.ends, writer.ends, close["err_msg"])
        cells = np.indices(r.shape).reshape(4, -1)
        paid = model.sampled_reward(*cells) if model.sampled_reward else model.rewards[cells[1], cells[0]]
        assert_allclose(paid, writer.sign * r.ravel(), **close)
        # The count that guards memory must never be below what is really stored.
        stored = sum(matrix.nnz for matrix in model.transitions + model.observations)
        assert stored == np.count_nonzero(t) + np.count_nonzero(o)
        with pytest.raises(PomdpFileError, match="max_entries"):
            read_pomdp(path, max_entries=stored - 1)
        if np.ptp(r, axis=3).any():  # Likewise for the outcomes at which R has to be evaluated.
            with pytest.raises(PomdpFileError, match="max_entries"):
                read_pomdp(path, max_entries=max(stored, np.count_nonzero(t[..., None] * o[:, None])) - 1)


SPLINTERS = [
    *b": * # T: O: R: OO: start start: include exclude uniform identity reset states: values: cost".split(),
    *b"0 1 -1 -0 0.5 . 1e 1e-320 1e300 -1e300 1e999 nan 300 50000 \0 \xff\xfe \xc2\xb2 \xd9\xa3 \r".split(
        b" "
    ),
    b"9" * 5000,
    b"0" * 5000,
]


def damage(data, rng):
    """Return `data` with a few tokens or bytes replaced, added, repeated or dropped."""
    parts = re.split(rb"(\s+|:)", data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        i, j = rng.randrange(len(parts)), rng.randrange(len(parts))
        parts[i] = rng.choice(
            [
                b"",
                parts[j],
                rng.choice(SPLINTERS),
                parts[i] + b" " + rng.choice(SPLINTERS) + b" ",
                parts[i][:-1] + rng.randbytes(1),
                b"".join(parts[j : j + 20]),
            ]
        )
    data = b"".join(parts)
    return data[: rng.randrange(len(data))] if rng.random() < 0.05 else data


@pytest.mark.filterwarnings("error")
def test_a_damaged_file_loads_or_gets_one_short_printable_error(tmp_path):
    rng, path, loaded = random.Random(0), tmp_path / "damaged.pomdp", 0
    samples = [Writer(seed).text().encode() for seed in range(20)]
    for _ in range(250):
        path.write_bytes(damage(rng.choice(samples), rng))
        try:
            read_pomdp(path, max_entries=100_000)
            loaded += 1
        except PomdpFileError as error:
            message = str(error).removeprefix(str(path))
            assert re.match(r", line \d+, at ", message) and message.isprintable() and len(message) < 600
    assert 10 < loaded < 240  # The damage is neither always fatal nor always harmless.
