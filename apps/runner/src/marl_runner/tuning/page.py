"""A search's report."""

import statistics
from collections.abc import Mapping, Sequence

from marl_runner.digits import digits
from marl_runner.reporting.markup import Markup, document, image, table, tag
from marl_runner.settings.values import as_flags, spelled
from marl_runner.tuning.figures import draw_figures
from marl_runner.tuning.goal import Goal, Result
from marl_runner.tuning.proposing import FEWEST_FOR_IMPORTANCE
from marl_runner.tuning.stages import Search, Verdict

CAPTIONS = {
    "importance": "Each setting's share in what sets the best quarter of the trials apart from the rest, by "
    "PED-ANOVA. With a few dozen trials, trust only the large shares.",
    "settings": "Each trial against each of its settings. If the best lie at an end, widen the range.",
    "curves": "The evaluations of each trial.",
}


def summary_of(search: Search, verdict: Verdict) -> str:
    """Say in two lines what the search found."""
    goal, seeds = search.goal, verdict.seeds
    tuned, untuned = (_mean_and_each(goal, results) for results in (verdict.tuned, verdict.untuned))
    where = f"seeds {seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"seed {seeds[0]}"
    found = (
        f"{goal.name.capitalize()} on the fresh {where}: {tuned} with trial {verdict.winner}, the best of "
        f"{len(search.record.trials)}, and {untuned} without tuning."
    )
    if not verdict.is_confirmed:
        return f"{found}\nThat is no gain, so the settings stay as they were."
    if min(map(goal.merit, verdict.tuned)) <= max(map(goal.merit, verdict.untuned)):
        found += " They overlap, so the gain may be chance; a higher --confirm would tell."
    return f"{found}\nIts changes: {as_flags(search.changes_of(verdict.winner))}"


def make_page(search: Search, verdict: Verdict, shares: Mapping[str, float]) -> bytes:
    goal, start, trials = search.goal, search.start, search.record.trials
    keys = sorted(search.ranges, key=lambda key: -shares.get(key, 0))
    pictures = draw_figures(search, verdict.winner, keys, shares)

    def figure(name: str) -> Markup:
        shown = image(pictures[name].png, pictures[name].inches, CAPTIONS[name])
        return tag("figure", shown, tag("figcaption", CAPTIONS[name]))

    def runs(label: str, results: Sequence[Result]) -> list[str]:
        return [label, *map(goal.describe, results)]

    results = [result or Result() for result in search.results]
    ranked = sorted(range(len(trials)), key=lambda trial: goal.merit(results[trial]), reverse=True)
    final_seeds = range(start.seed, start.seed + len(verdict.finals[verdict.winner]))
    no_shares = f"That takes at least {FEWEST_FOR_IMPORTANCE} trials within the ranges, and not all alike."
    return document(
        f"Tuning {start.method_name} on {start.env.short_name}",
        *(tag("p", line) for line in summary_of(search, verdict).splitlines()),
        tag("h2", "Which settings mattered"),
        figure("importance") if shares else tag("p", no_shares),
        table(
            ["Setting", "Range", "At the start", f"Trial {verdict.winner}"],
            (
                [key, str(search.ranges[key]), *(spelled(trials[own][key]) for own in (0, verdict.winner))]
                for key in keys
            ),
        ),
        figure("settings"),
        tag("h2", "Confirmation"),
        tag("p", f"The {goal.name}, on seeds that had no part in choosing the winner."),
        table(
            ["Settings", *(f"Seed {seed}" for seed in verdict.seeds)],
            [runs(f"Trial {verdict.winner}", verdict.tuned), runs("Untuned", verdict.untuned)],
        ),
        tag("h2", "Finals"),
        tag("p", "The leading trials were run again, and the best mean won."),
        table(
            ["Settings", *(f"Seed {seed}" for seed in final_seeds)],
            (runs(f"Trial {trial}", own) for trial, own in verdict.finals.items()),
        ),
        tag("h2", "Trials"),
        figure("curves"),
        table(
            ["Trial", goal.name.capitalize(), *keys],
            (
                [
                    *runs(str(own or "0, untuned"), [results[own]]),
                    *(spelled(trials[own][key]) for key in keys),
                ]
                for own in ranked
            ),
        ),
    )


def _mean_and_each(goal: Goal, results: Sequence[Result]) -> str:
    values = [goal.value(result) for result in results]
    each = ", ".join(
        digits(value) if value is not None else "failed" if result.error else "missed"
        for value, result in zip(values, results, strict=True)
    )
    if None in values or len(values) == 1:
        return each
    return f"{digits(statistics.fmean(value or 0 for value in values))} ({each})"
