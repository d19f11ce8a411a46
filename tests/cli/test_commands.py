"""The command, run in this process against a real server or a local store."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gpserve.cli import run_command
from gpserve.cli.commands import COMMANDS

ESCAPE_SEQUENCES = "[red]x[/]\x1b]0;t\x07"


class CommandResult(NamedTuple):
    exit_code: int
    stdout_bytes: bytes
    stderr: str

    @property
    def stdout(self):
        return self.stdout_bytes.decode()

    @property
    def rows(self):
        assert self.exit_code == 0, self.stderr
        return list(csv.DictReader(io.StringIO(self.stdout)))


@pytest.fixture
def run_cli(server, tmp_path, monkeypatch):
    """Runs a command line in a directory that contains runs.csv, where y = 2a + b."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPSERVE_URL", server.url)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("TERM", "xterm")
    a, b = np.random.default_rng(0).random((2, 20))
    pl.DataFrame({"a": a, "b": b, "y": 2 * a + b}).write_csv("runs.csv")

    def run_gpserve(command_line, *extra_arguments, stdin=b"", terminal=False):
        with monkeypatch.context() as patch:
            for name, content in (("stdin", stdin), ("stdout", b""), ("stderr", b"")):
                stream = io.TextIOWrapper(io.BytesIO(content), "utf-8", write_through=True)
                stream.isatty = lambda name=name: terminal and not (name == "stdin" and stdin)
                patch.setattr(sys, name, stream)
            stdout, stderr = sys.stdout, sys.stderr
            try:
                exit_code = run_command([*command_line.split(), *extra_arguments])
            except SystemExit as system_exit:
                exit_code = system_exit.code
        return CommandResult(exit_code, stdout.buffer.getvalue(), stderr.buffer.getvalue().decode())

    return run_gpserve


@pytest.fixture
def model_name(run_cli):
    return json.loads(run_cli("train runs.csv --target y --kernel se").stdout)["name"]


def test_predictions_equal_api_response_in_every_format(run_cli, model_name, http):
    expected = http.post(f"/v1/models/{model_name}/predict", json={"X": [[0.5, 0.25]]}).json()
    command_line, point = f"predict {model_name}", b"b,a\n0.25,0.5\n"
    assert float(run_cli(command_line, stdin=point).rows[0]["upper"]) == expected["upper"][0]
    assert (
        json.loads(run_cli(command_line, "--format", "json", "-", stdin=point).stdout) == expected
    )
    assert run_cli(command_line, "-o", "out.parquet", stdin=point) == (0, b"", "")
    assert pl.read_parquet("out.parquet")["mean"].to_list() == expected["mean"]
    table = run_cli(command_line, "--outputs", "mean", stdin=point, terminal=True).stdout
    assert "mean" in table and table.split()[-1] == "1.25"


def test_flags_are_sent_as_options(run_cli):
    file = "Titel\nmaß;y\n1,5;2\n2,5;x\n3,5;4\n4,5;1\n".encode("cp1252")
    command_line = "train --target y --encoding cp1252 --missing x --noise 0.5 --set kernel.type=rq"
    result = run_cli(command_line, stdin=file)
    summary = json.loads(result.stdout)
    assert (summary["features"], summary["columns"][0]["max"]) == (["maß"], 4.5)
    (target,) = summary["targets"]
    assert (target["kernel"]["type"], target["noise"]["variance"]) == ("rq", 0.5)
    assert "Note: Kept 1 row with no target" in result.stderr
    assert run_cli(command_line, "-q", stdin=file).stderr == ""


def test_composite_kernel_is_shown_as_expression(run_cli):
    kernel = {"type": "sum", "of": [{"type": "matern32", "separable": True}, "linear"]}
    result = run_cli("train runs.csv --target y --format csv --kernel", json.dumps(kernel))
    assert result.rows[0]["kernel"] == "separable matern32 + linear"


