import random
from itertools import combinations

import pytest

from harvey_lab.reports.estimates import (
    cohens_kappa,
    difference_of,
    mean_of,
    pass_at_k,
    ratio_of,
    stratified_mean,
    student_t,
)

TYPICAL, STRONG, PERFECT = (5, 2), (9, 1), (1, 0)
TRIALS = 3_000


def rewards(draw, shape, tasks):
    return [draw.betavariate(*shape) if shape[1] else 1.0 for _ in range(tasks)]


def true_mean(shape):
    return shape[0] / sum(shape)


def coverage(estimate, truth):
    return sum(found.low <= truth <= found.high for found in (estimate() for _ in range(TRIALS))) / TRIALS


@pytest.mark.parametrize("tasks", [3, 5, 20])
@pytest.mark.parametrize("shape", [TYPICAL, STRONG])
def test_the_interval_covers_the_true_mean_from_three_tasks_up(shape, tasks):
    draw = random.Random(0)
    assert 0.93 <= coverage(lambda: mean_of(rewards(draw, shape, tasks)), true_mean(shape)) <= 0.97


@pytest.mark.parametrize("tasks", [3, 5, 20])
@pytest.mark.parametrize(("a", "b"), [(TYPICAL, STRONG), (STRONG, STRONG), (PERFECT, STRONG)])
def test_a_difference_covers_the_true_one_from_three_tasks_up(a, b, tasks):
    draw = random.Random(0)

    def estimate():
        return difference_of(list(zip(rewards(draw, a, tasks), rewards(draw, b, tasks), strict=True)))

    assert 0.93 <= coverage(estimate, true_mean(b) - true_mean(a)) <= 0.98


def test_pairing_finds_a_small_steady_gain_among_tasks_that_differ_widely():
    found = difference_of([(n / 10, n / 10 + 0.02 + n % 2 / 100) for n in range(1, 9)])
    assert 0.02 < found.low < found.high < 0.03


@pytest.mark.parametrize(
    ("degrees", "tail", "tabled"),
    [(1, 0.025, 12.706), (2, 0.025, 4.303), (9, 0.025, 2.262), (30, 0.005, 2.750), (10**6, 0.025, 1.962)],
)
def test_students_t_is_that_of_the_tables(degrees, tail, tabled):
    assert student_t(degrees, tail) == pytest.approx(tabled, abs=1e-3)


def test_rewards_beyond_one_are_not_squeezed_under_it():
    found = mean_of([0.5, 1.5, 1.0])
    assert (found.low, found.high) == pytest.approx((1 - 4.303 * 0.5 / 3**0.5, 1 + 4.303 * 0.5 / 3**0.5), abs=1e-3)


def test_the_interval_does_not_depend_on_the_order_of_tasks():
    pairs = [(number % 7, 7 + number % 3) for number in range(30)]
    assert ratio_of(pairs) == ratio_of(pairs[::-1])


def test_one_task_has_no_interval():
    estimate = mean_of([0.4])
    assert (estimate.value, estimate.low, estimate.high) == (0.4, None, None)


def test_tasks_with_no_variation_get_the_clopper_pearson_bound_and_not_a_point():
    none, every = mean_of([0.0] * 10), mean_of([1.0] * 10)
    assert (none.low, none.high) == pytest.approx((0, 0.3085), abs=1e-4)
    assert (every.low, every.high) == pytest.approx((0.6915, 1), abs=1e-4)


@pytest.mark.parametrize(("rollouts", "passed", "k"), [(5, 0, 2), (5, 2, 1), (5, 2, 3), (6, 1, 6), (8, 3, 4)])
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(rollouts, passed, k):
    subsets = list(combinations([True] * passed + [False] * (rollouts - passed), k))
    assert pass_at_k(rollouts, passed, k) == pytest.approx(sum(map(any, subsets)) / len(subsets))


def test_kappa_discounts_chance_and_is_undefined_without_variation():
    assert cohens_kappa(20, 5, 10, 15) == pytest.approx((0.7 - 0.5) / (1 - 0.5))
    assert cohens_kappa(0, 5, 5, 0) == -1
    assert cohens_kappa(9, 0, 0, 0) is None


def test_a_stratified_interval_covers_the_truth_even_with_few_rows_in_each_stratum():
    draw = random.Random(0)
    recalls = [0.9, 0.5] * 7
    samples = ([(1.0, [float(draw.random() < recall) for _ in range(4)]) for recall in recalls] for _ in range(200))
    estimates = [stratified_mean(strata) for strata in samples]
    assert 182 <= sum(estimate.low <= 0.7 <= estimate.high for estimate in estimates) <= 198


def test_strata_that_do_not_vary_within_still_get_an_interval():
    estimate = stratified_mean([(1.0, [1.0] * 30), (1.0, [0.0] * 10)])
    assert estimate.low < estimate.value == pytest.approx(0.5)
    assert estimate.high > 0.5


def test_a_rare_pass_does_not_get_a_lower_ceiling_than_no_pass():
    none, one = (mean_of([1.0] * passes + [0.0] * (186 - passes)) for passes in (0, 1))
    assert none.high < one.high == pytest.approx(0.0298, abs=1e-4)
