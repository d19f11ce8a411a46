"""The closed forms for replicates, held-out rows and grids match direct computation."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gpserve.errors import InvalidInput
from tests.gp.reference_gp import KERNELS, ReferenceGP, build_term, predict_by_refitting
from tests.model.calls import compute_residuals, get_summary, make_sine_data, predict, train

RNG = np.random.default_rng(0)
KERNEL = KERNELS["matern52"]
UNREPLICATED = make_sine_data(31)
_INPUTS = UNREPLICATED[0][RNG.integers(17, size=45)]
REPLICATED = _INPUTS, np.sin(4 * _INPUTS).sum(axis=1) + RNG.normal(0, 0.1, 45)
CASES = {
    "unreplicated": (*UNREPLICATED, 0.02),
    "known noise": (*UNREPLICATED, RNG.uniform(0.005, 0.1, 31)),
    "replicates": (*REPLICATED, 0.02),
    "replicates with known noise": (*REPLICATED, RNG.uniform(0.005, 0.1, 45)),
}
all_cases = pytest.mark.parametrize("case", CASES)
all_means = pytest.mark.parametrize("mean", ["zero", "constant", "linear"])


@all_cases
@all_means
@pytest.mark.parametrize("solver", ["exact", "vecchia"])
def test_aggregated_replicates_match_separate_rows(case, mean, solver):
    (X, y, noise), Z = CASES[case], make_sine_data(6, seed=1)[0]
    model = train(X, y, kernel=KERNEL, noise=noise, mean=mean, solver=solver, neighbours=50)
    oracle = ReferenceGP(X, y, KERNEL, noise, mean)
    result = predict(model, Z, "mean", "covariance")
    for name, expected in zip(("mean", "covariance"), oracle.predict(Z), strict=True):
        assert_allclose(result[name], expected, 0, 1e-8)
    assert_allclose(get_summary(model)["log_marginal_likelihood"], oracle.log_likelihood, 0, 1e-8)


@all_cases
@all_means
@pytest.mark.parametrize("folds", [None, 2, 5, 1000])
def test_residuals_match_refitting(case, mean, folds):
    X, y, noise = CASES[case]
    result = compute_residuals(train(X, y, kernel=KERNEL, noise=noise, mean=mean), folds=folds)
    expected, variance = predict_by_refitting(X, y, result["fold"], KERNEL, noise, mean)
    assert_allclose(result["y"], y)
    assert_allclose(result["mean"], expected, 0, 1e-8)
    assert_allclose(result["variance"], variance, 0, 1e-8)
    assert_allclose(result["residual"], y - result["mean"])
    input_count = len(np.unique(X, axis=0))
    assert len(set(result["fold"])) == (min(folds, input_count) if folds else len(y))


@all_cases
def test_vecchia_residuals_match_refitting(case):
    X, y, noise = CASES[case]
    result = compute_residuals(
        train(X, y, kernel=KERNEL, noise=noise, mean="zero", solver="vecchia")
    )
    expected, variance = predict_by_refitting(X, y, result["fold"], KERNEL, noise, "zero")
    assert_allclose(result["mean"], expected, 0, 1e-8)
    assert_allclose(result["variance"], variance, 0, 1e-8)


def test_a_vecchia_fold_is_predicted_from_the_nearest_rows_of_the_others():
    X, y = UNREPLICATED
    model = train(X, y, kernel=KERNEL, noise=0.02, mean="zero", solver="vecchia", neighbours=8)
    result = compute_residuals(model, folds=4)
    for x, fold, actual in zip(X, result["fold"], result["mean"], strict=True):
        distance = np.linalg.norm((X - x) / KERNEL["lengthscale"], axis=1)
        nearest = np.argsort(np.where(result["fold"] == fold, np.inf, distance))[:8]
        expected = ReferenceGP(X[nearest], y[nearest], KERNEL, 0.02, "zero").predict(x[None])[0]
        assert_allclose(actual, expected, 0, 1e-8)


@all_cases
def test_summary_loo_scores_match_refitting(case):
    X, y, noise = CASES[case]
    mean, variance = predict_by_refitting(X, y, np.arange(len(y)), KERNEL, noise, "zero")
    expected = {
        "rmse": np.mean((y - mean) ** 2) ** 0.5,
        "nll": -stats.norm.logpdf(y, mean, variance**0.5).mean(),
        "coverage": np.mean(np.abs(y - mean) < 1.959964 * variance**0.5),
    }
    model = train(X, y, kernel=KERNEL, noise=noise, mean="zero")
    assert get_summary(model)["loo"] == pytest.approx(expected)


GRID = {
    "kernel": ["se", "matern32"],
    "lengthscale": [0.2, 0.5, 1.5],
    "variance": [0.5, 2.0],
    "noise": [0.003, 0.02, 0.1, 0.5],
}


def score_grid(score):
    cells = product(*GRID.values())
    values = [score(build_term(k, lengthscale=s, variance=v), noise) for k, s, v, noise in cells]
    return np.reshape(values, [len(axis) for axis in GRID.values()])


def get_chosen_cell(summary):
    kernel, noise = summary["kernel"], summary["noise"]["variance"]
    return [kernel["type"], kernel["lengthscale"][0], kernel["variance"], noise]


def get_cell(scores, flat_index):
    index = np.unravel_index(flat_index, scores.shape)
    return [axis[i] for axis, i in zip(GRID.values(), index, strict=True)]


@all_means
@pytest.mark.parametrize("data", [UNREPLICATED, REPLICATED], ids=["unreplicated", "replicates"])
def test_likelihood_grid_matches_brute_force(data, mean):
    actual = get_summary(train(*data, mean=mean, search={"grid": GRID, "rounds": 1}))
    expected = score_grid(lambda *cell: ReferenceGP(*data, *cell, mean).log_likelihood)
    (search_round,) = actual["search"]["rounds"]
    assert_allclose(search_round["scores"], expected, 1e-9, 1e-8)
    assert get_chosen_cell(actual) == get_cell(expected, expected.argmax())
    assert actual["log_marginal_likelihood"] == pytest.approx(expected.max())


@all_means
@pytest.mark.parametrize("data", [UNREPLICATED, REPLICATED], ids=["unreplicated", "replicates"])
def test_cross_validated_grid_matches_brute_force(data, mean):
    search = {"score": "cv_rmse", "grid": GRID, "rounds": 1, "folds": 4}
    model = train(*data, mean=mean, search=search)
    actual, held_out = get_summary(model), compute_residuals(model, folds=4)

    def compute_rmse(*cell):
        return (
            np.mean((data[1] - predict_by_refitting(*data, held_out["fold"], *cell, mean)[0]) ** 2)
            ** 0.5
        )

    expected = score_grid(compute_rmse)
    assert_allclose(actual["search"]["rounds"][0]["scores"], expected, 0, 1e-8)
    kernel, lengthscale, variance, noise = get_chosen_cell(actual)
    best = get_cell(expected, expected.argmin())
    assert [kernel, lengthscale, noise / variance] == [*best[:2], pytest.approx(best[3] / best[2])]


def test_cross_validation_sets_the_scale_that_standardises_its_residuals():
    model = train(*UNREPLICATED, search={"score": "cv_rmse", "grid": GRID, "folds": 4})
    held_out = compute_residuals(model, folds=4)
    assert np.mean(held_out["residual"] ** 2 / held_out["variance"]) == pytest.approx(1)


def test_cross_validation_respects_bounds_and_searches_the_variance_if_noise_is_fixed():
    options = {"kernel": "se", "search": {"score": "cv_rmse"}}
    bounded = get_summary(train(*UNREPLICATED, noise={"min": 0.1, "max": 0.2}, **options))
    assert 0.1 - 1e-12 <= bounded["noise"]["variance"] <= 0.2
    first, _ = get_summary(train(*UNREPLICATED, noise=0.01, **options))["search"]["rounds"]
    assert len(first["grid"]["variance"]) == 10


def test_a_grid_respects_known_noise_and_fixed_hyperparameters():
    X, y, noise = CASES["replicates with known noise"]
    search = {"grid": {"lengthscale": GRID["lengthscale"]}, "rounds": 1}
    actual = get_summary(
        train(X, y, kernel={"type": "se", "variance": 1.7}, noise=noise, search=search)
    )
    kernels = (build_term("se", lengthscale=value) for value in GRID["lengthscale"])
    expected = [ReferenceGP(X, y, kernel, noise).log_likelihood for kernel in kernels]
    assert_allclose(actual["search"]["rounds"][0]["scores"], expected, 0, 1e-8)


def test_only_the_materns_of_a_grid_are_separable():
    search = {"grid": {"kernel": ["rq", "matern32"], "lengthscale": [0.5]}, "rounds": 1}
    kernel = {"type": "matern52", "separable": True, "variance": 1.7}
    actual = get_summary(train(*UNREPLICATED, kernel=kernel, noise=0.02, search=search))
    kernels = (
        build_term("rq", lengthscale=0.5, alpha=1),
        build_term("matern32", lengthscale=0.5, separable=1),
    )
    expected = [[ReferenceGP(*UNREPLICATED, kernel, 0.02).log_likelihood] for kernel in kernels]
    assert_allclose(actual["search"]["rounds"][0]["scores"], expected, 0, 1e-8)


@pytest.mark.parametrize(("score", "axes"), [("likelihood", 3), ("cv_rmse", 2)])
def test_the_default_grid_is_refined_about_its_best_cell(score, axes):
    model = train(*make_sine_data(80), kernel="se", search={"score": score})
    coarse, fine = get_summary(model)["search"]["rounds"]
    assert np.shape(coarse["scores"]) == np.shape(fine["scores"]) == (10,) * axes
    scores = np.array(coarse["scores"], float) * (1 if score == "cv_rmse" else -1)
    best = coarse["grid"]["lengthscale"][np.unravel_index(np.nanargmin(scores), scores.shape)[0]]
    assert best / 2 < fine["grid"]["lengthscale"][0] <= best <= fine["grid"]["lengthscale"][-1]
    assert get_summary(model)["loo"]["rmse"] < 0.14


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": KERNELS["sum"]}, "Name a single kernel"),
        ({"noise": "heteroskedastic"}, "search tries constant noise"),
        ({"search": {"grid": {"lengthscale": [1e4], "noise": [0]}}}, "Add larger noise values"),
    ],
)
def test_an_invalid_search_is_rejected(options, message):
    with pytest.raises(InvalidInput, match=message):
        train(*UNREPLICATED, **{"kernel": "se", "search": {}} | options)


@pytest.mark.parametrize("folds", [None, 4])
def test_the_only_row_that_determines_a_slope_is_not_predicted(folds):
    x, flag = np.arange(20.0), np.arange(20) == 3
    model = train(np.c_[x, flag], x + np.sin(9 * x) + 50 * flag, mean="linear")
    assert np.isnan(compute_residuals(model, folds=folds)["mean"]).tolist() == flag.tolist()
    errors = compute_residuals(model)["residual"][~flag]
    assert get_summary(model)["loo"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
