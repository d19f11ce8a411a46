"""Tables and API calls that the browser tests share."""

import numpy as np


def make_pump_table(row_count=60):
    rng = np.random.default_rng(0)
    rpm, flow = rng.uniform(1, 3, row_count).round(3), rng.uniform(0, 9, row_count).round(3)
    head = (8 * rpm**2 - flow + rng.normal(0, 0.5, row_count)).round(3)
    return {"head": head.tolist(), "rpm": rpm.tolist(), "flow": flow.tolist()}


def format_csv(columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)


def train_model(server, name, table, **options):
    response = server.http.post("/v1/models", json={"name": name, "X": table, **options})
    assert response.status_code == 201, response.text
    return response.json()


def get_prediction(server, name, X):
    return server.http.post(f"/v1/models/{name}/predict", json={"X": X}).json()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def download_file(page, button_name):
    with page.expect_download() as event:
        click_button(page, button_name)
    return event.value.path().read_bytes()
