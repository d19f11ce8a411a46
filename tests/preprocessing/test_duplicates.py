"""Identical rows count once only where chance cannot explain them."""

import numpy as np
import pytest

from tests.model.calls import train

RNG = np.random.default_rng(0)
INPUTS, SCATTERED = np.repeat(np.arange(50.0), 10), RNG.random(300)
ERRORS = RNG.standard_normal(500)
REPLICATES = {
    "counts": RNG.poisson(3, 500),
    "logs of counts": np.log1p(RNG.poisson(np.exp(INPUTS / 8))),
    "scores": np.clip(np.rint(3 + np.sin(INPUTS / 8) + 0.3 * ERRORS), 1, 5),
    "rare events": np.isin(np.arange(500), [17, 303]) * 1.0,
    "rounded": np.round(3.3 * INPUTS + 0.05 * ERRORS, 1),
    "three digits": [float(f"{value:.3g}") for value in np.exp(INPUTS / 3 + 0.01 * ERRORS)],
    "often zero": np.maximum(ERRORS, 0),
    "two targets": RNG.poisson(2, (500, 2)),
}
COPIED = {
    "measurements": (SCATTERED, ERRORS[:300]),
    "counts": (SCATTERED, RNG.poisson(3, 300)),
    "replicated measurements": (INPUTS, INPUTS + ERRORS),
    "features on a grid": (RNG.integers(20, size=(300, 2)), ERRORS[:300]),
}


def count_kept_rows(X, y, **options):
    kernel = {"type": "se", "lengthscale": 1.0, "variance": 1.0}
    return train(X, y, **{"kernel": kernel, "noise": 1.0} | options).description.rows


@pytest.mark.parametrize("name", REPLICATES)
def test_true_replicates_are_kept(name):
    assert count_kept_rows(INPUTS, REPLICATES[name]) == 500
    assert count_kept_rows(INPUTS, REPLICATES[name], duplicates="drop") < 500


@pytest.mark.parametrize("name", COPIED)
def test_copied_rows_are_dropped(name):
    X, y = COPIED[name]
    with_copies = np.r_[: len(y), : len(y) // 5]
    assert count_kept_rows(X[with_copies], y[with_copies]) == len(y)
    assert count_kept_rows(X[with_copies], y[with_copies], duplicates="keep") == len(with_copies)


def test_copy_is_dropped_when_noise_is_zero():
    assert count_kept_rows([1, 1, 2], [5, 5, 6], noise=0, duplicates="keep") == 2
