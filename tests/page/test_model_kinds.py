"""Each kind of model on the page: what it opens on, and the numbers in its figures."""

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from scipy.stats import binomtest

from tests.page.helpers import (
    click_button,
    download_file,
    format_csv,
    get_prediction,
    make_pump_table,
    train_model,
)


def get_choices(page_object):
    card = page_object.get_card("Choices")
    headings, texts = (card.locator(tag).all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(headings, texts, strict=True))


def render_all_cards(page_object):
    for title in page_object.card_titles:
        page_object.get_card(title)


def test_a_series_opens_on_a_forecast_and_its_backtest(page_object, http):
    click_button(page_object.page, "seasons")
    page_object.wait_for_model("seasons")
    summary = http.get("/v1/models/example-seasons").json()
    backtest = summary["targets"][0]["backtest"]
    assert page_object.card_titles[:2] == ["Prediction", "Backtest"]
    mean = page_object.get_trace("Prediction", "Mean")
    lead = np.datetime64(mean["x"][-1]) - np.datetime64(summary["columns"][0]["max"])
    assert lead.astype(int) >= backtest["horizon"] - 1
    expected = get_prediction(page_object.server, "example-seasons", {"date": mean["x"]})
    assert mean["y"] == pytest.approx(expected["mean"])

    text = page_object.get_card("Backtest").text_content()
    assert f"RMSE was {backtest['rmse']:.3g}" in text and f"{backtest['naive_rmse']:.3g}" in text
    options = {"split": "time", "horizon": backtest["horizon"], "folds": backtest["origins"]}
    residuals = http.get("/v1/models/example-seasons/residuals", params=options).json()
    dates = http.get("/v1/models/example-seasons/data").json()["X"]["date"]
    forecast = page_object.get_trace("Backtest", "Forecast")
    assert [x for x in forecast["x"] if x] == [dates[row] for row in residuals["row"]]
    assert [y for y in forecast["y"] if y is not None] == pytest.approx(residuals["mean"])
    assert "seasons of 36" in get_choices(page_object)["Time"]
    render_all_cards(page_object)


def test_two_labels_are_shown_as_probabilities_with_their_calibration(page_object, http):
    click_button(page_object.page, "welds")
    page_object.wait_for_model("welds")
    assert (
        page_object.get_card("Prediction").locator(".ytitle").text_content() == "P(result = pass)"
    )
    assert "Noise" not in page_object.card_titles
    loo = http.get("/v1/models/example-welds").json()["targets"][0]["loo"]
    expect(page_object.page.locator(".overview dd").last).to_have_text(f"{loo['accuracy']:.1%}")

    residuals = http.get("/v1/models/example-welds/residuals").json()
    order = np.argsort(residuals["mean"])
    probabilities, labels = (np.array(residuals[k])[order].reshape(10, -1) for k in ("mean", "y"))
    curve = page_object.get_traces("Calibration")[1]
    assert curve["x"] == pytest.approx(100 * probabilities.mean(axis=1))
    assert curve["y"] == pytest.approx(100 * labels.mean(axis=1))
    upper = [binomtest(int(sum(y)), len(y)).proportion_ci(method="wilson").high for y in labels]
    assert np.add(curve["y"], curve["error_y"]["array"]) / 100 == pytest.approx(upper, abs=1e-4)
    failed, passed = page_object.get_traces("Leave-one-out")
    assert (passed["name"], len(passed["x"])) == ("pass", labels.sum())
    assert np.mean(passed["x"]) > np.mean(failed["x"]) + 20
    assert set(page_object.get_card("Data").locator("td:last-child").all_text_contents()) == {
        "pass",
        "fail",
    }
    render_all_cards(page_object)


