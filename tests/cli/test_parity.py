"""The client and the command line give the same results for the same options."""

import dataclasses
import json

import numpy as np
import polars as pl
import pytest
from pydantic_core import to_jsonable_python

from gpserve import Client
from tests.cli.test_commands import run_cli  # noqa: F401

_a, _b, _lon, _lat = np.random.default_rng(0).uniform(1, 3, (4, 24))
TABLE = pl.DataFrame(
    {"a": _a, "b": _b, "lon": _lon, "lat": _lat, "level": [1, 1, 2] * 8, "y": _a * _b}
    | {"z": _a - _b, "count": (3 * _a).astype(int), "label": np.where(_a > 2, "yes", "no")}
)
NORMAL = {"a": {"type": "normal", "mean": 2, "std": 0.2}}
PLANE = {"features": ["a", "b"], "kernel": "se"}


def to_flags(options):
    """A mapping as KEY=VALUE for each key, a list of scalars with commas, and the rest as JSON."""

    def format_value(value):
        if isinstance(value, list) and value and not isinstance(value[0], dict | list):
            return ",".join(map(str, value))
        return value if isinstance(value, str) else json.dumps(value)

    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, dict):
            yield from (f"{flag}={key}={format_value(item)}" for key, item in value.items())
        else:
            yield f"{flag}={format_value(value)}"


def to_json(result):
    fields = dataclasses.asdict(result) if dataclasses.is_dataclass(result) else result
    return to_jsonable_python(fields, fallback=np.ndarray.tolist)


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as connected:
        connected.train(TABLE, name="parity", target=["y", "z"], **PLANE).set_alias("stable", 1)
        yield connected


@pytest.fixture
def run_json(run_cli):  # noqa: F811
    TABLE.write_csv("table.csv")

    def run_command(command_line, **options):
        result = run_cli(f"{command_line} --format json", *to_flags(options))
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run_command


@pytest.mark.parametrize(
    ("options", "path", "expected"),
    [
        ({"transform": "auto", "outliers": "keep"}, ("targets", 0, "outliers"), []),
        ({"log_features": ["a"]}, ("columns", 0, "transform"), "log"),
        ({"log_features": []}, ("columns", 0, "transform"), "none"),
        (
            {"target": "label", "likelihood": "bernoulli"},
            ("targets", 0, "likelihood", "classes"),
            ["no", "yes"],
        ),
        (
            {"target": "count", "likelihood": "poisson"},
            ("targets", 0, "likelihood", "type"),
            "poisson",
        ),
        ({"time": "b"}, ("time",), "b"),
        (
            {"features": ["lon", "lat"], "coordinates": ["lon", "lat"]},
            ("coordinates",),
            ["lon", "lat"],
        ),
        ({"features": ["a", "b", "level"], "fidelity": "level"}, ("fidelity",), "level"),
        ({"target": ["y", "z"], "target_model": "pca"}, ("target_model",), "pca"),
        ({"metadata": {"git.commit": "007"}}, ("metadata", "git.commit"), "007"),
    ],
)
def test_training_options_reach_the_summary(client, run_json, options, path, expected):
    options = PLANE | {"target": "y"} | options
    summaries = (
        to_json(client.train(TABLE, **options).summary),
        run_json("train table.csv", **options),
    )
    for value in summaries:
        for key in path:
            value = value[key]
        assert value == expected


@pytest.mark.parametrize(
    ("operation", "options", "keys"),
    [
        (
            "predict",
            {"threshold": 4, "outputs": ["mean", "extrapolation"]},
            ["exceedance", "extrapolation"],
        ),
        ("residuals", {"split": "time", "by": "a", "horizon": 0.5}, ["fold", "mean"]),
        ("residuals", {"split": "space", "by": ["a", "b"], "folds": 4}, ["fold", "mean"]),
        ("residuals", {"split": "group", "by": "a"}, ["fold", "mean"]),
        (
            "propagate",
            {"distributions": NORMAL, "threshold": 4, "quantiles": [0.1, 0.9], "seed": 1},
            ["mean", "quantiles", "exceedance"],
        ),
        ("sensitivity", {"distributions": NORMAL, "n_samples": 128}, ["total"]),
        (
            "suggest",
            {
                "target": "y",
                "pending": [[2, 2]],
                "constraints": {"z": {"min": 0}},
                "linear_constraints": [{"weights": {"a": 1, "b": 1}, "min": 3}],
            },
            ["X", "feasibility", "best_rows"],
        ),
        ("suggest", {"objectives": {"y": "minimize", "z": "maximize"}}, ["X", "best_rows"]),
    ],
)
def test_queries_agree_through_an_alias(client, run_json, operation, options, keys):
    model, has_table = client.model("parity", "stable"), operation == "predict"
    expected = to_json(getattr(model, operation)(*[TABLE] * has_table, **options))
    actual = run_json(f"{operation} parity@stable{' table.csv' * has_table}", **options)
    for key in keys:
        assert expected[key] is not None and actual[key] == expected[key]


def test_calibration_takes_distributions_as_its_prior(client, run_json):
    field_data = TABLE.select("b", y=2.2 * pl.col("b"), z=2.2 - pl.col("b")).head(3)
    field_data.write_csv("field.csv")
    options = {"parameters": ["a"], "distributions": NORMAL, "noise": 100, "n_samples": 10}
    expected = client.model("parity").calibrate(field_data, **options).parameters["a"]
    actual = run_json("calibrate parity field.csv", **options)["parameters"]["a"]
    assert actual["mean"] == pytest.approx(expected.mean) and abs(expected.mean - 2) < 0.05
    assert expected.upper - expected.lower == pytest.approx(2 * 1.96 * 0.2, rel=0.2)


def test_a_design_takes_log_features(client, run_json):
    options = {"bounds": {"a": [1, 1000]}, "log_features": ["a"], "n": 9}
    expected = client.design(**options).X
    assert run_json("design", **options)["X"] == expected.tolist() and np.median(expected) < 100


def test_rows_and_aliases_are_managed(client, run_cli, run_json):  # noqa: F811
    model = client.train(TABLE, name="parity-managed", target="y", **PLANE)
    assert model.observe(remove=[0, 1]).summary.rows == 22
    assert run_json("observe parity-managed", remove=[0])["rows"] == 21
    assert model.observe({"a": [1], "b": [1]}, [None]).summary.rows == 22
    assert model.data().X["a"].tolist() == pytest.approx([*_a[3:], 1])
    assert run_json("set-alias parity-managed old", version=1)["version"] == 1
    model.set_alias("new", 3)
    rows = run_cli("aliases parity-managed").rows
    assert rows == [{"alias": "new", "version": "3"}, {"alias": "old", "version": "1"}]
    assert (
        run_cli("export parity-managed@new").stdout_bytes
        == client.model("parity-managed@3").export()
    )
    assert run_cli("delete-alias parity-managed old").exit_code == 0
    assert model.aliases().aliases == {"new": 3}
    model.delete_alias("new")
    assert model.aliases().aliases == {}
