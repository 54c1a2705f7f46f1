"""The report's numbers as tables, and those as CSV."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

from marl_runner.reporting.analysis import Analysis, front_of
from marl_runner.reporting.curves import Band
from marl_runner.reporting.grouping import method_settings, task_settings
from marl_runner.reporting.reading import SavedRun, Value, as_number
from marl_runner.reporting.statistics import Estimate
from marl_runner.reporting.variants import UNSET, differing, show

Record = dict[str, Any]
FORMULA_STARTS = ("=", "+", "-", "@")


def make_tables(analysis: Analysis) -> dict[str, list[Record]]:
    """Return each table that has rows, by the stem of its file."""
    makers = (_scores, _aggregates, _profiles, _improvement, _curves, _fronts, _settings, _runs)
    tables = {maker.__name__.lstrip("_"): list(maker(analysis)) for maker in makers}
    return {name: records for name, records in tables.items() if records}


def settings_that_differ(runs: Sequence[SavedRun]) -> list[dict[str, Value]]:
    """Return each run's values of the settings on which `runs` disagree, empty where it has none."""
    settings = [task_settings(run) | method_settings(run) for run in runs]
    keys = differing(settings)
    return [{key: own.get(key, UNSET if "args." in key else "") for key in keys} for own in settings]


def to_csv(records: Sequence[Record]) -> bytes:
    columns = list(dict.fromkeys(column for record in records for column in record))
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(record.get(column, "")) for column in columns] for record in records)
    # Excel misreads UTF-8 without a byte-order mark, but scripts trip over one, so ASCII goes without.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig", "backslashreplace")


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return show(value)
    if isinstance(value, str):
        is_formula = value.lstrip().startswith(FORMULA_STARTS) or value.startswith(("\t", "\r"))
        return f"'{value}" if is_formula else value
    if isinstance(value, int):
        return value
    number = float(value)
    return "" if math.isnan(number) else int(number) if number.is_integer() and abs(number) < 1e15 else number


def _interval(name: str, estimate: Estimate) -> Record:
    return dict(zip((name, "low", "high"), estimate, strict=True))


def _points(band: Band, place: str, value: str) -> Iterator[Record]:
    for point in zip(*band, strict=True):
        yield dict(zip((place, value, "low", "high", "runs"), point, strict=True))


def _scores(analysis: Analysis) -> Iterator[Record]:
    for task, method, result in analysis.results:
        yield {
            "task": task,
            "method": method,
            "execution": result.runs[0].execution,
            "metric": result.unit,
            "seeds": len(result.scores),
            **_interval("iqm", result.final),
            "mean": result.scores.mean(),
            "min": result.scores.min(),
            "max": result.scores.max(),
            "provisional": result.is_provisional,
            "random": result.random,
        }


def _aggregates(analysis: Analysis) -> Iterator[Record]:
    tasks = analysis.shared_tasks
    for method, estimates in analysis.aggregates.items():
        for name, estimate in estimates.items():
            about = {"tasks": len(tasks), "provisional": analysis.has_provisional(method, tasks)}
            yield {"method": method, "statistic": name, **_interval("value", estimate), **about}


def _profiles(analysis: Analysis) -> Iterator[Record]:
    for method, band in analysis.profiles.items():
        yield from ({"method": method, **point} for point in _points(band, "threshold", "share_above"))


def _improvement(analysis: Analysis) -> Iterator[Record]:
    for pair in analysis.improvements:
        estimate = _interval("probability", pair.probability)
        provisional = any(analysis.has_provisional(method, pair.tasks) for method in (pair.x, pair.y))
        about = {"tasks": len(pair.tasks), "provisional": provisional}
        yield {"method": pair.x, "beats": pair.y, **estimate, **about}


def _curves(analysis: Analysis) -> Iterator[Record]:
    for task, method, result in analysis.results:
        bands = [(result.unit, against, band) for against, band in result.curves.items()]
        if result.win_rates is not None:
            bands.append(("win rate", "step", result.win_rates))
        for metric, against, band in bands:
            about = {"task": task, "method": method, "metric": metric, "against": against}
            yield from (about | point for point in _points(band, "x", "iqm"))


def _fronts(analysis: Analysis) -> Iterator[Record]:
    for task, method, result in analysis.results:
        for run in result.scored:
            for point in () if (front := front_of(run)) is None else front:
                returns = {f"objective_{index}": value for index, value in enumerate(point)}
                yield {"task": task, "method": method, "seed": run.seed, **returns}


def _settings(analysis: Analysis) -> Iterator[Record]:
    settings = settings_that_differ([result.runs[0] for _, _, result in analysis.results])
    for (task, method, _), own in zip(analysis.results, settings, strict=True):
        yield {"task": task, "method": method, **own}


def _runs(analysis: Analysis) -> Iterator[Record]:
    for task, method, result in analysis.results:
        scale = analysis.tasks[task]
        for run in result.runs:
            last, score = run.rows[-1], run.series(analysis.metric.column(run))[1][-1]
            yield {
                "task": task,
                "method": method,
                "seed": run.seed,
                "status": run.status,
                "steps": run.steps,
                "seconds": as_number(last.get("seconds")),
                "score": score,
                "normalised": scale.normalised(score) if method in scale.compared else "",
                "scored": run in result.scored,
                "folder": str(run.path),
                **{k: v for k, v in last.items() if k.startswith("eval/") and not math.isnan(as_number(v))},
            }
