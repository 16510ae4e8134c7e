"""Finds the harness at which a task set got worse, among a row of them, oldest first."""

from collections.abc import Mapping, Sequence

from ..values import Value
from .statistics import ALPHA, mean, paired_p_value

# By a harness's place in the row: the score of each attempt, in the same order for all.
Probes = Mapping[int, Sequence[float]]


class Search(Value, frozen=True):
    # The places to evaluate next. None are left once it has ended.
    wanted: tuple[int, ...] = ()
    first_bad: int | None = None
    doubt: str | None = None


def search(count: int, probes: Probes) -> Search:
    """A harness is bad if its score is nearer to the last one's than to the first one's."""
    good, bad = 0, count - 1
    if ends := tuple(at for at in (good, bad) if at not in probes):
        return Search(ends)
    high, low = mean(probes[good]), mean(probes[bad])
    if low >= high:
        return Search()
    while bad - good > 1:
        middle = (good + bad) // 2
        if middle not in probes:
            return Search((middle,))
        good, bad = (middle, bad) if mean(probes[middle]) > (high + low) / 2 else (good, middle)
    return Search((), bad, _doubt(probes, bad, count - 1))


def _doubt(probes: Probes, first_bad: int, last: int) -> str | None:
    """The question is about these very tasks, so here each pair of attempts is a unit."""
    for before, after, where in ((0, last, "overall"), (first_bad - 1, first_bad, "there")):
        chance = paired_p_value([b - a for a, b in zip(probes[before], probes[after], strict=True)])
        if chance >= ALPHA:
            return f"the drop {where} could be chance (p = {chance:.2g})"
    high, low = mean(probes[0]), mean(probes[last])
    margin = (high - low) / 3
    if any(low + margin < mean(scores) < high - margin for scores in probes.values()):
        return "a harness scored midway between good and bad, from noise or a second cause"
    return None
