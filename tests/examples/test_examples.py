"""The tutorial's scripts against a real server, on synthetic files with the real schemas."""

import re
import runpy
import sys
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.documentation import run_python_examples

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_example(server, tmp_path, monkeypatch):
    """Run a script on a table, check that it saved its figure, and return its globals."""

    def run_example(script, table=None, *options):
        figure, data_paths = tmp_path / "figure.png", []
        if table is not None:
            data_paths.append(tmp_path / "data.csv")
            table.write_csv(data_paths[0], null_value="NA")
        argv = [script, *data_paths, figure, *options, "--url", server.url]
        monkeypatch.setattr(sys, "argv", list(map(str, argv)))
        variables = runpy.run_path(str(ROOT / "examples" / script))
        assert figure.read_bytes().startswith(b"\x89PNG")
        return variables

    return run_example


def test_the_tutorial_runs_and_its_links_resolve(server):
    variables = run_python_examples("tutorial.md", server)
    assert variables["prediction"].mean == pytest.approx(np.sin([0.45, 1.8]), abs=0.2)
    links = re.findall(
        r"\]\(((?:figures|\.\./examples)/.*?)\)", (ROOT / "docs/tutorial.md").read_text()
    )
    assert len(links) == 8
    assert all((ROOT / "docs" / link).is_file() for link in links)


def test_the_forecasting_page_runs(server):
    variables, t = run_python_examples("forecasting.md", server), np.arange(120, 144)
    expected = 50 + 0.2 * t + 5 * np.sin(2 * np.pi * t / 12)
    assert variables["forecast"].mean == pytest.approx(expected, abs=1.5)


def test_first_steps_example_matches_the_dense_formula(run_example):
    variables = run_example("first_steps.py")
    grid, x, predictions = variables["grid"], variables["x"], variables["predictions"]

    def compute_se_kernel(a, b):
        return np.exp(-0.5 * ((a[:, None] - b) / 1.5) ** 2)

    assert variables["prior"].covariance == pytest.approx(compute_se_kernel(grid, grid), abs=1e-12)
    weights = np.linalg.solve(compute_se_kernel(x, x) + 0.04 * np.eye(10), variables["y_noisy"])
    assert predictions["Noisy"].mean == pytest.approx(
        compute_se_kernel(grid, x) @ weights, abs=1e-8
    )
    inside = (grid > x.min()) & (grid < x.max())
    assert predictions["Noise-free"].mean[inside] == pytest.approx(
        np.sin(0.9 * grid[inside]), abs=0.02
    )


def test_temperature_example_extrapolates_seasons(run_example):
    days = pl.date_range(date(2012, 1, 1), date(2015, 12, 31), eager=True)
    seasons = 16 - 9 * np.cos(2 * np.pi * np.arange(len(days)) / 365.25)
    weather = np.random.default_rng(0).normal(0, 3, len(days))
    table = pl.DataFrame({"date": days.dt.to_string("%Y/%m/%d"), "temp_max": seasons + weather})
    variables = run_example("temperature.py", table)
    assert variables["default_rmse"] < 4
    results = variables["results"]
    for kernel in ("se", "periodic"):
        assert results[kernel, "gradient"][0] == pytest.approx(results[kernel, "grid"][0], abs=1)
    for method in ("grid", "gradient"):
        assert results["periodic", method][1] < 3.6 < 5 < results["se", method][1]


def test_ticks_example_is_more_accurate_than_the_baseline(run_example):
    rng = np.random.default_rng(0)
    days = pl.date_range(date(2017, 1, 2), date(2021, 6, 20), "2w", eager=True)
    days = days.filter(days.dt.month().is_between(5, 9))
    season = 4 * np.exp(-(((days.dt.week().to_numpy() - 24) / 8) ** 2))
    sites = []
    for site in ("BLAN", "SCBI"):
        greenness = rng.random(len(days))
        counts = np.expm1(season + 3 * greenness + rng.normal(0, 0.2, len(days))).clip(0)
        columns = {"datetime": days, "site_id": site, "greenness": greenness, "observation": counts}
        sites.append(pl.DataFrame(columns))
    variables = run_example("ticks.py", pl.concat(sites), "--predictor", "greenness")
    assert len(variables["forecasts"]) == 4 * 2 * (days.dt.year() > 2020).sum()
    (_, *baseline), *models = variables["overall"].rows()
    for _, crps, rmse in models:
        assert crps < baseline[0] / 2
        assert crps < rmse < baseline[1] / 2


def test_missing_values_example_selects_and_imputes(run_example):
    rng, row_count = np.random.default_rng(0), 160
    kind, size = rng.integers(3, size=row_count), rng.normal(size=row_count)
    flipper = 190 + 12 * kind + 6 * size
    table = {
        "species": np.array(["Adelie", "Chinstrap", "Gentoo"])[kind],
        "bill_length_mm": 44 + 3 * size + rng.normal(0, 1, row_count),
        "flipper_length_mm": flipper,
        "year": rng.integers(2007, 2010, row_count),
        "body_mass_g": 20 * flipper
        + 700 * (kind == 1)
        + 200 * size
        + rng.normal(0, 100, row_count),
    }
    variables = run_example("missing_values.py", pl.DataFrame(table))
    assert "year" not in variables["selected_features"]
    assert variables["summary"].search.rounds[0].grid.kernel == ["se", "matern52"]
    assert np.std(variables["imputed_lengths"] - variables["true_lengths"]) < 4
    assert variables["score"].r2 > 0.85
    assert variables["score"].coverage > 0.85
