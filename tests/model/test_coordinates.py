"""Longitude and latitude on default settings: detection, conventions, the seam and the poles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.errors import InvalidInput
from tests.gp.test_spherical import make_globe_data
from tests.model.calls import (
    add_observations,
    get_summary,
    make_sine_data,
    predict,
    reload_model,
    score,
    train,
)

X, Y = make_globe_data(150)
NAMES = ["lon", "lat", "depth"]


def rotate_longitudes(X, shift):
    return np.column_stack([(X[:, 0] + shift + 180) % 360 - 180, X[:, 1:]])


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (["Longitude", "Latitude"], {}, True),
        (["decimalLongitude", "decimalLatitude"], {}, True),
        (["LON (deg)", "LAT (deg)"], {}, True),
        (["site_lng", "site_lat"], {}, True),
        (["long_run", "lat"], {}, False),
        (["lat", "lon"], {}, False),  # The column "lat" then reaches 180.
        (["lon", "lat"], {"coordinates": []}, False),
        (["lon", "lat"], {"kernel": "se"}, False),
        (["a", "b"], {"kernel": "se", "coordinates": ["a", "b"]}, True),
    ],
)
def test_coordinates_are_detected_under_auto_only(names, options, expected):
    model = train(X[:15, :2], Y[:15], features=names, **options)
    assert model.description.coordinates == (names if expected else None)


@pytest.mark.parametrize(
    ("coordinates", "message"),
    [
        (["lon"], "takes two different features"),
        (["lon", "lta"], '"lta", which is not a feature'),
        (["lat", "lon"], '"lon" as the latitude, with the value'),
    ],
)
def test_invalid_coordinates_are_rejected(coordinates, message):
    with pytest.raises(InvalidInput, match=message):
        train(X, Y, features=NAMES, coordinates=coordinates)


@pytest.mark.parametrize(
    "options",
    [{}, {"mean": "linear"}, {"noise": "heteroskedastic"}, {"solver": "vecchia", "neighbours": 20}],
    ids=str,
)
def test_predictions_depend_only_on_the_position(options):
    is_training = np.abs(X[:, 0]) < 160
    model = train(X[is_training], Y[is_training], features=NAMES, **options)
    seam = model.scaling.coordinates.centre + 180
    first = np.array([[-140, 10, 0.5], [0, 90, 0.5], [seam - 1e-7, -30, 0.5], [-140, 10, np.nan]])
    second = np.array([[220, 10, 0.5], [77, 90, 0.5], [seam + 1e-7, -30, 0.5], [220, 10, np.nan]])
    rotated = train(
        rotate_longitudes(X[is_training], 200), Y[is_training], features=NAMES, **options
    )
    for name in ("mean", "variance"):
        expected = predict(model, first)[name]
        assert_allclose(predict(reload_model(model), second)[name], expected, 0, 1e-6)
        assert_allclose(
            predict(rotated, rotate_longitudes(first[:3], 200))[name], expected[:3], 0, 1e-3
        )
    assert score(model, X[~is_training], Y[~is_training])["rmse"] < 0.25
    assert predict(model, [[220, 10, 0.5]])["notes"] == []


def test_a_polar_cap_is_interpolated_across_the_pole():
    plane, y = make_sine_data(260, noise=0.01)
    east, north = (10 * (plane - 0.5)).T
    cap = np.column_stack([np.degrees(np.arctan2(north, east)), 90 - np.hypot(east, north)])
    is_test = cap[:, 1] > 88.5
    model = train(cap[~is_test], y[~is_test], features=NAMES[:2])
    assert score(model, cap[is_test], y[is_test])["rmse"] < 0.03


@pytest.mark.parametrize("west", [-122, 179])
def test_a_small_region_keeps_the_planar_model_in_either_convention(west):
    unit, y = make_sine_data(60)
    region = 2 * unit + [west, 38]
    expected = train(region, y, kernel="stationary")
    options = {"kernel": "stationary", "features": NAMES[:2], "coordinates": NAMES[:2]}
    model = train(rotate_longitudes(region, 0), y, **options)
    assert "sphere" not in get_summary(model)["kernel"]
    for points in (region[:9], region[:9] + np.array([360, 0])):
        result = predict(model, points, "mean", "gradient")
        assert result["notes"] == []
        for name in ("mean", "gradient"):
            assert_allclose(result[name], predict(expected, region[:9], name)[name], 0, 1e-6)


def test_rows_are_appended_in_either_convention():
    model = train(X[:140], Y[:140], features=NAMES)
    first, second = (
        predict(add_observations(model, X[140:] + np.array([turn, 0, 0]), Y[140:], refit=False), X)
        for turn in (0, 360)
    )
    assert_allclose(first["mean"], second["mean"], 0, 1e-8)
    assert np.abs(first["mean"] - predict(model, X)["mean"]).max() > 1e-3


def test_an_isotropic_kernel_shares_one_lengthscale_in_the_features_unit():
    unit, y = make_sine_data(80)
    metres = unit * [5000, 1000] + [180_000, 330_000]
    model = train(metres, y, kernel={"type": "matern52", "isotropic": True})
    east, north = get_summary(model)["kernel"]["lengthscale"]
    assert east == pytest.approx(north) and 300 < east < 10_000


@pytest.mark.parametrize("kind", ["classes", "seasons"])
@pytest.mark.parametrize("solver", ["exact", "vecchia"])
def test_other_selection_strategies_are_continuous_at_the_pole(kind, solver):
    columns, y = {"lon": X[:, 0], "lat": X[:, 1]}, (Y > 0.5).tolist()
    points = {"lon": [0, 100], "lat": [90, 90]}
    if kind == "seasons":
        days = (1000 * X[:, 2]).astype(int)
        columns["day"] = (np.datetime64("2020-01-01") + days).astype(str).tolist()
        points["day"], y = ["2021-05-05"] * 2, Y + 3 * np.sin(2 * np.pi * days / 365.25)
    model = train(columns, y, solver=solver)
    assert "sphere" in str(get_summary(model)["kernel"])
    first, second = predict(reload_model(model), points)["mean"]
    assert first == pytest.approx(second, abs=1e-8)


def test_only_longitudes_outside_a_hemisphere_of_data_get_a_range_note():
    points = [[180, 0, 0.5], [-180, 0, 0.5]]
    assert predict(train(X, Y, features=NAMES), points)["notes"] == []
    is_west = np.abs(X[:, 0] + 90) < 60
    model = train(X[is_west], Y[is_west], features=NAMES)
    assert predict(model, [[270, 0, 0.5]])["notes"] == []
    assert '"lon"' in predict(model, points)["notes"][0]
