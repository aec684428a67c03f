import numpy as np
import pytest

from jaxuda.evaluation.significance import compare


def test_a_case_worked_by_hand():
    found = compare([5, 7, 9], [4, 3, 2])
    # The gaps 1, 4 and 7 have a deviation of 3, and t(0.975, 2) is 4.303.
    assert found.difference == 4
    assert found.interval == pytest.approx((4 - 7.452, 4 + 7.452), abs=1e-3)
    assert (found.wins, found.ties, found.losses) == (3, 0, 0)
    assert found.mann_whitney_p == pytest.approx(2 / 20)  # Two of 20 splits are as extreme.
    t = 4 / np.sqrt(2.5 * 2 / 3)
    x = t / np.sqrt(4 + t**2)
    assert found.t_test_p == pytest.approx(1 - x * (3 - x**2) / 2)  # Student's law at 4 degrees.


def test_the_interval_covers_at_its_stated_rate():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(600):
        pairs = rng.normal(80, 10, 5)
        low, high = compare(pairs + rng.normal(1, 2, 5), pairs).interval
        covered += low < 1 < high
    assert covered / 600 == pytest.approx(0.95, abs=0.025)


@pytest.mark.filterwarnings("error")
def test_one_unit_and_equal_scores_give_no_nan():
    assert compare([2], [1]) == (1, None, 1, 0, 0, None, None)
    assert compare([0.1 + 0.2] * 2, [0.3] * 2)[2:] == (0, 2, 0, 1.0, None)
