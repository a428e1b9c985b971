"""Exponential smoothing, in NumPy."""

import numpy as np
import pytest

from runner.data.sources.series.smoothing import smooth


@pytest.mark.parametrize(
    ("signal", "noise"),
    [
        (lambda t: 100 + 0 * t, 5),
        (lambda t: 100 + 2 * t, 3),
        (lambda t: 100 + t + 15 * np.sin(t * np.pi / 6), 3),
        (lambda t: (100 + 3 * t) * (1 + 0.4 * np.sin(t * np.pi / 6)), 3),
    ],
)
def test_smoothing_finds_level_trend_and_season_in_forty_values_with_gaps(signal, noise):
    generator, truth = np.random.default_rng(0), signal(np.arange(46))
    observed = (generator.random((200, 40)) > 0.05) * 1.0
    values = (truth[:40] + generator.normal(0, noise, (200, 40))) * observed
    found = smooth(values, observed, np.zeros((200, 1)), [12], 6, np)
    assert np.sqrt(np.mean(np.square(found.forecast - truth[40:]))) < 1.2 * noise


def test_the_spread_of_a_random_walk_grows_with_the_root_of_the_steps_at_any_level():
    levels = np.geomspace(1e-6, 1e6, 300)[:, None]
    walks = (1 + np.random.default_rng(0).normal(0, 0.01, (300, 72)).cumsum(axis=1)) * levels
    spread = smooth(walks, np.ones_like(walks), 0 * levels, [1], 9, np).spread / levels
    np.testing.assert_allclose(spread.mean(axis=0), 0.01 * np.sqrt(np.arange(1, 10)), rtol=0.15)