def test_summary_names_the_positive_class_and_shows_the_backtest(run_cli):
    rows = "".join(f"{t},{'pass' if t % 3 else 'fail'},{t * t}\n" for t in range(8))
    file = f"t,result,size\n{rows}".encode()
    classes = run_cli("train --target result --features t --format table", stdin=file).stdout
    assert 'the probability of "pass"' in classes
    forecast = run_cli("train --target size --features t --format table", stdin=file).stdout
    assert "Backtest" in forecast and "naive_rmse" in forecast


def test_query_commands_print_csv(run_cli, model_name):
    sampled = run_cli(f"sample {model_name} -n 3 runs.csv")
    assert list(sampled.rows[0]) == ["sample_1", "sample_2", "sample_3"]
    seed = sampled.stderr.split("--seed ")[1].split()[0]
    assert run_cli(f"sample {model_name} runs.csv -n 3 --seed {seed}").rows == sampled.rows
    assert float(run_cli(f"score {model_name} runs.csv").rows[0]["r2"]) > 0.999
    assert len(run_cli(f"residuals {model_name} --limit 5").rows) == 5
    assert list(run_cli(f"data {model_name}").rows[0]) == ["a", "b", "y"]
    incomplete = b"a,b\n1,2\n2,4\n3,\n4,8\n5,10\n6,12\n"
    assert float(run_cli("impute", stdin=incomplete).rows[2]["b"]) == pytest.approx(6, abs=0.3)
    assert (
        float(run_cli(f"impute --model {model_name}", stdin=b"a,b\n.5,\n").rows[0]["b_variance"])
        > 0
    )
    assert [row["missing"] for row in run_cli("columns", stdin=incomplete).rows] == ["0", "1"]


def test_simulator_commands_match_linear_function(run_cli, model_name):
    design = run_cli("design --bounds a=0,1 --bounds fuel=gas,oil -n 4").rows
    assert sorted(row["fuel"] for row in design) == ["gas", "gas", "oil", "oil"]
    (best,) = run_cli(f"suggest {model_name} --goal maximize --bounds a=0,2 --bounds b=0,1").rows
    assert float(best["a"]) > 1.9
    indices = run_cli(f"sensitivity {model_name} --set n_samples=512").rows
    assert float(indices[0]["total"]) > float(indices[1]["total"])
    command_line = f"calibrate {model_name} --parameters b --noise 1e-4 --format csv"
    (interval,) = run_cli(command_line, stdin=b"a,y\n0.2,0.7\n0.6,1.5\n").rows
    assert float(interval["mean"]) == pytest.approx(0.3, abs=0.02)


def test_commands_manage_model_in_local_store(run_cli, model_name, tmp_path):
    assert run_cli("show m --store here").exit_code == 3 and not (tmp_path / "here").exists()
    assert (
        run_cli(
            "import --name m --store here", stdin=run_cli(f"export {model_name}").stdout_bytes
        ).exit_code
        == 0
    )
    assert run_cli("--store here observe m", stdin=b"a,b,y\n0,0,0\n").exit_code == 0
    assert [row["rows"] for row in run_cli("versions m --store here").rows] == ["20", "21"]
    assert run_cli("delete m@2 --store here") == (0, b"", "")
    (entry,) = run_cli("models --store here").rows
    assert (entry["name"], entry["version"], entry["features"]) == ("m", "1", "a, b")
    run_cli("delete m --store here")
    assert run_cli("models --store here").rows == []


def test_user_text_is_escaped(run_cli):
    file = f"{ESCAPE_SEQUENCES},=1+1,y\n1,@a,1\n2,@b,3\n3,@a,2\n4,@b,\n".encode()
    trained = run_cli("train --target y --name cli-text", stdin=file, terminal=True)
    assert "100%" in trained.stderr
    for result in (
        trained,
        run_cli("data cli-text", terminal=True),
        run_cli("data cli-text --format csv", terminal=True),
        run_cli("train --target nothing", stdin=file, terminal=True),
    ):
        output = result.stdout + result.stderr
        assert "[red]x[/]" in output and "\x1b]" not in output and "\x07" not in output
    assert run_cli("data cli-text").rows[0]["'=1+1"] == "'@a"
    assert run_cli("columns", stdin=file).rows[1]["name"] == "'=1+1"


