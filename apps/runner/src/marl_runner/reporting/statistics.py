"""The estimates of Agarwal et al. 2021, "Deep RL at the edge of the statistical precipice".

Scores come as strata: one array for each task, with its runs on the last axis. Tasks weigh the same
however many runs they have, so with equal numbers of runs these are the paper's formulas.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Strata = Sequence[np.ndarray]
PERCENTILES = (2.5, 97.5)


class Estimate(NamedTuple):
    """A statistic and its 95% interval, which is NaN if a task has only one run."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(strata: Strata) -> np.ndarray:
    """Return the mean [...] of the n pooled scores, without floor(n / 4) / n of the weight at each end."""
    scores = np.concatenate(strata, -1)
    total = scores.shape[-1]
    cut = total // 4
    if len({runs.shape[-1] for runs in strata}) == 1:
        return np.sort(scores)[..., cut : total - cut].mean(-1)
    weights = np.concatenate(
        [np.full(runs.shape[-1], total / len(strata) / runs.shape[-1]) for runs in strata]
    )
    order = scores.argsort()
    inside = np.diff(weights[order].cumsum(-1).clip(cut, total - cut), prepend=cut)
    return (np.take_along_axis(scores, order, -1) * inside).sum(-1) / (total - 2 * cut)


def median(strata: Strata) -> np.ndarray:
    """Return the median [...] of the tasks' means."""
    return np.median([runs.mean(-1) for runs in strata], 0)


def mean(strata: Strata) -> np.ndarray:
    """Return the mean [...] of the tasks' means."""
    return np.mean([runs.mean(-1) for runs in strata], 0)


def share_above(strata: Strata, thresholds: np.ndarray) -> np.ndarray:
    """Return the performance profile [N, ...]: the share of runs above each of N thresholds."""
    return mean([np.less.outer(thresholds, runs) for runs in strata])


def probability_of_improvement(strata: Strata) -> np.ndarray:
    """Return the chance [...] that a run of X beats a run of Y on a random task. A tie counts a half.

    `strata` alternate between the two: X and Y on the first task, then on the second, and so on.
    """
    pairs = zip(strata[::2], strata[1::2], strict=True)
    leads = [np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
    return (np.mean(leads, 0) + 1) / 2


def bootstrap(
    statistic: Callable[[Strata], np.ndarray], strata: Strata, *, resamples: int, seed: int
) -> Estimate:
    """Return `statistic` with its percentile interval, redrawing each stratum's runs with replacement.

    Leading axes, such as a curve's steps, share their draws. Each call starts from `seed`, so that no
    interval depends on which others were computed before it.
    """
    value = statistic(strata)
    if min(runs.shape[-1] for runs in strata) < 2:  # Redrawing one run would claim that it has no spread.
        return Estimate(value, np.full_like(value, np.nan), np.full_like(value, np.nan))
    rng, batch = np.random.default_rng(seed), 500  # Batches bound the memory.
    draws = []
    for size in np.diff([*range(0, resamples, batch), resamples]):
        redrawn = [runs[..., rng.integers(runs.shape[-1], size=(size, runs.shape[-1]))] for runs in strata]
        draws.append(statistic(redrawn))
    return Estimate(value, *np.percentile(np.concatenate(draws, -1), PERCENTILES, axis=-1))
