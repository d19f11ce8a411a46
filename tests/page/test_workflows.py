"""Using a model on the page: predictions, downloads, versions, and recovery from failures."""

import io
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from playwright.sync_api import expect

from tests.nginx import run_proxy
from tests.page.helpers import (
    click_button,
    download_file,
    format_csv,
    get_prediction,
    make_pump_table,
    train_model,
)
from tests.polling import wait_until


def open_pump_model(page_object, name):
    train_model(page_object.server, name, make_pump_table(), target="head")
    page_object.open_model(name)


def test_typed_rows_and_uploaded_file_are_predicted(page_object, server):
    open_pump_model(page_object, "page-rows")
    page, card = page_object.page, page_object.get_card("Your rows")
    card.get_by_label("rpm in row 1").fill("2o")
    expect(page_object.error_messages).to_contain_text('Row 1 of column "rpm" is "2o"')
    card.get_by_label("rpm in row 1").fill("2.5")
    card.get_by_label("flow in row 1").fill("4")
    click_button(page, "Add row")
    card.get_by_label("flow in row 2").fill("")
    X = {"rpm": [2.5, 2.5], "flow": [4, None]}
    expected = get_prediction(server, "page-rows", X)
    expect(card.locator("output strong")).to_have_text([f"{m:.4g}" for m in expected["mean"]])
    typed = pl.read_csv(download_file(page, "Download predictions"))
    assert typed["head_upper"].to_list() == pytest.approx(expected["upper"])
    card.get_by_label("Source").select_option("file")
    upload = {
        "name": "new.csv",
        "mimeType": "text/csv",
        "buffer": b"id,flow,rpm\n=1+1,4,2.5\nb,,2.5\n",
    }
    card.locator("[type=file]").set_input_files(upload)
    table = pl.read_csv(download_file(page, "Download predictions"))
    assert table.select("id", "flow").rows() == [("'=1+1", 4), ("b", None)]
    assert table["head_mean"].to_list() == pytest.approx(expected["mean"])


def test_downloads_match_the_uploaded_table_and_exported_model(page_object, http):
    page, table = page_object.page, make_pump_table(130)
    table["flow"][0], table["rpm"][120] = "", ""
    labels = [f"run {k:03}" for k in range(130)]
    page_object.upload_file("page-table.csv", format_csv({"label": labels} | table))
    expect(page.get_by_label("Role of label")).to_have_value("ignore")
    page_object.click_train()
    page_object.wait_for_model("page-table")
    numbers = page_object.get_card("Data").locator("td:first-child").all_text_contents()
    assert numbers[:3] == ["122", "2", "3"]
    whole_file = pl.read_csv(download_file(page, "Download table"), infer_schema_length=None)
    page.reload()  # The page no longer has the file, and downloads the stored rows.
    page_object.get_card("Data")
    saved = pl.read_csv(download_file(page, "Download table"), infer_schema_length=None)
    X = {"head": [table["head"][120]], "rpm": [None]}
    imputed = http.post("/v1/models/page-table/impute", json={"X": X}).json()["X"]["rpm"]
    assert saved["row"].to_list() == list(range(2, 132))
    expected = table["rpm"][:120] + imputed + table["rpm"][121:]
    assert saved["rpm"].to_list() == whole_file["rpm"].to_list() == pytest.approx(expected)
    assert whole_file["label"].to_list() == labels and "label" not in saved.columns
    assert download_file(page, "Download model") == http.get("/v1/models/page-table/export").content


def drag_axis_left(page, card):
    handle = card.locator(".ewdrag").first
    handle.hover()
    box = handle.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"], box["y"], steps=3)
    page.mouse.up()


def test_dragging_the_axis_fetches_the_new_range(page_object, server):
    open_pump_model(page_object, "page-drag")
    before = page_object.get_trace("Prediction", "Mean")["x"]
    drag_axis_left(page_object.page, page_object.get_card("Prediction"))
    wait_until(lambda: page_object.get_trace("Prediction", "Mean")["x"][-1] > before[-1] + 0.5)
    mean = page_object.get_trace("Prediction", "Mean")
    X = {"rpm": mean["x"], "flow": [np.median(make_pump_table()["flow"])] * len(mean["x"])}
    assert mean["y"] == pytest.approx(get_prediction(server, "page-drag", X)["mean"])
    click_button(page_object.page, "Reset")
    assert page_object.get_trace("Prediction", "Mean")["x"] == before
    click_button(page_object.page, "Zoom out")
    wide = page_object.get_trace("Prediction", "Mean")["x"]
    assert np.ptp(wide) == pytest.approx(2 * np.ptp(before), rel=1e-3)
    assert page_object.get_traces("Map")[0]["x"][-1] == pytest.approx(wide[-1], rel=1e-3)


