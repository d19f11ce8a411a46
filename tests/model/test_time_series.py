"""Automatic time structure and backtests, on series whose true components are known."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter

from gpserve.errors import InvalidInput
from gpserve.gp.kernels import Stationary
from gpserve.gp.means import MeanFunction
from gpserve.gp.prior import GPPrior
from gpserve.gp.training.rolling_origin import forecast_from_origins
from gpserve.model.selection.two_scales import find_clusters
from gpserve.model.time_series.periods import find_periods, list_calendar_periods
from tests.model.calls import (
    add_observations,
    compute_residuals,
    get_notes,
    get_summary,
    predict,
    reload_model,
    sample,
    score,
    train,
)


def format_dates(offsets, unit="M"):
    dates = np.datetime64("2001-01", unit) + np.asarray(offsets)
    return dates.astype("datetime64[m]" if unit == "h" else "datetime64[D]").astype(str).tolist()


def make_monthly_values(count=144, seed=0):
    t, noise = np.arange(count), np.random.default_rng(seed).normal(0, 0.3, count)
    return 0.2 * t - 20 + 5 * np.sin(2 * np.pi * t / 12) + noise


def list_periods(kernel):
    return sorted(
        [*kernel.get("period", ()), *(p for k in kernel.get("of", ()) for p in list_periods(k))]
    )


def get_periods(model):
    return list_periods(get_summary(model)["kernel"])


def select_rows(table, rows):
    return {name: np.asarray(cells)[rows].tolist() for name, cells in table.items()}


MONTHS, VALUES = {"date": format_dates(range(144))}, make_monthly_values()
PAST, FUTURE = select_rows(MONTHS, slice(120)), select_rows(MONTHS, slice(120, None))


@pytest.fixture(scope="module")
def monthly_model():
    return train(PAST, VALUES[:120])


def test_trend_and_season_are_forecast(monthly_model):
    result = score(monthly_model, FUTURE, VALUES[120:])
    assert result["rmse"] < 0.5
    assert result["coverage"] > 0.85
    assert get_periods(monthly_model) == [365.25]
    assert monthly_model.description.time == "date"
    assert "365.25 days" in get_notes(monthly_model)


def test_backtest_reports_the_noise_and_the_seasonal_naive_error(monthly_model):
    backtest = get_summary(monthly_model)["backtest"]
    assert (backtest["horizon"], backtest["origins"], backtest["rows"]) == (365.25, 2, 24)
    assert 0.2 < backtest["rmse"] < 0.5
    naive_errors = VALUES[96:120] - VALUES[84:108]
    assert backtest["naive_rmse"] == pytest.approx(np.sqrt(np.mean(naive_errors**2)))


@pytest.mark.parametrize("kernel", ["auto", "matern32"])
def test_backtest_hyperparameters_are_not_fitted_to_the_held_out_rows(kernel):
    """Had they seen the larger noise of the last quarter, the intervals would cover it."""
    t, rng = np.arange(200.0), np.random.default_rng(0)
    y = rng.normal(0, np.where(t < 150, 0.1, 1.0))
    model = train({"t": t}, y, time="t", kernel=kernel, noise="constant", outliers="keep")
    assert get_summary(model)["backtest"]["coverage"] < 0.35


def test_learned_kernel_can_be_posted_back(monthly_model):
    summary = get_summary(monthly_model)
    options = {"kernel": summary["kernel"], "noise": summary["noise"]["variance"]}
    expected = predict(monthly_model, FUTURE)
    for model in train(PAST, VALUES[:120], **options), reload_model(monthly_model):
        for output in ("mean", "upper"):
            assert predict(model, FUTURE)[output] == pytest.approx(expected[output], rel=1e-5)


def test_samples_gradients_and_residuals_agree_with_predictions(monthly_model):
    prediction = predict(monthly_model, FUTURE, "mean", "latent_variance")
    draws = np.asarray(sample(monthly_model, FUTURE, 2000))
    assert draws.mean(axis=0) == pytest.approx(prediction["mean"], abs=0.05)
    assert draws.var(axis=0) == pytest.approx(prediction["latent_variance"], rel=0.2)
    result = predict(monthly_model, [[15000.0], [15000.5], [15001.0]], "mean", "gradient")
    difference = result["mean"][2] - result["mean"][0]
    assert np.ravel(result["gradient"])[1] == pytest.approx(difference, rel=1e-3)
    assert np.median(np.abs(compute_residuals(monthly_model, split="time")["residual"])) < 1


@pytest.mark.parametrize("refit", [False, True])
def test_appending_rows_keeps_the_season_and_the_backtest(monthly_model, refit):
    model = add_observations(monthly_model, FUTURE, VALUES[120:], refit=refit)
    assert get_periods(model) == [365.25]
    assert get_summary(model)["backtest"]["rmse"] < 2 * 0.3


def test_multiplicative_growth_selects_the_logarithm():
    y = 100 * np.exp(VALUES / 15)
    model = train(PAST, y[:120])
    assert get_summary(model)["transform"] == "log"
    assert predict(model, FUTURE)["mean"] == pytest.approx(y[120:], rel=0.12)


@pytest.mark.parametrize(
    ("options", "field", "expected"),
    [
        ({"transform": "none"}, "transform", "none"),
        ({"noise": 4.0}, "noise", {"type": "constant", "variance": 4.0}),
        (
            {"noise": [4.0] * 120},
            "noise",
            {"type": "known", "variance": 4.0, "min": 4.0, "max": 4.0},
        ),
        ({"mean": "zero"}, "mean", {"type": "zero", "value": 0.0}),
        ({"solver": "vecchia"}, "solver", "vecchia"),
    ],
)
def test_other_options_are_applied(options, field, expected):
    model = train(PAST, 100 * np.exp(VALUES[:120] / 15), **options)
    assert get_summary(model)[field] == expected
    assert get_periods(model) == [365.25]


@pytest.mark.parametrize("is_random_walk", [False, True])
def test_no_season_is_found_in_noise(is_random_walk):
    noise = np.random.default_rng(1).standard_normal((12, 120))
    realisations = noise.cumsum(axis=1) if is_random_walk else noise
    assert sum(bool(get_periods(train(PAST, y))) for y in realisations) <= 1


def test_spikes_are_outliers_and_do_not_bias_the_forecast():
    y = VALUES[:120].copy()
    y[[30, 77, 118]] += 25
    model = train(PAST, y)
    assert get_summary(model)["outliers"] == [30, 77, 118]
    assert score(model, FUTURE, VALUES[120:])["rmse"] < 0.6


def test_period_of_a_single_numeric_feature_is_estimated():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 200, 260))
    y = 0.03 * t + np.exp(np.sin(2 * np.pi * t / 17.3)) + rng.normal(0, 0.1, len(t)) - 3
    model = train(t[:220], y[:220])
    assert get_periods(model) == pytest.approx([17.3], rel=0.01)
    assert score(model, t[220:], y[220:])["rmse"] < 0.2


@pytest.mark.parametrize("name", ["x", "t"])
def test_smooth_function_of_a_single_numeric_feature_is_fitted_accurately(name):
    def compute_forrester(x):
        return (6 * x - 2) ** 2 * np.sin(12 * x - 4)

    x, queries = np.linspace(0, 1, 30), np.linspace(0.01, 0.99, 50)
    model = train({name: x}, compute_forrester(x))
    assert score(model, {name: queries}, compute_forrester(queries))["rmse"] < 1e-3


def test_table_with_an_irrelevant_date_uses_the_tabular_strategy():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 200))
    table = {"a": a, "b": b, "date": format_dates(rng.integers(0, 1500, 200), "D")}
    y = np.sin(4 * a) + b**2 + rng.normal(0, 0.05, 200)
    model = train(select_rows(table, slice(150)), y[:150])
    assert "selection" in get_summary(model)
    assert score(model, select_rows(table, slice(150, None)), y[150:])["rmse"] < 0.07


def test_forecast_supports_groups_irregular_dates_and_missing_values():
    rng, count = np.random.default_rng(0), 330
    days = np.sort(rng.integers(0, 2200, count))
    site = rng.integers(0, 3, count)
    rain = rng.random(count)
    expected = np.maximum(0, (1 + site) * 4 * np.cos(2 * np.pi * days / 365.25) + 3 * rain)
    y = expected * rng.lognormal(0, 0.05, count)
    table = {"date": format_dates(days, "D"), "site": np.array([*"ABC"])[site], "rain": rain}
    past, future = select_rows(table, slice(280)), select_rows(table, slice(280, None))
    past["rain"][5], y[7] = None, np.nan
    model = train(past, y[:280])
    prediction = predict(model, future)
    assert get_periods(model) == [365.25]
    assert np.min(prediction["lower"]) >= 0
    assert np.std(prediction["mean"] - expected[280:]) < 0.3 * expected.std()


def test_series_with_coordinates_is_periodic_in_longitude():
    rng = np.random.default_rng(0)
    longitude = np.repeat([-170.0, -60, 40, 120, 175], 48)
    latitude = np.repeat([10.0, -30, 50, 0, 12], 48)
    t = np.tile(np.arange(48), 5)
    y = np.cos(np.radians(longitude)) + np.sin(2 * np.pi * t / 12) + rng.normal(0, 0.05, len(t))
    model = train({"date": format_dates(t), "lon": longitude, "lat": latitude}, y)
    queries = {"date": format_dates([51, 51]), "lon": [200, -160], "lat": [10, 10]}
    first, second = predict(model, queries)["mean"]
    assert get_periods(model) == [365.25]
    assert first == pytest.approx(second)


def test_long_series_is_forecast_far_ahead_on_the_vecchia_solver():
    hours, rng = np.arange(9000), np.random.default_rng(0)
    seasons = 3 * np.sin(2 * np.pi * hours / 24) + 5 * np.sin(2 * np.pi * hours / 1300)
    y = seasons + lfilter([1], [1, -0.9], rng.normal(0, 0.3, len(hours)))
    table = {"time": format_dates(hours, "h")}
    model = train(select_rows(table, slice(8000)), y[:8000])
    assert get_summary(model)["solver"] == "vecchia"
    assert get_periods(model) == pytest.approx([1, 1300 / 24], rel=0.02)
    future = select_rows(table, slice(8200, None, 9))
    mean = predict(model, future)["mean"]
    assert np.sqrt(np.mean((mean - seasons[8200::9]) ** 2)) < 0.6
    assert predict(reload_model(model), future)["mean"] == pytest.approx(mean)


def test_date_that_restates_another_is_omitted():
    days = np.arange(0, 200, 2)
    table = {"week": format_dates(days // 7 * 7, "D"), "day": format_dates(days, "D")}
    model = train(table, np.sin(days / 9))
    assert (model.description.features, model.description.time) == (["day"], "day")
    table["week"] = format_dates(np.random.default_rng(0).permutation(days), "D")
    assert train(table, np.sin(days / 9)).description.time is None


@pytest.mark.parametrize("count", [1, 2, 7, 12, 13])
@pytest.mark.parametrize("slope", [0.0, 1.0])
def test_short_and_degenerate_series_are_fitted(count, slope):
    model = train(select_rows(MONTHS, slice(count)), 3 + slope * np.arange(count))
    assert predict(model, select_rows(MONTHS, [0]))["mean"] == pytest.approx([3], abs=0.1)
    json.dumps(get_summary(model), allow_nan=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "dya"}, 'not a feature. Did you mean "day"'),
        ({"time": "site"}, "which is a category"),
        ({"time": "day", "log_features": ["day"]}, "also in log_features"),
    ],
)
def test_invalid_time_feature_is_rejected(options, message):
    with pytest.raises(InvalidInput, match=message):
        train({"day": [1, 2, 3, 4], "site": [*"abab"]}, [1, 2, 4, 3], **options)


@pytest.mark.parametrize(
    ("step", "count", "expected"),
    [
        (1 / 24, 500, [1, 7]),
        (1, 400, [7]),
        (1, 800, [7, 365.25]),
        (30.4, 40, [365.25]),
        (365, 50, []),
    ],
)
def test_calendar_periods_need_two_samples_per_cycle_and_repeats(step, count, expected):
    assert [period.length for period in list_calendar_periods(step * np.arange(count))] == expected


@pytest.mark.parametrize("seed", range(8))
def test_fundamental_period_is_found_in_any_unit_beside_a_stronger_harmonic(seed):
    rng = np.random.default_rng(seed)
    period, unit, t = rng.uniform(9, 30), 10 ** rng.uniform(-6, 6), np.arange(400.0)
    angle = 2 * np.pi * t / period
    y = np.sin(angle) + 2 * np.sin(2 * angle + 1) + 0.02 * t + rng.normal(0, 0.5, len(t))
    assert find_periods(unit * (t + 1e4), y, [])[0].length == pytest.approx(unit * period, rel=0.01)


def test_rolling_origin_forecasts_match_the_dense_formula():
    rng, counts = np.random.default_rng(0), np.zeros(1, np.int64)
    X, y = np.sort(rng.random(12))[:, None], rng.normal(size=12)
    kernel = Stationary("se", np.arange(1), counts, 1.0, np.array([0.3]))
    prior = GPPrior(kernel, MeanFunction.from_data("zero", X, y, counts), 0.1)
    rows, origins = np.array([5, 9, 11]), np.array([5, 4, 8])
    K = np.exp(-0.5 * ((X - X.T) / 0.3) ** 2) + 0.1 * np.eye(12)
    forecasts = zip(
        rows, origins, *forecast_from_origins(prior, X, y, None, rows, origins), strict=True
    )
    for row, origin, mean, variance in forecasts:
        weights = np.linalg.solve(K[:origin, :origin], K[:origin, row])
        assert mean == pytest.approx(weights @ y[:origin])
        assert variance == pytest.approx(K[row, row] - weights @ K[:origin, row])


def test_sum_reaches_the_optimum_of_a_good_start():
    t, rng = np.arange(800.0), np.random.default_rng(0)
    y = 8 * np.sin(2 * np.pi * t / 365) + lfilter([1], [1, -0.65], rng.normal(0, 2.5, len(t)))

    def fit_likelihood(term):
        model = train(t, y, kernel={"type": "sum", "of": ["periodic", term]}, noise="constant")
        return get_summary(model)["log_marginal_likelihood"]

    started = {"type": "matern32", "lengthscale": {"start": 2}}
    assert fit_likelihood("matern32") > fit_likelihood(started) - 1


def test_intervals_cover_new_clusters():
    def generate_nightly_series(rng, days):
        t = np.repeat(days, 15) + rng.uniform(0, 0.15, 15 * len(days))
        offsets = np.repeat(rng.normal(0, 0.3, len(days)), 15)
        return t, 2 * np.sin(t / 12) + offsets + rng.normal(0, 0.1, len(t))

    coverages = []
    for rng in map(np.random.default_rng, range(4)):
        days = rng.permutation(90)
        model = train(*generate_nightly_series(rng, days[:30]))
        coverages.append(score(model, *generate_nightly_series(rng, days[30:]))["coverage"])
    assert np.mean(coverages) >= 0.9


@pytest.mark.parametrize("dimension", [1, 2])
def test_clusters_are_detected_only_in_clustered_points(dimension):
    rng = np.random.default_rng(0)
    assert find_clusters(rng.random((300, dimension))) is None
    assert find_clusters(rng.normal(size=(300, dimension))) is None
    points = np.repeat(np.arange(20.0), 10)[:, None] + rng.normal(0, 0.01, (200, dimension))
    assert np.bincount(find_clusters(points)).tolist() == [10] * 20


def test_counts_with_time_have_a_season_and_a_backtest():
    rate = 4 * np.exp(np.sin(2 * np.pi * np.arange(144) / 12))
    y = np.random.default_rng(0).poisson(rate)
    model = train(PAST, y[:120], likelihood="poisson")
    backtest = get_summary(model)["backtest"]
    assert backtest["rmse"] < backtest["naive_rmse"]
    assert predict(model, FUTURE)["mean"] == pytest.approx(rate[120:], rel=0.4)
