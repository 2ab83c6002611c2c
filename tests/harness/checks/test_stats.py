import numpy as np
import pytest

from vllm_series.checks.accuracy import stats

DESIGN = stats.Design()
RUNS = 2000


def paired(samples, right, lost, gained):
    before = [True] * right + [False] * (samples - right)
    after = [False] * lost + before[lost : samples - gained] + [True] * gained
    return stats.compare(before, after, DESIGN)


@pytest.mark.parametrize(("lost", "gained", "p"), [(30, 10, 0.00111), (5, 0, 0.03125), (0, 0, 1)])
def test_exact_mcnemar(lost, gained, p):
    assert stats.mcnemar(lost, gained) == pytest.approx(p, abs=5e-6)


def test_the_interval_when_nothing_differs_is_wilsons_bound_on_zero():
    bound = 1.959964**2 / (300 + 1.959964**2)
    assert stats.interval(0, 0, 300, DESIGN) == pytest.approx((-bound, bound), rel=1e-4)


@pytest.mark.parametrize(("lost", "gained"), [(10, 0), (0, 10), (5, 5), (3, 1)])
def test_the_interval_holds_the_change_even_at_the_extremes(lost, gained):
    low, high = stats.interval(lost, gained, 10, DESIGN)
    assert -1 <= low <= (gained - lost) / 10 <= high <= 1


@pytest.mark.parametrize(
    ("counts", "no_harm", "drop_expected"),
    [
        ((300, 150, 0, 0), "passed", "failed"),
        ((300, 150, 30, 10), "failed", "passed"),
        ((40, 20, 0, 0), "inconclusive", "inconclusive"),
        ((300, 150, 12, 10), "inconclusive", "inconclusive"),
        ((1000, 0, 0, 0), "inconclusive", "inconclusive"),
        ((1000, 20, 0, 0), "inconclusive", "inconclusive"),
        ((1000, 20, 20, 0), "failed", "passed"),
    ],
)
def test_verdicts(counts, no_harm, drop_expected):
    found = paired(*counts)
    assert stats.no_harm(found, DESIGN)[0] == no_harm
    assert stats.drop_expected(found, DESIGN)[0] == drop_expected


def simulate(samples, noise, drop):
    """The share of seeded runs with each verdict."""
    shares = [noise / 2 + drop, noise / 2, 1 - noise - drop]
    draws = np.random.default_rng(0).multinomial(samples, shares, RUNS)[:, :2]
    found = {"passed": 0, "failed": 0, "inconclusive": 0}
    for (lost, gained), times in zip(*np.unique(draws, axis=0, return_counts=True), strict=True):
        found[stats.no_harm(paired(samples, samples // 2, lost, gained), DESIGN)[0]] += times / RUNS
    return found


def error(rate):
    """Three standard errors of a simulated rate."""
    return 3 * (rate * (1 - rate) / RUNS) ** 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("samples", "noise"), [(300, 0.02), (300, 0.15), (1319, 0.1)])
def test_the_false_alarm_rate_is_kept(samples, noise):
    assert simulate(samples, noise, 0)["failed"] <= DESIGN.alpha


@pytest.mark.slow
@pytest.mark.parametrize(("samples", "noise"), [(300, 0), (300, 0.15), (1319, 0.1)])
def test_the_stated_detectable_drop_is_caught_with_the_stated_power(samples, noise):
    drop = stats.detectable_drop(noise, samples, DESIGN)
    caught = simulate(samples, noise, drop)["failed"]
    assert caught == pytest.approx(DESIGN.power, abs=error(DESIGN.power))


@pytest.mark.slow
@pytest.mark.parametrize(("samples", "noise"), [(300, 0), (1319, 0.1)])
def test_a_drop_of_the_margin_rarely_passes(samples, noise):
    rate = DESIGN.alpha / 2
    assert simulate(samples, noise, DESIGN.margin)["passed"] <= rate + error(rate)


@pytest.mark.slow
def test_the_sample_size_that_it_asks_for_is_enough():
    needed = stats.samples_needed(paired(300, 150, 9, 9), DESIGN)
    assert f"about {needed} are needed" in stats.no_harm(paired(300, 150, 9, 9), DESIGN)[1]
    assert simulate(needed, 0.06, 0)["passed"] >= DESIGN.power