def test_the_choices_of_auto_are_explained_and_outliers_marked(page_object, server):
    table = make_pump_table(80)
    table["head"][17] = -400.5
    (target,) = train_model(server, "page-outlier", table, target="head")["targets"]
    assert target["outliers"] == [17]
    page_object.open_model("page-outlier")
    assert "`" not in page_object.page.locator(".overview .notes").text_content()
    choices = get_choices(page_object)
    assert choices["Outliers"].startswith("1 row ") and "scored better than" in choices["Structure"]
    losses = page_object.get_card("Choices").locator("td:last-child").all_text_contents()
    assert losses == [f"{comparison['loss']:.3f}" for comparison in target["selection"]]
    marked = page_object.get_trace("Prediction", "Outliers")
    assert (marked["x"], marked["y"]) == ([table["rpm"][17]], [table["head"][17]])
    assert page_object.get_traces("Leave-one-out")[2]["x"] == marked["y"]
    first_row = page_object.get_card("Data").locator("tbody tr").first
    expect(first_row.locator("mark")).to_have_text(f"{table['head'][17]:.12g} outlier")


@pytest.mark.parametrize("smallest", [0.01, 0])
def test_a_log_feature_has_a_log_axis_and_the_kernel_of_its_logarithm(
    page_object, server, smallest
):
    dose = np.geomspace(0.01, 100, 30)
    table = {"dose": [smallest, *dose[1:]], "y": np.sin(np.log(dose)).tolist()}
    kernel = {"type": "se", "lengthscale": 2, "variance": 3}
    name = f"page-log-{smallest}"
    summary = train_model(server, name, table, target="y", kernel=kernel, log_features=["dose"])
    offset = summary["columns"][0].get("transform_offset") or 0
    page_object.open_model(name)
    card, mean = page_object.get_card("Prediction"), page_object.get_trace("Prediction", "Mean")
    assert card.locator(".plot").evaluate("plot => plot.layout.xaxis.type") == "log"
    ticks = card.locator(".plot").evaluate("plot => plot.layout.xaxis")
    assert np.subtract(ticks["tickvals"], offset) == pytest.approx([*map(float, ticks["ticktext"])])
    assert np.ptp(np.diff(np.log(mean["x"]))) < 1e-3
    X = {"dose": np.subtract(mean["x"], offset).tolist()}
    assert mean["y"] == pytest.approx(get_prediction(server, name, X)["mean"])
    matrix = page_object.get_traces("Kernel")[0]
    distances = np.log(matrix["x"]) - np.log(matrix["x"][0])
    assert matrix["z"][0] == pytest.approx(3 * np.exp(-0.5 * (distances / 2) ** 2))
    render_all_cards(page_object)


def test_additive_linear_and_curvature_terms_are_drawn_and_listed(page_object, server):
    terms = [
        {"type": "matern32", "additive": True, "lengthscale": [1, 2], "variance": [5, 7]},
        {"type": "linear", "features": ["rpm"], "variance": 2, "lengthscale": [1], "offset": [2]},
        {"type": "curvature", "features": ["flow"], "variance": 1e-12, "lengthscale": [1]},
    ]
    kernel = {"type": "sum", "of": terms}
    train_model(server, "page-terms", make_pump_table(30), target="head", kernel=kernel)
    page_object.open_model("page-terms")
    expect(page_object.page.locator("dd").first).to_have_text(
        "additive matern32 + linear + curvature"
    )
    page_object.get_card("Prediction").get_by_role("combobox", name="Along").select_option("rpm")
    matrix = page_object.get_traces("Kernel")[0]
    x = np.array(matrix["x"])
    r = np.sqrt(3) * (x - x[0])
    assert matrix["z"][0] == pytest.approx(5 * (1 + r) * np.exp(-r) + 7 + 2 * (x[0] - 2) * (x - 2))
    rows = page_object.get_card("Kernel").locator("tbody tr")
    expect(rows.nth(1).locator("td")).to_have_text(
        ["sum 1: additive matern32", "variance", "flow", "7"]
    )


