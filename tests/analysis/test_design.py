import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import qmc

from gpserve.errors import InvalidInput
from tests.analysis.helpers import create_design, design_unit_cube


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 70), st.integers(1, 5), st.floats(-1e6, 1e6), st.floats(1e-3, 1e6))
def test_each_stratum_of_each_feature_gets_one_run(n, d, low, width):
    X = create_design({f"x{j}": [low, low + width] for j in range(d)}, n=n)
    strata = np.sort(np.floor((X - low) / width * n), axis=0)
    assert (strata == np.arange(n)[:, None]).all()


def test_the_design_fills_space_better_than_a_random_latin_hypercube():
    X = design_unit_cube(50, 3)
    others = [qmc.LatinHypercube(3, rng=seed).random(50) for seed in range(20)]
    assert qmc.discrepancy(X) < min(map(qmc.discrepancy, others))
    assert pdist(X).min() > max(pdist(other).min() for other in others)


def test_the_seed_determines_the_design():
    assert (design_unit_cube(9, 2, seed=1) == design_unit_cube(9, 2, seed=1)).all()
    assert (design_unit_cube(9, 2, seed=1) != design_unit_cube(9, 2, seed=2)).any()


def test_design_supports_categories_dates_integers_and_fixed_features():
    bounds = {
        "fuel": ["petrol", "diesel"],
        "day": ["2024-02-28", "2024-03-01"],
        "blades": [2.5, 5],
        "gear": [4, 8, 16],
        "turbo": [True, False],
        "g": [9.8, 9.8],
    }
    columns = zip(
        *create_design(bounds, n=6, integers=["blades"], categorical=["gear"]), strict=True
    )
    assert list(map(sorted, columns)) == [
        ["diesel"] * 3 + ["petrol"] * 3,
        sorted(["2024-02-28", "2024-02-29", "2024-03-01"] * 2),
        [3, 3, 4, 4, 5, 5],
        [4, 4, 8, 8, 16, 16],
        ["false"] * 3 + ["true"] * 3,
        [9.8] * 6,
    ]


@pytest.mark.parametrize(
    ("bounds", "options", "message"),
    [
        ({"a": [2, 1]}, {}, "Swap them"),
        ({"a": [1, 2, 3]}, {}, r"should be \[low, high\]"),
        ({"a": [0, "1"]}, {}, "mixes numbers and text"),
        ({"a": ["0", "1.5"]}, {}, "Drop the quotes"),
        ({"a": [0.2, 0.8]}, {"integers": ["a"]}, "no whole number"),
        ({"speed": [0, 1]}, {"integers": ["sped"]}, 'Did you mean "speed"'),
        ({"a": [0, 1]}, {"log_features": ["a"]}, "numbers above 0"),
        ({"a": ["p", "q"]}, {"log_features": ["a"]}, "numbers above 0"),
        ({"a": [1, 2]}, {"log_features": ["b"]}, "`log_features` has"),
        ({"a": ["2024-01-01", "2024-13-45"]}, {}, "2024-13-45"),
    ],
)
def test_invalid_bounds_are_rejected(bounds, options, message):
    with pytest.raises(InvalidInput, match=message):
        create_design(bounds, **options)


def test_a_log_feature_gets_equally_many_runs_in_each_decade():
    bounds = {"rate": [1e-4, 1e2], "cells": [1, 10_000]}
    runs = create_design(bounds, n=60, log_features=list(bounds), integers=["cells"])
    rates, cells = zip(*runs, strict=True)
    assert np.histogram(np.log10(rates), np.arange(-4, 3))[0].tolist() == [10] * 6
    assert all(isinstance(count, int) for count in cells)
    assert min(cells) == 1
    assert np.median(cells) == pytest.approx((0.5 * 10_000) ** 0.5, rel=0.05)
