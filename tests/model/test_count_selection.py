"""What `auto` chooses for whole numbers, and the structure that it gives classes and counts."""

import numpy as np
import pytest
from scipy import special, stats

from gpserve.model.selection import dispatch
from tests.model import calls

ROW_COUNT = 200


def simulate_latent(row_count=ROW_COUNT, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 2))
    return rng, X, np.sin(4 * X[:, 0]) + X[:, 1]


TARGETS = {
    "small counts": (lambda rng, f: rng.poisson(np.exp(f)), "poisson"),
    "rare counts": (lambda rng, f: rng.poisson(np.exp(f - 2)), "poisson"),
    "overdispersed": (
        lambda rng, f: rng.poisson(np.exp(f + 1) * rng.exponential(size=len(f))),
        "negative_binomial",
    ),
    "ratings": (lambda rng, f: np.rint(5 + f + 0.5 * rng.standard_normal(len(f))), "gaussian"),
    "rounded": (lambda rng, f: np.rint(45 + 9 * f + 9 * rng.standard_normal(len(f))), "gaussian"),
    "noiseless": (lambda rng, f: np.rint(10 + 8 * f), "gaussian"),
    "negative": (lambda rng, f: rng.poisson(np.exp(f)) - 1, "gaussian"),
}


@pytest.mark.parametrize(("simulate", "expected"), TARGETS.values(), ids=TARGETS)
def test_likelihood_is_selected_for_integer_targets(simulate, expected):
    rng, X, f = simulate_latent()
    model = calls.train(X, simulate(rng, f))
    assert calls.get_summary(model)["likelihood"]["type"] == expected
    assert ("counts" in calls.get_notes(model)) == (expected != "gaussian")


def test_large_integers_skip_the_count_model(monkeypatch):
    monkeypatch.delattr(dispatch, "try_count_model")
    rng, X, f = simulate_latent(60)
    model = calls.train(X, np.rint(1e4 * np.exp(f + 0.2 * rng.standard_normal(60))))
    assert calls.get_summary(model)["likelihood"]["type"] == "gaussian"


@pytest.mark.parametrize(
    "options", [{"kernel": "se"}, {"noise": "constant"}, {"transform": "sqrt"}]
)
def test_gaussian_options_disable_count_likelihoods(options):
    rng, X, f = simulate_latent(60)
    model = calls.train(X, rng.poisson(np.exp(f)), **options)
    assert calls.get_summary(model)["likelihood"]["type"] == "gaussian"


@pytest.fixture(scope="module")
def count_model():
    rng, X, f = simulate_latent()
    return calls.train(X, TARGETS["overdispersed"][0](rng, f))


def test_randomised_pit_is_uniform(count_model):
    rng, X, f = simulate_latent(400, seed=1)
    y, levels = TARGETS["overdispersed"][0](rng, f), (np.arange(50) + 0.5) / 50
    quantiles = calls.predict(count_model, X, "mean", quantiles=levels)["quantiles"]
    low, high = np.mean(quantiles < y, axis=0), np.mean(quantiles <= y, axis=0)
    assert (quantiles == np.rint(quantiles)).all()
    assert stats.kstest(rng.uniform(low, high), "uniform").statistic < 0.1


def test_summary_can_be_posted_back(count_model):
    summary, rows = calls.get_summary(count_model), count_model.rows
    options = {name: summary[name] for name in ("kernel", "transform", "transform_limit")}
    likelihood = summary["likelihood"]
    options |= {"likelihood": likelihood["type"], "dispersion": likelihood["dispersion"]}
    actual, expected = (
        calls.predict(model, rows.X[:9])
        for model in (calls.train(rows.X, rows.y[:, 0], **options), count_model)
    )
    np.testing.assert_allclose(actual["mean"], expected["mean"], rtol=1e-6)


def test_mean_is_moderate_far_from_the_data():
    rng, X, _ = simulate_latent()
    y = rng.poisson(np.exp(3 * X[:, 0]))
    assert calls.predict(calls.train(X, y), [[30.0, 0.5]])["mean"][0] < 1000 * y.max()


def test_fractional_row_replaces_an_automatic_count_model(count_model):
    model = calls.add_observations(count_model, [[0.5, 0.5]], [2.5])
    assert calls.get_summary(model)["likelihood"]["type"] == "gaussian"
    assert "Learned the hyperparameters again" in calls.get_notes(model)


@pytest.mark.parametrize("name", ["bernoulli", "poisson"])
def test_weekly_season_is_forecast(name):
    rng, days = np.random.default_rng(0), np.arange(364)
    dates = (np.datetime64("2024-01-01") + days).astype(str)
    f = np.where(days % 7 >= 5, -2.0, 1.5)
    expected = special.expit(f) if name == "bernoulli" else np.exp(f)
    y = rng.binomial(1, expected) if name == "bernoulli" else rng.poisson(expected)
    model = calls.train({"day": dates[:336]}, y[:336])
    summary, mean = calls.get_summary(model), calls.predict(model, {"day": dates[336:]})["mean"]
    assert summary["likelihood"]["type"] == name and "Found seasons" in calls.get_notes(model)
    assert np.sqrt(np.mean((mean - expected[336:]) ** 2)) < 0.35 * expected.std()
    assert summary["backtest"]["rmse"] < summary["backtest"]["naive_rmse"]


def test_large_table_resolves_fine_structure():
    rng = np.random.default_rng(0)
    X = rng.random((8200, 2))
    rate = np.exp(1 + np.sin(60 * X[:, 0]) * np.sin(60 * X[:, 1]))
    model = calls.train(X[200:], rng.poisson(rate[200:]), likelihood="poisson", kernel="matern52")
    appended = calls.add_observations(model, X[:3], [2, 3, 4])
    for fitted in (model, calls.reload_model(appended)):
        assert np.std(calls.predict(fitted, X[:200])["mean"] - rate[:200]) < 0.6 * rate.std()
    assert calls.get_summary(appended)["solver"] == "vecchia" and appended.description.rows == 8003
