"""The statistics behind every figure. The unit of sampling is the task: rollouts of one task are not independent."""

from collections.abc import Iterable, Sequence
from functools import cache
from math import comb, cos, exp, fsum, inf, log, pi, sin, sqrt, tan, tanh
from statistics import NormalDist, quantiles
from typing import Literal

from lab_rubric import Frozen

TAIL = 0.025
TINY = 1e-12
_MOST_DEGREES = 1_000
"""Beyond this, Student's t moves by less than a part in 800."""

Bounds = tuple[float, float]
Stratum = tuple[float, Sequence[float]]
"""A weight, and one value for each of its tasks."""


class Estimate(Frozen):
    """A figure with its 95% interval."""

    value: float
    low: float | None = None
    high: float | None = None
    tasks: int
    method: Literal["t", "no variation", "one task"]

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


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


def mean_of(values: Sequence[float], bounds: Bounds = (0.0, 1.0), tail: float = TAIL) -> Estimate | None:
    """Estimate the mean of one value a task."""
    return ratio_of([(value, 1.0) for value in values], bounds, tail)


def ratio_of(pairs: Sequence[tuple[float, float]], bounds: Bounds = (0.0, 1.0), tail: float = TAIL) -> Estimate | None:
    """Estimate the sum of the tasks' numerators over the sum of their denominators."""
    counted = [pair for pair in pairs if pair[1] > 0]
    if not counted:
        return None
    tasks, total = len(counted), fsum(bottom for _, bottom in counted)
    value = fsum(top for top, _ in counted) / total
    if tasks == 1:
        return Estimate(value=value, tasks=1, method="one task")
    shares = {top / bottom for top, bottom in counted}
    if max(shares) - min(shares) < TINY:
        return _without_variation(value, tasks, bounds, tail)
    if min(shares) < bounds[0] or max(shares) > bounds[1]:  # As a bonus or a reward function can make them.
        bounds = (-inf, inf)
    if bounds == (0, 1) and shares == {0, 1} and len({bottom for _, bottom in counted}) == 1:
        low, high = _wilson(value, tasks, tail)
    else:
        variance = fsum((top - value * bottom) ** 2 for top, bottom in counted) * tasks / (tasks - 1) / total**2
        low, high = _around(value, student_t(tasks - 1, tail) * sqrt(variance), bounds)
    return Estimate(value=value, low=low, high=high, tasks=tasks, method="t")


def difference_of(pairs: Sequence[tuple[float, float]], top: float = 1.0, tail: float = TAIL) -> Estimate | None:
    """Estimate the mean of b - a, from one pair (a, b) a task, each from 0 to `top`."""
    changes = [b - a for a, b in pairs]
    found = mean_of(changes, (-top, top), tail)
    if not found or found.method != "t" or not all(0 <= value <= top < inf for pair in pairs for value in pair):
        return found
    # Where one side does most of the varying, as against `oracle`, the difference is as skewed as that side is.
    a, b = zip(*pairs, strict=True)
    share = _variance(b) / (_variance(a) + _variance(b))
    floor = share * -mean(a) + (1 - share) * (mean(b) - top)
    reach = student_t(len(pairs) - 1, tail) * sqrt(_variance(changes) / len(pairs))
    low, high = _around(found.value, reach, (floor, floor + top))
    return found.model_copy(update={"low": min(low, found.low or 0.0), "high": max(high, found.high or 0.0)})


def stratified_mean(strata: Sequence[Stratum], bounds: Bounds = (0.0, 1.0)) -> Estimate | None:
    """Estimate the weighted mean of the strata's own means."""
    if any(len(values) == 1 for _, values in strata) or all(_variance(values) < TINY for _, values in strata):
        # Some spread cannot be seen within strata. Taking it across them errs on the wide side instead.
        pairs = [(weight / len(values) * value, weight / len(values)) for weight, values in strata for value in values]
        return ratio_of(pairs, bounds)
    total = fsum(weight for weight, _ in strata)
    value = fsum(weight * mean(values) for weight, values in strata) / total
    parts = [((weight / total) ** 2 * _variance(values) / len(values), len(values)) for weight, values in strata]
    variance = fsum(part for part, _ in parts)
    degrees = variance**2 / fsum(part**2 / (size - 1) for part, size in parts)  # Welch and Satterthwaite's.
    low, high = _around(value, student_t(round(degrees)) * sqrt(variance), bounds)
    return Estimate(value=value, low=low, high=high, tasks=sum(size for _, size in parts), method="t")


