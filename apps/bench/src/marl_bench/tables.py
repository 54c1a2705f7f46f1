"""Markdown for the reports."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from marl_bench.part import Records
from marl_bench.sides.protocol import Json


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def number(value: float) -> str:
    """Write three significant digits, or all those before the point."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}" if abs(value) >= 0.001 else "0"


def median(values: Iterable[float]) -> str:
    return number(statistics.median(values))


def with_each(values: Sequence[float]) -> str:
    """Write the median, and each value in brackets if there are several."""
    return median(values) + (f" ({', '.join(map(number, values))})" if len(values) > 1 else "")


def with_range(values: Sequence[float]) -> str:
    """Write the median, and the least and the greatest value in brackets."""
    return f"{median(values)} ({number(min(values))} to {number(max(values))})"


def compare(seeds: list[Json], rate: Callable[[Json], float]) -> tuple[str, str, list[float]]:
    """Return each side's median rate, and each seed's own ratio."""
    ours, theirs = ([rate(record[side]) for record in seeds] for side in ("ours", "theirs"))
    return median(ours), median(theirs), [a / b for a, b in zip(ours, theirs, strict=True)]


def verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else 'missed'}"


def apart(results: Iterable[Json]) -> str:
    """Write the median CPU seconds of start-up, and of compiling and warming up."""
    phases = [result["phase_cpu"] for result in results]
    later = (each.get("compile", 0) + each.get("warmup", 0) for each in phases)
    return f"{median(each['startup'] for each in phases)} + {median(later)}"


def footnote(records: Records) -> str:
    """Say what the records were measured on and with."""
    every = [record for seeds in records.values() for record in seeds]
    machines = (
        f"{each['processor']}, core {each['core']} of {each['cores']}, commit {each['commit'] or 'unknown'}"
        for each in (record["machine"] for record in every)
    )
    versions = (", ".join(map(" ".join, each.items())) for each in _found(every, "versions"))
    stand_ins = (note for notes in _found(every, "stand_ins") for note in notes)
    seeds = sorted({record["seed"] for record in every})
    cost = sum(process["cpu"] for process in _found(every, "process")) / 60
    lines = dict.fromkeys([*machines, *versions, *stand_ins])
    return "\n".join(f"- {line}" for line in [*lines, f"Seeds {seeds}; {cost:.1f} CPU minutes in all"])


def _found(tree: Any, key: str) -> Iterator[Any]:
    """Yield the values of `key` at any depth."""
    if isinstance(tree, dict):
        for name, branch in tree.items():
            yield from [branch] if name == key else _found(branch, key)
    elif isinstance(tree, list):
        for branch in tree:
            yield from _found(branch, key)
