"""The Markdown tables of the experiment apps."""

import statistics
from collections.abc import Iterable, Sequence


def markdown_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table of these cells, with no line break at its end."""
    lines = [f"| {' | '.join(cells)} |" for cells in (titles, *rows)]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]])


def median_and_each(values: Sequence[float], digits: int) -> str:
    """Return the median of the seeds' `values`, and then all of them in brackets."""
    each = ", ".join(f"{value:z.{digits}f}" for value in values)
    return f"{statistics.median(values):z.{digits}f} ({each})" if len(values) > 1 else each
