import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from gpserve.errors import InvalidInput
from tests.analysis.helpers import (
    MODEL_KINDS,
    RATE_BOUNDS,
    design_unit_cube,
    suggest,
    train,
    train_mixed_model,
    train_quadratic_model,
    train_rate_model,
    train_two_target_model,
)

INPUTS = np.array([[0.05], [0.2], [0.3], [0.75], [1.0]])
VALUES = np.array([0.3, -0.5, -0.2, 0.1, 0.8])
GRID = np.linspace(0, 1, 1001)[:, None]


def build_model_and_oracle(noise):
    """The same GP, here and in scikit-learn."""
    kernel = {"type": "se", "lengthscale": 0.15, "variance": 1.0}
    oracle = GaussianProcessRegressor(RBF(0.15), alpha=noise, optimizer=None).fit(INPUTS, VALUES)
    return train(INPUTS, VALUES, kernel=kernel, noise=noise, mean="zero"), oracle


@pytest.mark.parametrize("noise", [1e-10, 0.2])
@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_the_suggestion_maximises_the_expected_improvement(goal, sign, noise):
    model, oracle = build_model_and_oracle(noise)
    mean, std = oracle.predict(GRID, return_std=True)
    z = (sign * mean - np.max(sign * oracle.predict(INPUTS))) / std
    improvement = std * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
    improvement *= 1 - np.sqrt(noise / (std**2 + noise))
    runs = suggest(model, goal=goal, bounds={"x1": [0, 1]})["X"]
    assert runs[0, 0] == pytest.approx(GRID[improvement.argmax(), 0], abs=1e-3)


def test_exploration_minimises_the_remaining_variance():
    model, oracle = build_model_and_oracle(0.01)

    def compute_remaining_variance(runs):
        X = np.vstack([INPUTS, *runs])
        return np.mean(oracle.fit(X, np.zeros(len(X))).predict(GRID[::5], True)[1] ** 2)

    runs = suggest(model, goal="explore", n=2, bounds={"x1": [0, 1]})["X"]
    for i in range(2):
        assert compute_remaining_variance(runs[: i + 1]) < 1.01 * min(
            compute_remaining_variance([*runs[:i], x]) for x in GRID[::20]
        )


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_every_model_type_converges_to_the_optimum_with_diverse_batches(kind):
    model = train_quadratic_model(kind)
    X = suggest(model, goal="minimize", n=4)["X"]
    assert X[0] == pytest.approx([0.3, 0.6], abs=0.04)
    assert pdist(X).min() > 0.04
    assert suggest(model, goal="maximize")["X"][0] == pytest.approx([1, 0], abs=0.01)


@pytest.mark.parametrize("solver", ["exact", "vecchia"])
def test_exploring_finds_a_region_without_runs(solver):
    X = design_unit_cube(300, 2)
    X = X[np.linalg.norm(X - [0.7, 0.4], axis=1) > 0.2]
    kernel = {"type": "matern52", "lengthscale": 0.2, "variance": 1.0}
    model = train(
        X,
        np.sin(5 * X).sum(axis=1),
        kernel=kernel,
        noise=1e-6,
        solver=solver,
        neighbours=30 if solver == "vecchia" else None,
    )
    runs = suggest(model, goal="explore", n=3)["X"]
    assert np.linalg.norm(runs - [0.7, 0.4], axis=1).max() < 0.2
    assert pdist(runs).min() > 0.05


def test_bounds_narrow_and_fix_features():
    result = suggest(train_quadratic_model("plain"), bounds={"x1": [0.5, 0.7], "x2": [0.1, 0.1]})
    assert result["X"].tolist() == [[0.5, 0.1]]
    assert result["features"] == ["x1", "x2"]


def test_suggestions_are_invariant_to_units():
    X, y = design_unit_cube(12, 2), np.sin(7 * design_unit_cube(12, 2)).sum(axis=1)
    plain = suggest(train(X, y))["X"]
    scaled = suggest(train(1e5 * X + 1e9, 1e-6 * y))["X"]
    assert (scaled - 1e9) / 1e5 == pytest.approx(plain, abs=2e-3)


def test_categories_and_dates_are_returned_in_their_input_format():
    size, colour, day = suggest(train_mixed_model())["X"][0]
    assert (size, colour, day) == (pytest.approx(0.4, abs=0.02), "green", "2024-01-01")
    bounds = {"colour": ["Red", "blue"], "day": ["2024-01-10", "2024-01-12"]}
    assert suggest(train_mixed_model(), bounds=bounds)["X"][0][1:] == ["blue", "2024-01-10"]
    runs = suggest(train_mixed_model(), goal="explore", n=8, bounds=bounds)["X"]
    assert {run[1] for run in runs} == {"red", "blue"}


@pytest.mark.parametrize("goal", ["minimize", "explore"])
def test_a_run_is_repeated_only_if_the_search_space_is_exhausted(goal):
    model = train([1, 2, 4], [3.0, 1.0, 2.0])
    assert sorted(suggest(model, goal=goal, n=4, integers=["x1"])["X"]) == [[1], [2], [3], [4]]
    assert "only 4 distinct" in suggest(model, goal=goal, n=9, integers=["x1"])["notes"][0]


def test_a_run_is_replicated_only_if_the_observations_are_noisy():
    x, options = [0.0, 0.3, 0.6, 1.0], {"kernel": "linear", "mean": "zero", "noise": 0.1}
    assert 0.9 < suggest(train(x, x, **options), goal="maximize")["X"][0, 0] < 1
    assert suggest(train([*x, 0.3], [*x, 0.4], **options), goal="maximize")["X"][0, 0] == 1


def test_exploration_separates_a_batch_when_the_variance_peaks_in_one_corner():
    X = design_unit_cube(20, 2)
    model = train(X, X.sum(axis=1), kernel="linear", noise=1.0)
    assert pdist(suggest(model, goal="explore", n=12)["X"]).min() > 0.04


def test_one_of_several_targets_must_be_chosen():
    model = train_two_target_model()
    with pytest.raises(InvalidInput, match='Set `target` to one of "sum", "difference"'):
        suggest(model)
    assert suggest(model, target="difference")["X"][0] == pytest.approx([0, 1], abs=0.02)
    assert suggest(model, goal="explore", n=2)["X"].shape == (2, 2)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"sise": [0, 1]}, 'Did you mean "size"'),
        ({"colour": ["gren"]}, 'Did you mean "green"'),
        ({"size": ["low", "high"]}, "two numbers"),
        ({"colour": ["red", ""]}, "missing value"),
        ({"day": ["2024-02-01", "2024-01-01"]}, "Swap them"),
    ],
)
def test_invalid_bounds_are_rejected(bounds, message):
    with pytest.raises(InvalidInput, match=message):
        suggest(train_mixed_model(), bounds=bounds)


def test_a_log_feature_is_searched_in_its_logarithm():
    result = suggest(train_rate_model(), bounds=RATE_BOUNDS)
    assert result["X"][0] == pytest.approx([1e-3, 0.5], rel=0.05)
    assert result["notes"] == []
    rates = suggest(train_rate_model(), goal="explore", n=12, bounds=RATE_BOUNDS)["X"][:, 0]
    assert rates.min() < 1e-3 and rates.max() > 10
