"""A point estimate with its 95 % confidence interval."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Z_95 = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    """A value and the bounds of its 95 % confidence interval. A field that cannot be estimated is NaN."""

    value: float
    low: float
    high: float

    def compare_to(self, reference: float = 0.0) -> int:
        """Return 1 or -1 if the whole interval lies above or below `reference`, and otherwise 0."""
        return int(self.low > reference) - int(self.high < reference)

    def scale(self, factor: float) -> Estimate:
        """Multiply the value and its interval by `factor`."""
        low, high = (self.low, self.high) if factor >= 0 else (self.high, self.low)
        return Estimate(factor * self.value, factor * low, factor * high)

    def to_dict(self) -> dict[str, float]:
        """Return the fields `value`, `low` and `high`."""
        return self._asdict()


def estimate_mean(samples: ArrayLike) -> Estimate:
    """Estimate the mean of the finite `samples`, with Student's t interval."""
    from scipy.special import stdtrit

    values = np.asarray(samples, dtype=float)
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return Estimate(float(values[0]) if len(values) else math.nan, math.nan, math.nan)
    mean = float(values.mean())
    half_width = float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1)) / math.sqrt(len(values))
    return Estimate(mean, mean - half_width, mean + half_width)


def estimate_proportion(success_count: int, total_count: int) -> Estimate:
    """Estimate a binomial proportion, with Wilson's score interval."""
    if total_count == 0:
        return Estimate(math.nan, math.nan, math.nan)
    proportion, weight = success_count / total_count, Z_95**2 / total_count
    centre = (proportion + weight / 2) / (1 + weight)
    half_width = math.sqrt(weight * proportion * (1 - proportion) + weight**2 / 4) / (1 + weight)
    return Estimate(proportion, max(centre - half_width, 0.0), min(centre + half_width, 1.0))
