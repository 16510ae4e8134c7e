"""Intervals and an exact paired test, for scores from 0 to 1.

Each value given is one independent unit. For tasks that is a task's mean over its repeats, so
repeating a task steadies its value and never passes for more tasks.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import fsum, gcd, lcm, sqrt

ALPHA = 0.05
# With fewer pairs that differ, the exact test can't come out below ALPHA.
FEWEST_PAIRS = 6
_Z = 1.959963984540054
# Bounds the steps of the exact test, to about a second.
_MAX_STEPS = 5_000_000
_COARSEST_GRID = 10

Interval = tuple[float, float]


def mean(values: Sequence[float]) -> float:
    return fsum(values) / len(values)


def mean_interval(scores: Sequence[float]) -> Interval:
    """Wilson's 95% interval. No scores vary more than passes and failures, so it holds for all."""
    count, share = len(scores), mean(scores)
    middle = (count * share + _Z**2 / 2) / (count + _Z**2)
    half = _Z * sqrt(count * share * (1 - share) + _Z**2 / 4) / (count + _Z**2)
    return (0.0 if share == 0 else middle - half, 1.0 if share == 1 else middle + half)


def difference_interval(differences: Sequence[float]) -> Interval:
    """Bonett and Price's 95% interval: the normal one, after adding one win and one loss.

    Those two keep a few pairs that all agree from giving an interval of no width.
    """
    padded = [*differences, 1.0, -1.0]
    middle = mean(padded)
    half = _Z * sqrt(mean([(value - middle) ** 2 for value in padded]) / len(padded))
    return max(-1.0, middle - half), min(1.0, middle + half)


def paired_p_value(differences: Sequence[float]) -> float:
    """The two-sided sign-flip test, over every flip. For passes and failures it is McNemar's."""
    steps = _as_whole_numbers(differences)
    lesser = min(sum(s for s in steps if s > 0), -sum(s for s in steps if s < 0))
    # The chance of each total up to `lesser`, where each step counts on the toss of a coin.
    chances = [1.0] + [0.0] * lesser
    for step in map(abs, steps):
        shifted = [0.0] * min(step, len(chances)) + chances
        chances = [(a + b) / 2 for a, b in zip(chances, shifted, strict=False)]
    return min(1.0, 2 * fsum(chances))


def _as_whole_numbers(differences: Sequence[float]) -> list[int]:
    """Rounded only where they are too fine. The test is then exact for the rounded ones."""
    exact = [Fraction(d).limit_denominator(10**6) for d in differences if d]
    work = len(exact) * float(sum(map(abs, exact))) / 2
    finest = max(_COARSEST_GRID, int(_MAX_STEPS / max(work, 5.0)))
    grid = min(lcm(*(d.denominator for d in exact)), finest)
    steps = [step for d in exact if (step := round(d * grid))]
    common = gcd(*steps)
    return [step // common for step in steps]
