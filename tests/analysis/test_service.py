"""The analyses as users reach them: over HTTP, in the manual and in the worked example."""

import runpy
import sys
from pathlib import Path

import pytest

from gpserve.errors import Cancelled
from tests.analysis.helpers import (
    calibrate,
    compute_sensitivity,
    design_unit_cube,
    propagate,
    suggest,
    train_quadratic_model,
)
from tests.documentation import run_python_examples

ROOT = Path(__file__).parents[2]
CSV = {"accept": "text/csv"}


def test_the_manual_runs(server):
    variables = run_python_examples("simulators.md", server)
    assert variables["slope"][0] == pytest.approx([1.498, 2.098], abs=0.02)


def test_the_worked_example_recovers_its_parameters(server, tmp_path, monkeypatch):
    figure = tmp_path / "figure.png"
    monkeypatch.setattr(sys, "argv", ["simulator.py", str(figure), "--url", server.url])
    variables = runpy.run_path(str(ROOT / "examples/simulator.py"))
    for name, posterior in variables["calibration"].parameters.items():
        assert posterior.lower < variables["true_values"][name] < posterior.upper
    longest = variables["grid"][variables["simulate_throw"](variables["grid"]).argmax()]
    assert variables["best_run"][0] == pytest.approx(longest[0], abs=1.5)
    assert len(variables["pareto_rows"]) >= 8
    assert variables["indoor_outputs"]["airtime"][variables["pareto_rows"]].min() >= 2
    assert figure.read_bytes().startswith(b"\x89PNG")


def test_suggest_accepts_failed_runs_and_constraints_over_http(http):
    path, X = "/v1/models/crashing", design_unit_cube(12, 2)
    y = [None, *X[1:].sum(axis=1)]
    http.post("/v1/models", json={"name": "crashing", "X": X.tolist(), "y": y}).raise_for_status()
    http.post(f"{path}/observations", json={"X": [[0, 0]], "y": [None]}).raise_for_status()
    assert http.get(f"{path}/data").json()["y"] == [*y, None]
    constraint = {"weights": {"x1": 1, "x2": -1}, "min": 0}
    request = {"n": 2, "pending": [{"x1": 0.2, "x2": 0.1}], "linear_constraints": [constraint]}
    result = http.post(f"{path}/suggest", json=request).json()
    assert all(x1 >= x2 for x1, x2 in result["X"])
    assert all(0 < probability < 1 for probability in result["feasibility"])
    feasible = [row for row in range(1, 12) if X[row, 0] >= X[row, 1]]
    assert result["best_rows"] == [min(feasible, key=y.__getitem__)]
    response = http.post(f"{path}/suggest", json={"constraints": {"y": {}}})
    assert response.status_code == 422
    assert "`min`, `max` or both" in response.json()["detail"]


def test_analyses_accept_and_return_csv(http):
    bounds = {"a": [0, 1], "kind": ["p", "q"]}
    lines = http.post("/v1/design", json={"bounds": bounds, "n": 2}, headers=CSV).text.split()
    assert lines[0] == "a,kind"
    assert sorted(line[:4] for line in lines[1:]) == ["0.25", "0.75"]

    X, path = design_unit_cube(20, 2), "/v1/models/analysed"
    http.post("/v1/models", json={"name": "analysed", "X": X.tolist(), "y": (X @ [1, 2]).tolist()})
    assert http.post(f"{path}/suggest", json={}, headers=CSV).text.split()[0] == "x1,x2"
    lines = http.post(f"{path}/sensitivity", json={"n_samples": 1024}, headers=CSV).text.split()
    assert lines[0].startswith("feature,first_order,first_order_lower,")
    assert float(lines[2].split(",")[1]) == pytest.approx(0.8, abs=0.02)

    query, headers = "parameters=x2&noise=1e-6&n_samples=3", CSV | {"content-type": "text/csv"}
    field = "x1,y\n0.2,1.0\n0.5,1.3\n"
    name, *draws = http.post(
        f"{path}/calibrate?{query}", content=field, headers=headers
    ).text.split()
    assert name == "x2"
    assert list(map(float, draws)) == pytest.approx([0.4] * 3, abs=0.01)


ANALYSES = {
    "minimize": lambda model, **options: suggest(model, n=3, **options)["X"].tolist(),
    "explore": lambda model, **options: suggest(model, goal="explore", n=3, **options)[
        "X"
    ].tolist(),
    "sensitivity": lambda model, **options: list(
        compute_sensitivity(model, n_samples=128, **options)["total"]
    ),
    "calibrate": lambda model, **options: calibrate(
        model, [0.3], [1.5], parameters=["x2"], noise=0.01, **options
    )["samples"],
    "propagate": propagate,
}


@pytest.mark.parametrize("run_analysis", ANALYSES.values(), ids=ANALYSES)
def test_each_analysis_is_repeatable_and_can_be_cancelled(run_analysis):
    model, reports = train_quadratic_model("plain"), []
    first = run_analysis(model, progress=lambda _, fraction: reports.append(fraction))
    assert first == run_analysis(model)
    assert len(reports) > 2
    assert reports == sorted(reports)
    assert 0 <= reports[0] < reports[-1] <= 1

    def cancel_job(stage, fraction):
        raise Cancelled("Stop.")

    with pytest.raises(Cancelled):
        run_analysis(model, progress=cancel_job)
