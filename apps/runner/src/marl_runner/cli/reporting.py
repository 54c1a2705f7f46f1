"""`marl report`, which needs no torch."""

from typing import Annotated

import tyro

import marl_runner


def report(
    folders: Annotated[tuple[str, ...], tyro.conf.arg(metavar="DIR...")],
    /,
    metric: Annotated[str | None, tyro.conf.arg(metavar="COLUMN")] = None,
    out: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None,
    seed: int = 0,
    label: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME=LABEL")] = (),
) -> None:
    """Compare runs on one HTML page, with its figures as PNG and PDF and its tables as CSV.

    Args:
        folders: Run folders, or folders with runs anywhere below them.
        metric: A column of metrics.jsonl, such as win_rate. By default the return, or the mean utility.
        out: The report's folder; by default DIR/report, or ./report for several.
        seed: Of the bootstrap.
        label: Your own name for a task or a method, as in qmix=QMIX. Repeat it for others.
    """
    print(marl_runner.report(folders, metric=metric, out=out, seed=seed, labels=label))