def test_options_set_counts_coordinates_and_log_features(page_object, http):
    rng, page = np.random.default_rng(0), page_object.page
    north, east, area = rng.uniform([-60, -170, 1], [60, 170, 50], (60, 3)).round(2).T
    counts = rng.poisson(area / 5 * np.exp(north / 60)).tolist()
    table = {"north": north, "east": east, "area": area, "birds": ["", *counts[1:]]}
    page_object.upload_file("page-birds.csv", format_csv(table))
    page.locator("#columns-panel summary").click()
    page.get_by_label("Role of area").select_option("log scale")
    page.get_by_text("Options", exact=True).click()
    page.get_by_role("combobox", name="Likelihood").select_option("poisson")
    page.get_by_role("combobox", name="Longitude").select_option("east")
    page_object.click_train()
    expect(page_object.error_messages).to_contain_text("both “Longitude” and “Latitude”")
    page.get_by_role("combobox", name="Latitude").select_option("north")
    page_object.click_train()
    page_object.wait_for_model("page-birds")
    assert get_choices(page_object).keys() >= {"Log scale", "Coordinates"}
    assert "Poisson" in get_choices(page_object)["Target"]

    surface, (_, dots) = page_object.get_traces("Map")[0], page_object.get_traces("Map", 1)
    X = {"east": [surface["x"][5]], "north": [surface["y"][30]], "area": [np.median(area)]}
    expected = get_prediction(page_object.server, "page-birds", X)["mean"]
    assert [surface["z"][30][5]] == pytest.approx(expected)
    assert dots["x"] == east[1:].tolist()  # The first row has no count.
    band = page_object.get_trace("Prediction", "95% interval")["y"]
    assert min(band) >= 0 and band == np.round(band).tolist()
    assert len(page_object.get_traces("Leave-one-out")[1]["x"]) == 59
    render_all_cards(page_object)


def test_a_fidelity_model_opens_on_the_true_simulator(page_object, server):
    x, level = np.r_[np.linspace(0, 1, 20), np.linspace(0, 1, 6)], np.repeat([1, 4], [20, 6])
    table = {"x": x, "level": level, "y": np.sin(6 * x) * np.sqrt(level) + x * level}
    page, name = page_object.page, "page-fidelity"
    page_object.upload_file(f"{name}.csv", format_csv(table))
    page.get_by_text("Options", exact=True).click()
    page.get_by_role("combobox", name="Fidelity").select_option("level")
    page_object.click_train()
    page_object.wait_for_model(name)
    mean = page_object.get_trace("Prediction", "Mean")
    assert mean["y"] == pytest.approx(get_prediction(server, name, {"x": mean["x"]})["mean"])
    page_object.get_card("Prediction").get_by_label("level", exact=True).select_option("1")
    X = {"x": mean["x"], "level": [1] * len(mean["x"])}
    expected = get_prediction(server, name, X)["mean"]
    assert page_object.get_trace("Prediction", "Mean")["y"] == pytest.approx(expected)
    render_all_cards(page_object)


def test_many_targets_are_shown_with_bounded_responses(page_object, server):
    a, b = np.random.default_rng(0).random((2, 25, 1))
    y = a * np.sin(np.linspace(0, 3, 500)) + b**2
    X = {"a": a.ravel().tolist(), "b": b.ravel().tolist()}
    summary = train_model(server, "page-curves", X, y=y.tolist(), target_model="pca")
    page_object.open_model("page-curves")
    page_object.page.get_by_label("Showing").select_option("y251")
    page_object.requests.clear()
    card = page_object.get_card("Prediction")
    card.get_by_role("combobox", name="Along").select_option("a")
    mean = page_object.get_trace("Prediction", "Mean")
    assert mean["y"] == pytest.approx(
        np.sin(1.503) * np.array(mean["x"]) + np.median(b) ** 2, abs=0.01
    )
    assert f"{len(summary['components'])} principal" in get_choices(page_object)["Components"]
    render_all_cards(page_object)
    assert max(len(request.response().body()) for request in page_object.requests) < 6_000_000
    saved = pl.read_csv(download_file(page_object.page, "Download table"))
    assert saved["y251"].to_list() == y[:, 250].tolist()