def test_table_keeps_significant_digits_and_counts_omitted_rows(run_cli, model_name):
    output = run_cli("design --bounds t=1800000000,1800000001 -n 2", terminal=True).stdout
    assert "1800000000.25" in output and "1800000000.75" in output
    output = run_cli(
        f"sample {model_name} -n 50", stdin=b"a,b\n" + b"0,1\n" * 205, terminal=True
    ).stdout
    assert "5 more rows and" in output and output.count("…") == 1


@pytest.mark.parametrize(
    ("command_line", "exit_code", "message"),
    [
        ("train runs.csv", 2, "--target"),
        ("trian", 2, "maybe you meant 'train'"),
        ("predict runs.csv", 2, "name a FILE after MODEL"),
        ("train --target y", 2, "name a FILE"),
        ("models --url localhost --store here", 2, "--url"),
        ("design --bounds a", 2, "FEATURE=LOW,HIGH"),
        ("train absent.csv --target y", 1, "absent.csv: No such file"),
        ("train - --target y", 1, "Standard input is empty"),
        ("train runs.csv --target Y2 -o kept.csv", 1, '"Y2"'),
        ("train runs.csv --target y -o absent/out.json", 1, "cannot be written"),
        ("train runs.csv --target y -o .", 1, "cannot be written"),
        ("predict any runs.csv -o out.xlsx", 1, "not an output format"),
        ("delete any --url=", 2, "empty"),
        ("delete any --store=", 2, "empty"),
        ("impute runs.csv --model=", 1, "not a valid name"),
        ("export any", 1, "--output"),
        ("predict cli-absent runs.csv", 3, "no model"),
        ("serve --port many", 1, "--port"),
    ],
)
def test_failure_prints_error_and_writes_no_output(
    run_cli, tmp_path, command_line, exit_code, message
):
    (tmp_path / "kept.csv").write_text("kept")
    result = run_cli(command_line, terminal=True)
    assert (result.exit_code, result.stdout) == (exit_code, "") and message in result.stderr
    assert (tmp_path / "kept.csv").read_text() == "kept"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(run_cli, command):
    assert run_cli(f"{command} --help").stdout.startswith(f"usage: gpserve {command}")


def test_help_imports_no_slow_modules():
    command = [sys.executable, "-X", "importtime", "-m", "gpserve", "train", "--help"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "argparse" in loaded and not {"numpy", "httpx", "pydantic", "rich"} & set(loaded)


def test_broken_pipe_exits_silently(server):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "gpserve", "models", "--url", server.url, "--format", "json"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_prior_command_prints_covariance(run_cli):
    result = run_cli("prior --set kernel.type=se --set kernel.lengthscale=2", stdin=b"x\n0\n2\n")
    assert float(result.rows[0]["covariance_2"]) == pytest.approx(np.exp(-0.5))


def test_response_without_custom_view_is_listed_by_field(run_cli, http):
    request = {"X": [0.0], "seed": 1}
    job = http.post("/v1/prior", json=request, headers={"prefer": "respond-async"}).json()
    assert json.loads(run_cli(f"job {job['id']}").stdout)["id"] == job["id"]
    rows = run_cli(f"job {job['id']} --format csv").rows
    assert {"field": "operation", "value": "prior"} in rows


def test_workbook_sheet_is_selected(run_cli):
    with pd.ExcelWriter("book.xlsx") as writer:
        for sheet in ("first", "second"):
            pd.DataFrame({sheet: [1.0, 2.5, 4.0]}).to_excel(writer, sheet_name=sheet, index=False)
    assert run_cli("columns book.xlsx").rows[0]["name"] == "first"
    piped = run_cli("columns --sheet second", stdin=Path("book.xlsx").read_bytes())
    assert piped.rows[0]["name"] == "second"
