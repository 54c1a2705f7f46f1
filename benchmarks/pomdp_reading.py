"""How the processor time and the peak memory of reading a .pomdp file grow with its size."""

import random
import tempfile
import time
import tracemalloc
from pathlib import Path

import tyro

from marl_envs.pomdp.reader import read_pomdp

ACTIONS, OBSERVATIONS = 4, 8


def write(path: Path, states: int, seed: int) -> None:
    """Write a sparse model in cells and rows, over wildcards, with rewards that depend on the outcome."""
    rng = random.Random(seed)
    names = [f"s{state:06}" for state in range(states)]  # One width, so that bytes follow states.
    lines = [f"discount: 0.95 actions: {ACTIONS} observations: {OBSERVATIONS} states: {' '.join(names)}"]
    lines += ["T: * : * : * 0", "O: * uniform", "R: * : * : * : * -1"]
    for name in names:
        for action in range(ACTIONS):
            targets = rng.sample(names, 4)
            lines += [f"T: {action} : {name} : {target} 0.25" for target in targets]
            lines.append(f"R: {action} : {name} : {targets[0]} : {rng.randrange(OBSERVATIONS)} 10")
        row = rng.sample(["0.5"] * 2 + ["0"] * (OBSERVATIONS - 2), OBSERVATIONS)
        lines.append(f"O: 0 : {name} {' '.join(row)}")
    path.write_text("\n".join(lines))


def seconds(path: Path) -> float:
    began = time.process_time()
    read_pomdp(path)
    return time.process_time() - began


def peak_bytes(path: Path) -> int:
    """Count Python's and NumPy's allocations, in a reading of its own because tracing is slow."""
    tracemalloc.start()
    read_pomdp(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main(states: int = 1000, repeats: int = 3, seed: int = 0) -> None:
    """Read a file of `states` states and one of ten times as many, and keep the best of `repeats` times."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, "small.pomdp"), Path(folder, "large.pomdp")]
        write(paths[0], states, seed)
        write(paths[1], 10 * states, seed)
        times = [[seconds(path) for path in paths] for _ in range(repeats)]  # In turns, to share the noise.
        rows = {
            "File (MB)": [path.stat().st_size / 1e6 for path in paths],
            "Processor time (s)": [min(column) for column in zip(*times, strict=True)],
            "Peak memory (MB)": [peak_bytes(path) / 1e6 for path in paths],
        }
    print(f"{'States':<20}{states:>10,}{10 * states:>10,}{'Ratio':>10}")
    for name, (small, large) in rows.items():
        print(f"{name:<20}{small:>10.2f}{large:>10.2f}{large / small:>10.1f}")


if __name__ == "__main__":
    tyro.cli(main)
