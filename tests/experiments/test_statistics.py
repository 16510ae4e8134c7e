import itertools
import random

import numpy as np
import pytest
from scipy import stats

from refold.core.experiments.statistics import difference_interval, mean_interval, paired_p_value


def test_the_interval_of_a_pass_rate_is_scipys_wilson_interval():
    for count in (1, 2, 7, 30, 500):
        for passed in {0, 1, count // 3, count - 1, count}:
            theirs = stats.binomtest(passed, count).proportion_ci(method="wilson")

            ours = mean_interval([1] * passed + [0] * (count - passed))

            assert ours == pytest.approx((theirs.low, theirs.high), abs=1e-12)


def test_for_passes_and_failures_the_paired_test_is_scipys_exact_binomial_test():
    for better, worse in itertools.product((0, 1, 5, 6, 40, 300), (1, 2, 9, 260)):
        ours = paired_p_value([1] * better + [-1] * worse + [0] * 3)

        assert ours == pytest.approx(stats.binomtest(better, better + worse).pvalue, rel=1e-9)
    assert paired_p_value([0, 0]) == 1


@pytest.mark.parametrize("steps", [2, 3, 7, 100])
def test_for_scores_the_paired_test_is_scipys_exact_permutation_test(steps):
    draw = random.Random(steps)
    for count in (2, 5, 8, 11):
        whole = [draw.randint(-steps // 2, steps) for _ in range(count)]
        theirs = stats.permutation_test(
            (whole,), np.sum, permutation_type="samples", n_resamples=np.inf
        )

        assert paired_p_value([round(n / steps, 12) for n in whole]) == pytest.approx(theirs.pvalue)


def test_the_interval_of_a_difference_is_the_normal_one_with_a_win_and_a_loss_added():
    for differences in ([1, 0, 0, -1, 1, 1, 0, 0], [0] * 20, [0.5, -0.25, 0.1, 0, 0, 1 / 3]):
        padded = [*differences, 1, -1]
        theirs = stats.norm.interval(0.95, np.mean(padded), stats.sem(padded, ddof=0))

        assert difference_interval(differences) == pytest.approx(theirs)


@pytest.mark.parametrize(("better", "worse"), [(0.1, 0.1), (0.3, 0.05), (0.6, 0.2)])
def test_the_interval_of_a_difference_holds_the_truth_about_95_times_in_100(better, worse):
    count, outcomes = 20, []
    for wins in range(count + 1):
        for losses in range(count + 1 - wins):
            ties = count - wins - losses
            low, high = difference_interval([1] * wins + [-1] * losses + [0] * ties)
            outcomes += [(wins, losses, ties)] if low <= better - worse <= high else []

    assert stats.multinomial.pmf(outcomes, count, [better, worse, 1 - better - worse]).sum() > 0.93