@pytest.mark.parametrize(
    ("title", "feature"), [("Prediction", "day"), ("Prediction", "lot"), ("Map", "day")]
)
def test_dragging_works_on_dates_categories_and_the_map(page_object, server, title, feature):
    table = {
        "day": [f"2024-03-{1 + k % 28:02}" for k in range(40)],
        "lot": [f"lot {k % 10}" for k in range(40)],
        "y": [k % 28 + k % 10 for k in range(40)],
    }
    name = f"page-drag-{title}-{feature}"
    train_model(server, name, table, target="y", kernel="se")
    page_object.open_model(name)
    page_object.get_card("Prediction").get_by_role("combobox", name="Along").select_option(feature)

    def get_first_value():
        return page_object.get_traces(title)[-1]["x"][0]

    before = get_first_value()
    drag_axis_left(page_object.page, page_object.get_card(title))
    wait_until(lambda: get_first_value() > before)


def test_sheet_and_column_choices_persist_and_new_target_gets_new_name(page_object, http):
    with xlsxwriter.Workbook(file := io.BytesIO()) as workbook:
        pl.DataFrame(make_pump_table(10)).write_excel(workbook, "first")
        pl.DataFrame(make_pump_table(30)).write_excel(workbook, "second")
    page, target = page_object.page, page_object.page.locator("#target")
    page_object.upload_file("page-book.xlsx", file.getvalue())
    target.select_option("head")
    page.locator("#columns-panel summary").click()
    click_button(page, "None")
    page.get_by_label("Use rpm").check()
    page.get_by_label("Sheet").select_option("second")
    page_object.click_train()
    page_object.wait_for_model("page-book")
    target.select_option("flow")
    page_object.click_train()
    page_object.wait_for_model("page-book-flow")
    summary = http.get("/v1/models/page-book").json()
    assert (summary["features"], summary["rows"], summary["version"]) == (["rpm"], 30, 1)
    page.locator("#name").fill("page-book")
    expect(page.locator("#name-warning")).to_contain_text("replaces version 1 (head)")
    page_object.click_train()
    expect(page.locator("#confirm-dialog")).to_be_visible()
    page.locator("#confirm").click()
    expect(page.locator("#model h2 small")).to_have_text("version 2")

    card = page_object.get_card("Your rows")
    card.get_by_label("Source").select_option("file")
    upload = {"name": "new.xlsx", "mimeType": "application/zip", "buffer": file.getvalue()}
    card.locator("[type=file]").set_input_files(upload)
    card.get_by_label("Sheet").select_option("second")
    expect(card.locator(".predictions:visible tbody tr")).to_have_count(30)

    if not page.get_by_label("Filter the columns").is_visible():
        page.locator("#columns-panel summary").click()
    page.get_by_label("Filter the columns").fill("HEA")
    expect(page.locator("#columns li:visible")).to_have_count(1)
    click_button(page, "All")
    expect(page.locator("#column-count")).to_have_text("2 of 2 used")


def test_versions_are_listed_and_deleted_after_confirmation(page_object, server, http):
    page = page_object.page
    train_model(server, "page-old", make_pump_table(20), target="flow")
    open_pump_model(page_object, "page-old")
    page.get_by_text("2 versions").click()
    expect(page.locator(".versions td:nth-child(3)")).to_have_text(["flow", "head"])
    for version, button_name in ((1, "Cancel"), (2, "Delete")):
        click_button(page, f"Delete version {version}")
        click_button(page, button_name)
    expect(page.locator("#model h2 small")).to_have_text("version 1")
    click_button(page, "Delete model…")
    click_button(page, "Delete")
    expect(page.locator("#welcome")).to_be_visible()
    assert http.get("/v1/models/page-old").status_code == 404


def test_aliases_are_set_moved_and_removed(page_object, server, http):
    page = page_object.page
    for _ in range(2):
        options = {"target": "head", "kernel": "se", "metadata": {"owner": "<b>me</b>"}}
        train_model(server, "page-alias", make_pump_table(20), **options)
    page_object.open_model("page-alias")
    expect(page.locator(".title .chip")).to_have_text("owner: <b>me</b>")
    page.get_by_text("2 versions").click()

    def set_alias(version):
        page.get_by_label("Alias", exact=True).fill("production")
        page.get_by_label("for version").select_option(version)
        click_button(page, "Set alias")

    set_alias("2")
    expect(page.locator(".versions summary")).to_have_text("2 versions · production is 2")
    set_alias("1")
    expect(page.locator("#confirm-consequence")).to_contain_text("version 1 in place of version 2")
    click_button(page, "Move")
    expect(page.locator(".versions td:nth-child(6)")).to_have_text(["production×", ""])
    assert http.get("/v1/models/page-alias@production").json()["version"] == 1
    click_button(page, "Delete version 1")
    click_button(page, "Delete")
    expect(page_object.error_messages).to_contain_text('it has an alias: "production"')
    click_button(page, "Remove alias production")
    click_button(page, "Remove")
    expect(page.locator(".versions summary")).to_have_text("2 versions")
    assert http.get("/v1/models/page-alias/aliases").json()["aliases"] == {}


