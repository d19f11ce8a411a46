"""The page in Chromium, from upload to plot. Displayed values are compared with API responses."""

import json
import os
import re
import subprocess
import sys
from statistics import NormalDist

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.page.helpers import format_csv, get_prediction, make_pump_table, train_model

MARKUP = "<b>x</b>"
SPECIAL_CHARACTERS = "it's $(exit 9), %{y} &amp; \\"
LINK = "<a href='/x'>a</a>"


def run_snippet(language, snippet, directory, **environment):
    command = ["bash", "-e"] if language == "curl" else [sys.executable, "-"]
    process = subprocess.run(
        command,
        input=snippet,
        cwd=directory,
        env=os.environ | {"no_proxy": "*"} | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert "/problems/" not in process.stdout, process.stdout
    return process.stdout


def test_uploaded_file_plots_match_the_api(page_object, http):
    page, table = page_object.page, make_pump_table()
    # The name sorts first, so it is listed however many models the server holds.
    page_object.upload_file("0 pump.csv", format_csv(table))
    page.get_by_role("combobox", name="Target").select_option("head")
    page.get_by_text("Options", exact=True).click()
    page.get_by_role("combobox", name="Kernel").select_option("stationary")
    page_object.click_train()
    page_object.wait_for_model("0-pump")
    expect(page.locator("#models [aria-current]")).to_contain_text("0-pump")

    mean = page_object.get_trace("Prediction", "Mean")
    fixed_flow = [float(np.median(table["flow"]))] * len(mean["x"])
    expected = get_prediction(page_object.server, "0-pump", {"rpm": mean["x"], "flow": fixed_flow})
    assert mean["x"][0] < min(table["rpm"]) and mean["x"][-1] > max(table["rpm"])
    assert mean["y"] == pytest.approx(expected["mean"])
    band = page_object.get_trace("Prediction", "95% interval")["y"]
    assert band == pytest.approx(expected["upper"] + expected["lower"][::-1])
    rows = page_object.get_trace("Prediction", "Data")
    assert rows["y"] == table["head"]
    by_distance = np.argsort(np.abs(np.subtract(table["flow"], fixed_flow[0])))
    opacity = np.array(rows["marker"]["opacity"])[by_distance]
    assert opacity[:5].mean() > 2 * opacity[-20:].max()
    assert page_object.get_trace("Prediction", "Draws")["y"] == pytest.approx(mean["y"], abs=2)

    means, deviations = (page_object.get_traces("Map", figure)[0] for figure in (0, 1))
    point = get_prediction(
        page_object.server, "0-pump", {"rpm": [means["x"][5]], "flow": [means["y"][30]]}
    )
    assert means["z"][30][5] == pytest.approx(point["mean"][0])
    assert deviations["z"][30][5] ** 2 == pytest.approx(point["latent_variance"][0], rel=1e-4)

    residuals = http.get("/v1/models/0-pump/residuals").json()
    assert page_object.get_traces("Leave-one-out")[1]["y"] == pytest.approx(residuals["mean"])
    curve = page_object.get_traces("Calibration")[1]
    scores = np.abs(residuals["residual"]) / np.sqrt(residuals["variance"])
    z_limits = [NormalDist().inv_cdf(0.5 + level / 200) for level in curve["x"]]
    assert curve["y"] == pytest.approx([100 * np.mean(scores <= z_limit) for z_limit in z_limits])

    (target,) = http.get("/v1/models/0-pump").json()["targets"]
    noise = page_object.get_traces("Noise")[-1]["y"]
    assert np.square(noise) == pytest.approx(target["noise"]["variance"], rel=1e-4)
    shown = page_object.get_card("Feature relevance").locator("strong").all_text_contents()
    assert shown == [f"{fraction:.1%}" for fraction in target["relevance"].values()]
    assert np.diag(page_object.get_traces("Kernel")[0]["z"]) == pytest.approx(
        target["kernel"]["variance"]
    )
    assert len(page_object.get_traces("Kernel", 1)) == 4
    expect(page_object.get_card("Data").locator("tbody tr")).to_have_count(60)


def test_slider_requests_are_coalesced_to_the_last_value(page_object):
    table = make_pump_table()
    train_model(page_object.server, "page-slider", table, target="head")
    page_object.open_model("page-slider")
    slider = page_object.get_card("Prediction").get_by_role("slider", name="flow")
    page_object.requests.clear()
    slider.evaluate("""(slider) => {
        for (let k = 0; k <= 100; k++) {
            slider.value = k;
            slider.dispatchEvent(new Event("input"));
        }
    }""")
    mean = page_object.get_trace("Prediction", "Mean")
    X = {"rpm": mean["x"], "flow": [max(table["flow"])] * len(mean["x"])}
    assert mean["y"] == pytest.approx(get_prediction(page_object.server, "page-slider", X)["mean"])
    assert sum(request.url.endswith("/sample") for request in page_object.requests) == 2


def test_file_error_names_the_control_that_fixes_it(page_object):
    page = page_object.page
    page_object.upload_file("bad.csv", "a,b\n1,2\n3,4,5,6\n7,8\n9,1\n")
    expect(page_object.error_messages).to_contain_text("“Separator” (under “How to read the file”)")
    assert "`" not in page_object.error_messages.text_content()
    expect(page.locator("#training")).to_be_hidden()
    page.get_by_label("Lines to skip").fill("3")
    page.keyboard.press("Tab")
    expect(page.locator("#target option")).to_have_count(2)
    expect(page_object.error_messages).to_have_count(0)


def test_unusable_column_and_failed_training_show_errors(page_object):
    page = page_object.page
    page_object.upload_file("page-typo.csv", "a,b,y\n1,1,-1\n2,2,2\n3,3o,3\n4,4,5\n5,5,4\n")
    expect(page.locator("#columns .hint")).to_contain_text('"3o"')
    page.get_by_text("Options", exact=True).click()
    page.get_by_label("Transform").select_option("log")
    page_object.click_train()
    expect(page.locator("#training-error")).to_contain_text("-1")
    page.get_by_text("How to read the file").click()
    page.get_by_label("Marks for a missing value").fill("3o, -1")
    page.keyboard.press("Tab")
    expect(page.locator("#columns small:visible")).to_have_text(["number", "number, 1 missing"])
    expect(page.get_by_label("Transform")).to_have_value("log")
    page_object.click_train()
    page_object.wait_for_model("page-typo")
    expect(page.locator("#model .title")).to_contain_text("2 features and 5 rows")


def test_user_text_is_escaped_in_the_page_and_in_snippets(page_object, http, tmp_path):
    page, table = page_object.page, make_pump_table(40)
    name = "page-text $(exit 9);it's,b.csv"
    columns = {
        MARKUP: table["rpm"],
        "<i>kind</i>": [LINK, "__proto__"] * 20,
        SPECIAL_CHARACTERS: table["head"],
    }
    columns[MARKUP][3] = ""
    (tmp_path / name).write_text(format_csv(columns))
    page_object.upload_file(name, format_csv(columns))
    page.get_by_label("Name").fill("page-text")
    page_object.click_train()
    page_object.wait_for_model("page-text")

    prediction = page_object.get_card("Prediction")
    assert prediction.locator(".xtitle, .ytitle").all_text_contents() == [
        MARKUP,
        SPECIAL_CHARACTERS,
    ]
    expect(page.locator("figcaption").first).to_have_text(f"Mean of {SPECIAL_CHARACTERS}")
    expect(page.locator(".bars span")).to_have_text([MARKUP, "<i>kind</i>"])
    assert page_object.get_card("Data").locator("th").all_text_contents() == ["row", *columns]
    prediction.get_by_role("combobox", name="Along").select_option("<i>kind</i>")
    for title in ("Prediction", "Noise", "Kernel"):
        assert page_object.get_card(title).locator(".xtick").all_text_contents()[:2] == [
            LINK,
            "__proto__",
        ]
    assert page.locator("b, i, .card a").count() == 0

    all_snippets = [
        page_object.get_snippets(title) for title in (*page_object.card_titles, "training")
    ]
    for language in ("curl", "Python"):
        run_snippet(language, "\n".join(snippets[language] for snippets in all_snippets), tmp_path)
    first, *retrained = (http.get(f"/v1/models/page-text@{k}").json() for k in (1, 2, 3))
    assert [summary["targets"] for summary in retrained] == [first["targets"]] * 2
    output = run_snippet("curl", all_snippets[0]["curl"], tmp_path)
    response, _ = json.JSONDecoder().raw_decode(output)
    assert response["mean"] == page_object.get_trace("Prediction", "Mean")["y"]

    page.get_by_role("button", name="Code for Prediction").click()
    page.get_by_role("button", name="Copy Python").click()
    expect(page.get_by_text("Copied", exact=True)).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == all_snippets[0]["Python"]


def test_imputed_values_are_highlighted_and_targets_selectable(page_object, http):
    page_object.page.get_by_role("button", name="reactor").click()
    page_object.wait_for_model("reactor")
    data = http.get("/v1/models/example-reactor/data").json()
    missing_count = sum(cells.count(None) for cells in data["X"].values())
    marks = page_object.get_card("Data").locator("mark")
    assert marks.count() == missing_count > 0
    imputed = http.post("/v1/models/example-reactor/impute", json={"X": data["X"]}).json()["X"]
    cells = ((name, k) for k in data["row"] for name in imputed if data["X"][name][k] is None)
    shown = [float(text.split()[0]) for text in marks.all_text_contents()]
    assert shown == pytest.approx([imputed[name][k] for name, k in cells], rel=0.01)

    page_object.page.get_by_label("Showing").select_option("purity")
    assert page_object.get_trace("Prediction", "Data")["y"] == [purity for _, purity in data["y"]]


@pytest.mark.parametrize("name", ["ringdown", "terrain"])
def test_example_trains_an_accurate_model(page_object, name):
    page_object.page.get_by_role("button", name=name, exact=True).click()
    page_object.wait_for_model(name)
    points = page_object.get_traces("Leave-one-out")[1]
    assert np.corrcoef(points["x"], points["y"])[0, 1] > 0.9


def test_grid_search_heatmap_marks_the_best_cell(page_object, http):
    page_object.page.get_by_role("button", name="grid-search").click()
    page_object.wait_for_model("grid-search")
    page_object.get_card("Grid search").get_by_label("Round").select_option("2")
    surface, star = page_object.get_traces("Grid search")
    last = http.get("/v1/models/example-grid-search").json()["targets"][0]["search"]["rounds"][1]
    best = np.nanmax(np.array(last["scores"], float), axis=1).T
    assert np.array(surface["customdata"], float) == pytest.approx(best, nan_ok=True)
    assert best[star["y"][0], star["x"][0]] == np.nanmax(best)


def test_views_plot_datetimes_codes_constants_and_missing_targets(page_object):
    hours = range(30)
    table = {
        "when": [f"2024-03-{1 + k // 4:02}T{6 * (k % 4):02}:00:00" for k in hours],
        "batch": [7, 10, 2.5] * 10,
        "fixed": [1] * 30,
        "a": [None if k == 4 else np.sin(k / 4) for k in hours],
        "b": [k % 3 + k / 100 for k in hours],
    }
    train_model(page_object.server, "page-kinds", table, target=["a", "b"], categorical=["batch"])
    page_object.open_model("page-kinds")
    times = page_object.get_trace("Prediction", "Mean")["x"]
    assert (times[0][:19], times[-1][:19]) == ("2024-03-01T00:00:00", "2024-03-08T23:24:00")
    assert len(page_object.get_traces("Leave-one-out")[1]["x"]) == 29
    for title in page_object.card_titles:
        page_object.get_card(title)
    along = page_object.get_card("Prediction").get_by_role("combobox", name="Along")
    along.select_option("batch")
    assert page_object.get_trace("Prediction", "Data")["x"] == [1, 2, 0] * 10
    along.select_option("fixed")
    assert page_object.get_trace("Prediction", "Mean")["x"] == [1]
    page_object.get_card("Kernel")


def test_composite_kernel_is_formatted_as_an_expression(page_object):
    parts = [{"type": "matern32", "separable": True}, "linear"]
    train_model(
        page_object.server,
        "page-sum",
        make_pump_table(),
        target="head",
        kernel={"type": "sum", "of": parts},
    )
    page_object.open_model("page-sum")
    expect(page_object.page.locator("dd").first).to_have_text("separable matern32 + linear")
    assert np.shape(page_object.get_traces("Kernel")[0]["z"]) == (120, 120)


def test_cancel_stops_training_on_a_dropped_file(page_object, http):
    page, table = page_object.page, format_csv(make_pump_table(3000))
    data_transfer = page.evaluate_handle(
        """(text) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([text], "page-long.csv"));
            return transfer;
        }""",
        table,
    )
    page.dispatch_event("main", "drop", {"dataTransfer": data_transfer})
    expect(page.locator("#training-file [role=status]")).to_have_text("3000 rows, 3 columns")
    with page.expect_response(re.compile("/v1/jobs/")) as poll:
        page.evaluate("document.getElementById('train').click()")
    page.evaluate("document.getElementById('cancel').click()")
    expect(page.locator("#progress")).to_be_hidden()
    assert http.get(poll.value.url).json()["status"] == "cancelled"
    assert page_object.error_messages.count() == 0


def test_default_name_differs_from_stored_models(page_object):
    train_model(page_object.server, "page-served", make_pump_table(5), target="head")
    page_object.upload_file("page-served.csv", format_csv(make_pump_table(5)))
    expect(page_object.page.get_by_label("Name")).to_have_value("page-served-2")


def test_unknown_model_in_the_url_shows_an_error(page_object):
    page_object.page.evaluate("location.hash = 'page-absent'")
    expect(page_object.error_messages).to_contain_text("page-absent")


def test_the_api_reference_loads_from_this_server_alone(open_page, server):
    with open_page(server, "docs") as page_object:
        expect(page_object.page.locator(".opblock").first).to_be_visible()


def test_phone_layout_supports_api_key_keyboard_and_dark_mode(open_page, start_server, tmp_path):
    server = start_server(api_key="the-main-key", predict_key="the-other-key")
    train_model(server, "pump", make_pump_table(), target="head")
    with open_page(
        server, viewport={"width": 360, "height": 740}, color_scheme="dark"
    ) as page_object:
        page, keyboard = page_object.page, page_object.page.keyboard

        def focus_with_tab(control):
            expect(control).to_be_visible()
            for _ in range(30):
                keyboard.press("Tab")
                if control.evaluate("control => control === document.activeElement"):
                    return
            pytest.fail("Tab does not reach it")

        expect(page.locator("#key")).to_be_focused()
        keyboard.type("wrong\n")
        expect(page.locator("#key-error")).to_contain_text("not this server's")
        keyboard.type("the-other-key\n")
        focus_with_tab(page.get_by_role("link", name="pump"))
        keyboard.press("Enter")
        page_object.wait_for_model("pump")
        before = page_object.get_traces("Prediction")
        assert "Data" not in [trace["name"] for trace in before]  # a predict-only key
        focus_with_tab(page.get_by_role("slider", name="flow"))
        keyboard.press("End")
        assert page_object.get_trace("Prediction", "Mean")["y"][0] < before[-1]["y"][0] - 2

        for language, snippet in page_object.get_snippets("Prediction").items():
            assert "the-other-key" not in snippet
            assert "mean" in run_snippet(
                language, snippet, tmp_path, GPSERVE_API_KEY="the-main-key"
            )

        assert page.evaluate("document.documentElement.scrollWidth") == 360
        dark = page_object.get_trace("Prediction", "Mean")["line"]["color"]
        page.emulate_media(color_scheme="light")
        light = page_object.get_trace("Prediction", "Mean")["line"]["color"]
        assert sum(bytes.fromhex(dark[1:])) > sum(bytes.fromhex(light[1:]))

        page.get_by_role("button", name="Key…").press("Enter")
        with page.expect_response(re.compile("/models/pump@1$")):
            keyboard.type("the-main-key\n")
        page_object.wait_for_model("pump")
        assert len(page_object.get_trace("Prediction", "Data")["y"]) == 60


def test_response_sizes_are_bounded_for_a_large_model(page_object, data_directory):
    content = (data_directory / "satellite_train.csv").read_bytes()
    page_object.upload_file("page-satellite.csv", content)
    page_object.click_train()
    page_object.wait_for_model("page-satellite")
    page_object.requests.clear()
    assert len(page_object.get_trace("Prediction", "Data")["y"]) == 1000
    for title in page_object.card_titles:
        page_object.get_card(title)
    assert max(len(request.response().body()) for request in page_object.requests) < 500_000
