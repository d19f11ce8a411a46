"""Every operation on models of classes and counts, and their degenerate and invalid inputs."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from gpserve.errors import InvalidInput
from gpserve.model import queries
from tests.model import calls

NAMES = ("bernoulli", "poisson", "negative_binomial")
POINTS = np.array([[0.1, 0.3], [0.4, 0.5], [0.9, 0.8]])


def simulate_rows(name, row_count=150, seed=0):
    """X, y, and the expected value of y."""
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 2))
    f = 2 * np.sin(4 * X[:, 0]) + X[:, 1] - 0.5
    if name == "bernoulli":
        return X, rng.binomial(1, special.expit(f)), special.expit(f)
    factor = rng.gamma(2, 0.5, row_count) if name == "negative_binomial" else 1
    return X, rng.poisson(np.exp(f) * factor), np.exp(f)


@pytest.fixture(scope="module", params=NAMES)
def model(request):
    X, y, _ = simulate_rows(request.param)
    return calls.train(X, y, likelihood=request.param, kernel="matern52")


def get_name(model):
    return calls.get_summary(model)["likelihood"]["type"]


def test_mean_approaches_the_true_expectation(model):
    X, y, expected = simulate_rows(get_name(model), 400, seed=1)
    mean = calls.predict(model, X)["mean"]
    assert np.std(mean - expected) < 0.5 * expected.std()
    scores, loo = calls.score(model, X, y), calls.get_summary(model)["loo"]
    assert scores["coverage"] > 0.93 and np.isfinite(scores["crps"])
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean((y - mean) ** 2)))
    assert ("brier" in scores) == ("accuracy" in loo) == (get_name(model) == "bernoulli")
    if "brier" in scores:
        assert scores["nll"] == pytest.approx(metrics.log_loss(y, mean))
        assert scores["brier"] == pytest.approx(metrics.brier_score_loss(y, mean))
        assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(y, mean > 0.5))


def test_samples_agree_with_the_predictive_distribution(model):
    outputs = "mean", "variance", "latent_variance", "covariance", "lower", "upper"
    result = calls.predict(model, POINTS, *outputs, threshold=0.5)
    expected, noisy = (calls.sample(model, POINTS, 40_000, noise=noise) for noise in (False, True))
    assert (noisy == np.rint(noisy)).all()
    np.testing.assert_allclose(expected.mean(axis=0), result["mean"], rtol=0.02)
    np.testing.assert_allclose(expected.var(axis=0), result["latent_variance"], rtol=0.08)
    np.testing.assert_allclose(result["covariance"].diagonal(), result["latent_variance"])
    np.testing.assert_allclose(noisy.var(axis=0), result["variance"], rtol=0.06)
    np.testing.assert_allclose((noisy > 0.5).mean(axis=0), result["exceedance"], atol=0.01)
    draws, tolerance = (expected, 0.01) if get_name(model) == "bernoulli" else (noisy, 1)
    interval = np.quantile(draws, [0.025, 0.975], axis=0)
    np.testing.assert_allclose([result["lower"], result["upper"]], interval, atol=tolerance)
    paths = calls.sample(model, POINTS, 300, pathwise=True)
    np.testing.assert_allclose(paths.mean(axis=0), result["mean"], rtol=0.1)


def test_gradients_equal_finite_differences(model):
    result, step = calls.predict(model, POINTS, "gradient", "variance_gradient"), [1e-5, 0]
    products = queries.compute_hessian_product(model, calls.to_table(POINTS), np.array([1.0, 0]))
    outputs = "mean", "variance", "gradient"
    high, low = (calls.predict(model, X, *outputs) for X in (POINTS + step, POINTS - step))
    actual = result["gradient"][:, 0], result["variance_gradient"][:, 0], products["mean"][:, 0]
    for name, derivative in zip(outputs, actual, strict=True):
        np.testing.assert_allclose(derivative, (high[name] - low[name]) / 2e-5, rtol=1e-3)


def test_stored_model_predicts_the_same(model):
    expected, actual = (
        calls.predict(fitted, POINTS) for fitted in (model, calls.reload_model(model))
    )
    for name in ("mean", "variance", "latent_variance", "lower", "upper"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-9)


def get_fixed_options(model):
    summary = calls.get_summary(model)
    likelihood = summary["likelihood"]
    options = {"likelihood": likelihood["type"], "dispersion": likelihood.get("dispersion")}
    return options | {"kernel": summary["kernel"], "transform": summary["transform"]}


def test_append_equals_training_with_the_same_hyperparameters(model):
    (X, y, _), (new_X, new_y, _) = (
        simulate_rows(get_name(model), n, seed=n % 150) for n in (150, 5)
    )
    appended = calls.add_observations(model, new_X, new_y)
    expected = calls.train(np.vstack([X, new_X]), np.append(y, new_y), **get_fixed_options(model))
    assert get_fixed_options(appended) == get_fixed_options(model)
    np.testing.assert_allclose(
        calls.predict(appended, POINTS)["mean"], calls.predict(expected, POINTS)["mean"], rtol=1e-7
    )


def test_improbable_rows_cause_a_refit(model):
    value = 0 if get_name(model) == "bernoulli" else 100
    X = 0.03 * np.random.default_rng(0).random((20, 2)) + [0.4, 0.9]
    assert "Learned the hyperparameters again" in calls.get_notes(
        calls.add_observations(model, X, [value] * 20)
    )


def test_residuals_approximate_fits_without_the_row(model):
    X, y, _ = simulate_rows(get_name(model))
    residuals = calls.compute_residuals(model)
    for row in range(3):
        others = np.arange(len(y)) != row
        refitted = calls.train(X[others], y[others], **get_fixed_options(model))
        expected = calls.predict(refitted, X[[row]])
        assert residuals["mean"][row] == pytest.approx(expected["mean"][0], rel=0.02)
        assert residuals["variance"][row] == pytest.approx(expected["variance"][0], rel=0.05)
    assert (
        np.corrcoef(calls.compute_residuals(model, folds=5)["mean"], residuals["mean"])[0, 1] > 0.95
    )


def test_noise_in_a_query_is_rejected(model):
    with pytest.raises(InvalidInput, match="determines the variance"):
        calls.predict(model, POINTS, noise=0.1)
    with pytest.raises(InvalidInput, match="determines the variance"):
        calls.score(model, POINTS, [0, 1, 1], noise=0.1)


def test_impossible_value_names_its_row(model):
    for call in (calls.score, calls.add_observations):
        with pytest.raises(InvalidInput, match=r"is 0\.5 in row 2"):
            call(model, POINTS, [0, 1, 0.5])


@pytest.mark.parametrize("name", NAMES)
def test_likelihood_supports_categories_missing_features_and_replicates(name):
    rng = np.random.default_rng(0)
    group, x = rng.integers(2, size=600), rng.integers(5, size=600) / 4
    y = rng.binomial(1, np.where(group, 0.9, 0.2))
    X = {"group": np.array(["a", "b"])[group], "x": np.where(rng.random(600) < 0.1, np.nan, x)}
    model = calls.train(X, y, likelihood=name)
    mean = calls.predict(model, {"group": ["a", "b", "b", "c"], "x": [0.5, 0.5, None, 0.5]})["mean"]
    assert model.description.rows == 600
    np.testing.assert_allclose(mean[:3], [0.2, 0.9, 0.9], atol=0.07)
    assert mean[0] < mean[3] < 1.5


def test_equal_replicates_are_kept():
    model = calls.train([0.0] * 30 + [1.0] * 30, [0] * 30 + [1] * 30)
    low, high = calls.predict(model, [0.0, 1.0])["mean"]
    assert model.description.rows == 60 and low < 0.1 and high > 0.9


@pytest.mark.parametrize(
    ("labels", "row_count", "options", "expected"),
    [
        ((0, 1), 30, {}, {"type": "bernoulli", "classes": [0, 1]}),
        ((False, True), 8, {}, {"type": "bernoulli", "classes": [False, True]}),
        (("fail", "pass"), 8, {"kernel": "se"}, {"type": "bernoulli", "classes": ["fail", "pass"]}),
        ((0, 1), 19, {}, {"type": "gaussian"}),
        ((0, 1), 30, {"kernel": "se"}, {"type": "gaussian"}),
        ((False, True), 30, {"kernel": "se"}, {"type": "gaussian"}),
        ((0, 1), 30, {"noise": "constant"}, {"type": "gaussian"}),
        ((0, 1), 30, {"likelihood": "gaussian"}, {"type": "gaussian"}),
    ],
)
def test_likelihood_is_selected_for_binary_targets(labels, row_count, options, expected):
    X, y, _ = simulate_rows("bernoulli", row_count)
    model = calls.train(X, [labels[value] for value in y], **options)
    assert calls.get_summary(model)["likelihood"] == expected


@pytest.mark.parametrize("mean", ["auto", "linear"])
def test_perfectly_separated_classes_give_finite_probabilities(mean):
    x = np.linspace(0, 1, 60)
    result = calls.predict(calls.train(x, x > 0.5, mean=mean), [0.1, 0.5, 0.9])
    assert 0 < result["mean"][0] < 0.1 and 0.9 < result["mean"][2] < 1
    assert result["mean"][1] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("positive_count", [0, 1])
@pytest.mark.parametrize("row_count", [40, 500])
def test_zero_or_one_positive_label_gives_a_finite_fit(name, positive_count, row_count):
    X = np.random.default_rng(0).random((row_count, 2))
    model = calls.train(X, 1 * (np.arange(row_count) < positive_count), likelihood=name)
    mean = calls.predict(model, X)["mean"]
    assert mean.min() > 0 and 0.2 < mean.sum() < 4
    assert np.isfinite(list(calls.get_summary(model)["loo"].values())).all()


@pytest.mark.parametrize(("name", "value"), [("bernoulli", 1), ("poisson", 0), (NAMES[2], 7)])
def test_a_single_row_gives_finite_predictions(name, value):
    result = calls.predict(calls.train([[1.0]], [value], likelihood=name), [[1.0], [9.0]])
    assert np.isfinite([result["mean"], result["variance"], result["upper"]]).all()


@pytest.mark.parametrize(("name", "scale"), [("poisson", 1e6), ("poisson", 1e12), (NAMES[2], 1e6)])
def test_very_large_counts_are_predicted_accurately(name, scale):
    X, _, rate = simulate_rows("poisson", 120)
    y = np.random.default_rng(0).poisson(scale * rate)
    model = calls.train(X[:100], y[:100], likelihood=name)
    np.testing.assert_allclose(calls.predict(model, X[100:])["mean"], scale * rate[100:], rtol=0.03)
    assert calls.score(model, X[100:], y[100:])["coverage"] >= 0.8


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, -2, 3], {"likelihood": "poisson"}, "is -2 in row 1"),
        ([1, 2, 1000000.5], {"likelihood": "negative_binomial"}, r"is 1000000\.5 in row 2"),
        ([0, 1, 2], {"likelihood": "bernoulli"}, "is 2 in row 2.*more than two"),
        (["a", "b", "c"], {}, "more than two classes"),
        (["a", "b", "a"], {"likelihood": "poisson"}, "has two classes"),
        (["a", "b", "a"], {"search": {}}, "search scores"),
        ([0, 1, 1], {"likelihood": "bernoulli", "noise": 0.1}, "noise applies"),
        ([1, 2, 3], {"likelihood": "poisson", "transform": "log"}, "transform applies"),
        ([1, 2, 3], {"likelihood": "poisson", "dispersion": 1}, "dispersion is a parameter"),
        ([1, 2, 3], {"likelihood": "negative_binomial", "dispersion": 1e9}, "must lie between"),
    ],
)
def test_invalid_training_request_is_rejected(y, options, message):
    with pytest.raises(InvalidInput, match=message):
        calls.train(POINTS, y, **options)