def _variance(values: Sequence[float]) -> float:
    centre = mean(values)
    return fsum((value - centre) ** 2 for value in values) / (len(values) - 1)


def _around(value: float, reach: float, bounds: Bounds) -> Bounds:
    """Lay `reach` either side of `value` on the logit scale, or on the log scale for a count.

    Scores crowd against a bound and trail away from it, and a symmetric interval misses that tail.
    """
    below, above = value - bounds[0], bounds[1] - value
    if below == inf or min(below, above) <= 0:
        return value - reach, value + reach
    if above == inf:
        return bounds[0] + below * exp(-reach / below), bounds[0] + below * exp(reach / below)
    centre, step = log(below / above), reach / below + reach / above
    low, high = (bounds[0] + (below + above) * (1 + tanh(end / 2)) / 2 for end in (centre - step, centre + step))
    return low, high


def _without_variation(value: float, tasks: int, bounds: Bounds, tail: float) -> Estimate:
    """Bound the share of tasks that could differ unseen (Clopper-Pearson), and let it score the worst or the best."""
    if bounds[1] == inf:  # A count has no worst case.
        return Estimate(value=value, tasks=tasks, method="no variation")
    low, high = (value + (bound - value) * (1 - tail ** (1 / tasks)) for bound in bounds)
    return Estimate(value=value, low=min(low, value), high=max(high, value), tasks=tasks, method="no variation")


def _wilson(share: float, tasks: int, tail: float) -> Bounds:
    weight = NormalDist().inv_cdf(tail) ** 2 / tasks
    centre, reach = share + weight / 2, sqrt(weight * share * (1 - share) + weight**2 / 4)
    return (centre - reach) / (1 + weight), (centre + reach) / (1 + weight)


@cache
def student_t(degrees: int, tail: float = TAIL) -> float:
    """Find the t that leaves `tail` above it, by bisecting Abramowitz and Stegun's 26.7.3 and 26.7.4.

    Every run ends here, and importing SciPy would cost more than the rest of a short run.
    """
    degrees = min(degrees, _MOST_DEGREES)
    is_odd, low, high = degrees % 2, 0.0, pi / 2
    while high - low > TINY:
        angle = (low + high) / 2
        series, term = 0.0, cos(angle) ** is_odd
        for power in range(is_odd, degrees - 1, 2):
            series += term
            term *= cos(angle) ** 2 * (power + 1) / (power + 2)
        within = 2 / pi * (angle + sin(angle) * series) if is_odd else sin(angle) * series
        low, high = (angle, high) if within < 1 - 2 * tail else (low, angle)
    return sqrt(degrees) * tan(low)


def pass_at_k(rollouts: int, passed: int, k: int) -> float:
    """Give the chance that k of a task's rollouts, drawn without replacement, include a pass."""
    return 1 - comb(rollouts - passed, k) / comb(rollouts, k)


def cohens_kappa(both: int, only_a: int, only_b: int, neither: int) -> float | None:
    """Measure agreement beyond chance, from counts of passes. None when every verdict on both sides is the same."""
    chance_disagreement = (both + only_a) * (only_a + neither) + (both + only_b) * (only_b + neither)
    return 2 * (both * neither - only_a * only_b) / chance_disagreement if chance_disagreement else None


def percentiles(values: Sequence[float]) -> Percentiles | None:
    if not values:
        return None
    cuts = quantiles(values, n=100, method="inclusive") if len(values) > 1 else [values[0]] * 99
    return Percentiles(p50=cuts[49], p90=cuts[89], p99=cuts[98], max=max(values))