def test_a_damaged_model_can_be_deleted(page_object, server, http):
    train_model(server, "page-damaged", make_pump_table(20), target="head", kernel="se")
    (record,) = server.store.glob("models/page-damaged/*.record")
    record.unlink()
    record.write_bytes(b"damaged")
    page = page_object.page
    page.evaluate("location.hash = 'page-damaged'")
    expect(page_object.error_messages).to_contain_text("damaged")
    expect(page.locator(".versions td:nth-child(3)")).to_have_text("damaged")
    click_button(page, "Delete model…")
    click_button(page, "Delete")
    expect(page.locator("#welcome")).to_be_visible()
    assert http.get("/v1/models/page-damaged").status_code == 404


def test_retry_repeats_a_failed_request(page_object, server):
    train_model(server, "page-retry", make_pump_table(20), target="head", kernel="se")
    page = page_object.page
    page.route("**/models/page-retry", lambda route: route.abort("connectionreset"), times=1)
    page.evaluate("location.hash = 'page-retry'")
    click_button(page, "Retry")
    expect(page.locator("#model h2")).to_contain_text("page-retry")
    expect(page_object.error_messages).to_have_count(0)


def test_job_continues_after_failed_polls_and_a_reload(open_page, server):
    with open_page(server) as page_object:
        page = page_object.page
        page.route("**/v1/jobs/*", lambda route: route.abort("connectionreset"))
        page_object.upload_file("page-reload.csv", format_csv(make_pump_table()))
        page_object.click_train()
        expect(page.locator("#progress")).to_contain_text("reconnecting")
        page.reload()
        page.unroute("**/v1/jobs/*")
        page_object.wait_for_model("page-reload")


def test_errors_are_cleared_when_their_cause_is_fixed(open_page, start_server):
    with open_page(start_server(api_key="the-main-key")) as page_object:
        page = page_object.page
        expect(page.locator("#key")).to_be_focused()
        page.keyboard.press("Escape")
        expect(page_object.error_messages).to_contain_text("Enter it under “Key…”")
        page.route("**/*", lambda route: route.abort("connectionrefused"))
        with page.expect_event("requestfailed", lambda request: "healthz" in request.url):
            click_button(page, "Key…")
            page.keyboard.type("the-main-key\n")
        expect(page_object.error_messages).to_contain_text("did not respond")
        page.unroute("**/*")
        expect(page.locator("#models")).to_have_text("None yet.")
        expect(page_object.error_messages).to_have_count(0)


def test_prices_and_labels_fit_on_a_phone_behind_a_prefix_proxy(open_page, server, tmp_path):
    name = "total_living_area_above_ground_in_square_metres_2024"
    table = {name: list(range(160)), "town": [f"town {k % 80}" for k in range(160)]}
    table["price"] = [150_000 + 100 * k + 900 * np.sin(k * k) for k in range(160)]
    train_model(server, "page-price", table, target="price", categorical=["town"], kernel="se")
    with run_proxy(tmp_path, "/tools/gp", server.url, strips_prefix=True) as url:
        proxy = SimpleNamespace(url=url)
        with open_page(proxy, "#page-price", viewport={"width": 360, "height": 740}) as phone:
            mean = phone.get_trace("Prediction", "Mean")
            assert f"<b>{mean['y'][9]:,.0f}</b>" in mean["hovertext"][9]
            card = phone.get_card("Prediction")
            assert card.locator(".xtitle").text_content() == name
            assert card.locator(".xtitle").bounding_box()["width"] < 300
            card.get_by_role("combobox", name="Along").select_option("town")
            assert len(phone.get_trace("Prediction", "Mean")["x"]) == 80
            boxes = [tick.bounding_box() for tick in card.locator(".xtick text").all()]
            assert min(np.diff([box["x"] for box in boxes])) >= boxes[0]["width"]
            phone.get_card("Kernel").get_by_text("Hyperparameters").click()
            assert phone.page.locator(".wrapping td:last-child").first.bounding_box()["x"] < 310
            assert phone.page.evaluate("document.documentElement.scrollWidth") == 360
