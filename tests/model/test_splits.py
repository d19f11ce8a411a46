"""Residuals by time, group and space, against refits of the dense reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.errors import InvalidInput
from tests.gp.reference_gp import KERNELS, ReferenceGP
from tests.gp.test_spherical import compute_unit_vectors, make_globe_data
from tests.model.calls import compute_residuals, get_summary, make_sine_data, train

KERNEL, NOISE = KERNELS["matern32"], 0.02
X, Y = make_sine_data(70)
# x1 is the time, x2 has groups of unequal size, and five inputs have replicates.
X[:, 1] = np.round(X[:, 1] ** 2, 1)
X[65:] = X[:5]
SPLITS = {
    "time": {"split": "time", "by": "x1", "horizon": 0.11},
    "group": {"split": "group", "by": "x2"},
    "merged groups": {"split": "group", "by": "x2", "folds": 3},
    "space": {"split": "space", "by": ["x1", "x2"], "folds": 5},
}


def iterate_training_masks(result, split):
    """For each returned row, the rows that may inform it."""
    for fold in result["fold"]:
        members = result["row"][result["fold"] == fold]
        is_earlier = X[:, 0] < X[members, 0].min()
        yield is_earlier if split == "time" else ~np.isin(np.arange(len(X)), members)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("mean", ["zero", "constant", "linear"])
def test_exact_residuals_match_refitting(split, mean):
    result = compute_residuals(train(X, Y, kernel=KERNEL, noise=NOISE, mean=mean), **SPLITS[split])
    for i, is_training in enumerate(iterate_training_masks(result, split)):
        reference = ReferenceGP(X[is_training], Y[is_training], KERNEL, NOISE, mean)
        expected, covariance = reference.predict(X[result["row"][i : i + 1]])
        assert result["mean"][i] == pytest.approx(expected[0], abs=1e-8)
        assert result["variance"][i] == pytest.approx(covariance[0, 0] + NOISE, abs=1e-8)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("neighbours", [6, 70])
def test_vecchia_residuals_match_refitting_on_the_nearest_training_inputs(split, neighbours):
    options = {"mean": "zero", "solver": "vecchia", "neighbours": neighbours}
    result = compute_residuals(train(X, Y, kernel=KERNEL, noise=NOISE, **options), **SPLITS[split])
    for i, is_training in enumerate(iterate_training_masks(result, split)):
        point = X[result["row"][i]]
        distance = np.linalg.norm((X - point) / KERNEL["lengthscale"], axis=1)
        nearest = is_training & (distance <= np.unique(distance[is_training])[:neighbours][-1])
        expected = ReferenceGP(X[nearest], Y[nearest], KERNEL, NOISE, "zero").predict(point[None])
        assert result["mean"][i] == pytest.approx(expected[0][0], abs=1e-8)


def test_each_origin_forecasts_one_horizon_of_the_date():
    days = np.arange("2024-01-01", "2024-03-01", dtype="datetime64[D]").astype(str).tolist()
    model = train({"day": days}, np.sin(np.arange(60) / 5), kernel="se", noise=0.01)
    result = compute_residuals(model, split="time", horizon=7, folds=3)
    assert result["row"].tolist() == list(range(39, 60))
    assert result["fold"].tolist() == [1] * 7 + [2] * 7 + [3] * 7
    assert compute_residuals(model, split="time", horizon=7)["row"][0] == 32
    limited = compute_residuals(model, split="time", horizon=7, folds=3, limit=5)
    assert_allclose(limited["mean"], result["mean"][limited["row"] - 39])


def test_a_group_split_exposes_the_error_at_a_new_site():
    rng = np.random.default_rng(0)
    site, x = np.repeat(np.arange(12), 10), rng.random(120)
    y = rng.normal(0, 1, 12)[site] + x + rng.normal(0, 0.05, 120)
    model = train({"site": [f"s{k}" for k in site], "x": x}, y, kernel="se", noise="constant")
    result = compute_residuals(model, split="group", by="site")
    assert len(set(zip(result["fold"], site, strict=True))) == len(set(result["fold"])) == 12
    assert np.std(result["residual"]) > 5 * get_summary(model)["loo"]["rmse"]


def test_spatial_blocks_are_equal_and_compact_on_the_sphere():
    points, y = make_globe_data(160)
    model = train(points, y, kernel="se", noise=0.01, coordinates=["x1", "x2"])
    fold, vectors = compute_residuals(model, split="space")["fold"], compute_unit_vectors(points)
    assert np.bincount(fold).tolist() == [16] * 10
    assert min(np.linalg.norm(vectors[fold == k].mean(axis=0)) for k in range(10)) > 0.75


@pytest.mark.parametrize("split", ["time", "group"])
def test_a_target_without_training_rows_is_not_predicted(split):
    is_late = X[:, 1] == X[:, 1].max()
    model = train(X, np.c_[Y, np.where(is_late, Y, np.nan)], kernel=KERNEL, noise=NOISE)
    mean = compute_residuals(model, split=split, by="x2")["mean"]
    assert np.isfinite(mean[:, 0]).all() and np.isnan(mean[:, 1]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "time"}, "the model has no time feature"),
        ({"split": "space"}, "the model has no coordinates"),
        ({"split": "group"}, "by is missing"),
        ({"split": "group", "by": "x3"}, '"x3", which is not a feature'),
        ({"split": "time", "by": "x1", "horizon": 5}, "horizon is 5, but"),
        ({"split": "time", "by": ["x1", "x2"]}, "takes one"),
        ({"split": "space", "by": "x1", "folds": 5000}, "at most 1,000"),
        ({"horizon": 1}, 'horizon is for split "time"'),
        ({"by": "x1"}, 'split is "random"'),
    ],
)
def test_an_invalid_split_is_rejected(options, message):
    with pytest.raises(InvalidInput, match=message):
        compute_residuals(train(X, Y, kernel=KERNEL, noise=NOISE), **options)


@pytest.mark.parametrize("seed", range(3))
def test_sampled_loo_scores_are_within_their_standard_errors_under_heavy_tails(seed):
    inputs, y = make_sine_data(6000, noise=0, seed=seed)
    y += 0.1 * np.random.default_rng(seed).standard_t(2.2, 6000)
    model = train(inputs, y, kernel=KERNEL, noise=0.1, solver="vecchia", neighbours=15)
    loo, result = get_summary(model)["loo"], compute_residuals(model)
    squares = result["residual"] ** 2 / result["variance"]
    expected = {
        "rmse": np.mean(result["residual"] ** 2) ** 0.5,
        "nll": np.mean(np.log(2 * np.pi * result["variance"]) + squares) / 2,
    }
    assert loo["rows"] <= 500 and 0 < loo["rmse_standard_error"] < 0.04 * loo["rmse"]
    for name, value in expected.items():
        assert abs(loo[name] - value) < 3 * loo[f"{name}_standard_error"]
    assert loo["coverage"] == pytest.approx(np.mean(squares < 1.96**2), abs=0.01)
