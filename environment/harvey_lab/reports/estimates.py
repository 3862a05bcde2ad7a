"""The statistics behind every figure. The unit of sampling is the task: rollouts of one task are not independent."""

from collections.abc import Iterable, Iterator, Sequence
from math import comb, fsum, inf, sqrt
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lab_rubric.frozen import Frozen

SEED = 0
RESAMPLES = 4_000
TAIL = 0.025
_DRAWS_AT_ONCE = 1_000_000

Stratum = tuple[float, Sequence[float]]
"""A weight, and one value for each of its tasks."""


class Estimate(Frozen):
    """A figure with its 95% interval."""

    value: float
    low: float | None = None
    high: float | None = None
    tasks: int
    method: Literal["bootstrap", "no variation", "one task"]


class Percentiles(Frozen):
    p50: float
    p90: float
    p99: float
    max: float


def mean(values: Sequence[float]) -> float:
    return fsum(values) / len(values)


def known_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return mean(known) if known else None


def mean_of(values: Sequence[float], bounds: tuple[float, float] = (0.0, 1.0)) -> Estimate | None:
    """The mean of one value a task, each of which lies within `bounds`."""
    return ratio_of([(value, 1.0) for value in values], bounds)


def ratio_of(pairs: Sequence[tuple[float, float]], bounds: tuple[float, float] = (0.0, 1.0)) -> Estimate | None:
    """The sum of the tasks' numerators over the sum of their denominators."""
    # Sorted, so that the interval does not depend on the order in which tasks ran.
    counted = sorted(pair for pair in pairs if pair[1] > 0)
    if not counted:
        return None
    tasks = len(counted)
    value = fsum(top for top, _ in counted) / fsum(bottom for _, bottom in counted)
    if tasks == 1:
        return Estimate(value=value, tasks=1, method="one task")
    tops, bottoms = np.array(counted, dtype=float).T
    if np.ptp(tops / bottoms) < 1e-12:
        if bounds[1] == inf:  # A count has no worst case to bound it by.
            return Estimate(value=value, tasks=tasks, method="no variation")
        # Every resample is the same, and a zero-width interval would claim certainty. Bound the share of tasks that
        # could differ without any having been drawn (Clopper-Pearson), and let that share score the worst or the best.
        unseen = 1 - TAIL ** (1 / tasks)
        low, high = (value + (bound - value) * unseen for bound in bounds)
        return Estimate(value=value, low=min(low, value), high=max(high, value), tasks=tasks, method="no variation")
    draws = _draws(np.random.default_rng(SEED), tasks, tasks)
    ratios = [tops[drawn].sum(axis=1) / bottoms[drawn].sum(axis=1) for drawn in draws]
    # Resampling a handful of passes gives too narrow an interval: 1 in 186 would top out below 0 in 186.
    is_binary = np.ptp(bottoms) == 0 and np.isin(tops / bottoms, (0, 1)).all()
    return _bootstrapped(value, np.concatenate(ratios), tasks, _wilson(value, tasks) if is_binary else ())


def stratified_mean(strata: Sequence[Stratum], bounds: tuple[float, float] = (0.0, 1.0)) -> Estimate | None:
    """The weighted mean of the strata's own means. Tasks are resampled within their stratum."""
    if not any(np.ptp(values) for _, values in strata) or any(len(values) == 1 for _, values in strata):
        # Some spread cannot be seen within strata. Resampling across them errs on the wide side instead.
        pairs = [(weight / len(values) * value, weight / len(values)) for weight, values in strata for value in values]
        return ratio_of(pairs, bounds)
    random, total = np.random.default_rng(SEED), fsum(weight for weight, _ in strata)
    resamples = np.zeros(RESAMPLES)
    for weight, values in strata:
        ordered = np.sort(values)
        # Drawing one fewer undoes the bootstrap's understated variance, which matters in a stratum of four.
        means = [ordered[drawn].mean(axis=1) for drawn in _draws(random, len(values), len(values) - 1)]
        resamples += weight / total * np.concatenate(means)
    value = fsum(weight * mean(values) for weight, values in strata) / total
    return _bootstrapped(value, resamples, sum(len(values) for _, values in strata))


def _draws(random: np.random.Generator, tasks: int, size: int) -> Iterator[NDArray[np.int64]]:
    """The positions of `size` tasks for each resample, in batches that bound the memory."""
    batch = max(1, _DRAWS_AT_ONCE // size)
    for done in range(0, RESAMPLES, batch):
        yield random.integers(tasks, size=(min(batch, RESAMPLES - done), size))


def _bootstrapped(value: float, resamples: NDArray[np.float64], tasks: int, at_least: Sequence[float] = ()) -> Estimate:
    ends = [*map(float, np.quantile(resamples, [TAIL, 1 - TAIL])), *at_least]
    return Estimate(value=value, low=min(ends), high=max(ends), tasks=tasks, method="bootstrap")


def _wilson(share: float, tasks: int) -> tuple[float, float]:
    weight = NormalDist().inv_cdf(TAIL) ** 2 / tasks
    centre, reach = share + weight / 2, sqrt(weight * share * (1 - share) + weight**2 / 4)
    return (centre - reach) / (1 + weight), (centre + reach) / (1 + weight)


def pass_at_k(rollouts: int, passed: int, k: int) -> float:
    """The chance that k of a task's rollouts, drawn without replacement, include a pass. Unbiased."""
    return 1 - comb(rollouts - passed, k) / comb(rollouts, k)


def cohens_kappa(both: int, only_a: int, only_b: int, neither: int) -> float | None:
    """Agreement beyond chance, from counts of passes. None when both sides gave one and the same verdict throughout."""
    chance_disagreement = (both + only_a) * (only_a + neither) + (both + only_b) * (only_b + neither)
    return 2 * (both * neither - only_a * only_b) / chance_disagreement if chance_disagreement else None


def percentiles(values: Sequence[float]) -> Percentiles | None:
    if not values:
        return None
    p50, p90, p99 = (float(value) for value in np.percentile(values, [50, 90, 99]))
    return Percentiles(p50=p50, p90=p90, p99=p99, max=max(values))
