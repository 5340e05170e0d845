"""The limits against known truths, by simulation."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from skdce._transport.means import TailLimit, betting_limit
from skdce._transport.ratios import RatioLimit


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("limit_coverage")


def most_misses(trials, failure=0.05):
    return stats.binom(trials, failure).ppf(0.995) / trials


@pytest.mark.parametrize("cell", [0, 3, 5, 10, 13, 16, 19, 20, 23, 24])
def test_the_limits_cover_the_truth(simulation, cell):
    found = simulation.run(simulation.CELLS[cell], 2, 20, ("auto", "dkw"))
    assert len(found) >= 4
    assert all(
        len(trials) == 40 and simulation.misses(trials) <= most_misses(40) for trials in found.values()
    )


def test_the_simulation_fails_limits_that_are_broken(simulation):
    found = simulation.run(simulation.CELLS[7], 2, 20, ("auto", "dkw"))
    assert all(simulation.misses(trials) <= most_misses(40) for trials in found.values())
    assert all(simulation.misses(trials, "floor") == 1 for trials in found.values())
    found = simulation.run(simulation.CELLS[3], 2, 20, ("auto",))
    assert all(simulation.misses(found["auto", side], "estimate") > most_misses(40) for side in ("y", "rule"))


def test_a_rate_that_is_to_hold_with_confidence_does_so_in_the_population(simulation):
    rates = simulation.assured(simulation.ASSURED[0], 20)
    assert np.mean(rates < 0.8) <= most_misses(20) and 0.82 < rates.mean() < 0.86


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_a_tail_limit_misses_no_more_than_it_may_and_is_no_wider_than_it_must(share):
    """The exponential's mean without its largest values is 1 - share · (1 - log share)."""
    rng, truth = np.random.default_rng(0), 1 - share * (1 - np.log(share))
    limits = [TailLimit(share, 400, 400, 0.1, seed)(rng.exponential(size=400), np.inf) for seed in range(400)]
    assert 0.01 < np.mean(np.array(limits) < truth) <= most_misses(400, 0.1)


@pytest.mark.parametrize("population", [stats.bernoulli(0.03), stats.beta(0.3, 3), stats.beta(400, 400)])
def test_a_betting_limit_covers_the_mean_within_a_few_standard_errors(population):
    limits = np.array([betting_limit(v, 1.0, 0.1, 300) for v in population.rvs((300, 300), random_state=0)])
    assert np.mean(limits < population.mean()) <= 0.1
    assert limits.mean() < population.mean() + 3 * population.std() / 300**0.5 + 4 / 300


@pytest.mark.parametrize("share", [0.03, 0.5, 0.9])
def test_a_weighted_share_is_covered_within_a_few_standard_errors(share):
    """Weights are uniform on (0, 2), and the heavy rows are those that count."""
    weights, ratio = 2 * np.random.default_rng(0).random((400, 500)), RatioLimit(2.0, 4 / 3, 500, 500, 0.1)
    values = weights > 2 * np.sqrt(1 - share)
    limits = np.array([ratio.mean(1.0 * v, w) for v, w in zip(values, weights)])
    estimates = (values * weights).sum(axis=1) / weights.sum(axis=1)
    assert np.mean(limits < share) <= 0.1 < np.mean(estimates < share)
    assert limits.mean() < share + 3.5 * estimates.std() + 4 / 500
    assert ratio.shares(-np.sort(-weights[0]), values[:1].sum(axis=1)) == pytest.approx(limits[0])
