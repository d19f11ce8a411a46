"""Every operation through each interface that offers it, at three sizes."""

import io
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlencode

import numpy as np
import openpyxl
import polars as pl

from benchmarks.data import simulate_split
from benchmarks.harness import Context
from benchmarks.http_requests import (
    CSV,
    Columns,
    Request,
    build_file_request,
    build_json_request,
    build_tensor_request,
)
from benchmarks.load import start_baseline
from benchmarks.measuring import time_call, time_median, time_triangular_solve
from benchmarks.results import LONGER, Result, format_duration
from benchmarks.simulators import simulate_robot_arm
from benchmarks.suites.survey_cases import (
    ALIAS,
    FEATURE_COUNT,
    IMPORTED_MODEL,
    MODEL,
    TIMING_BUDGET_SECONDS,
    Case,
    Reference,
    generate_cases,
)
from benchmarks.suites.survey_models import generate_model_cases
from gpserve import Client

_MODEL_PATH = "/v1/models/{model}"
_ROUTES = {
    "train": "POST /v1/models",
    "models": "GET /v1/models",
    "import": "POST /v1/models/import",
    "show": f"GET {_MODEL_PATH}",
    "delete": f"DELETE {_MODEL_PATH}",
    "observe": f"POST {_MODEL_PATH}/observations",
    "set-alias": f"PUT {_MODEL_PATH}/aliases/{ALIAS}",
    **{
        name: f"GET {_MODEL_PATH}/{name}"
        for name in ("residuals", "data", "export", "versions", "aliases")
    },
}
"""Operation → route. Any other operation is a POST to its name, under its model's path if any."""
_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
# A call under the first limit is repeated, since imports may dominate it; under the second, thrice.
_MAX_REPEATED_SECONDS, _MAX_MEDIAN_SECONDS = 0.2, 0.03
# A first call that takes this much longer than the later ones gets a result of its own.
_MIN_WARM_UP_SECONDS = 0.1
_REQUIRED_FLAGS = ("target", "bounds", "parameters", "version")
_SIZES = {"small": (20, 10), "medium": (200, 1000), "large": (2000, 10_000)}
_COMMAND_LINE = "command line"
Calls = dict[str, Callable[[], Any]]
"""Interface name → a call of one operation through it."""


def measure_all_operations(context: Context) -> Iterator[Result]:
    """Every operation and interface

    Default settings on simulated data that nothing was tuned to, at the sizes `small`, `medium` and
    `large`. Each time is divided by the sum of a reference time and the interface's fixed overhead.
    The reference is a peer in process or, where there is none, the corresponding LAPACK call. The
    overhead is an empty FastAPI route and, for the command line, a Python process that imports
    httpx. Each result is the ratio of the worst interface, which is shown in bold. A peer's queries
    use fixed hyperparameters, and the peer wins if it beats our fastest interface. A first call
    that takes 0.1 s longer than the later ones, to fit, import or fill a cache, has its own result.
    The curve has noise: without it, [one GP is fitted to each target](multi-output.md), which is
    over ten times slower at the medium size and is not measured here.
    """
    with start_baseline() as http:
        Request("/empty").send(http)
        route_seconds = time_median(lambda: Request("/empty").send(http))
    python_seconds = time_median(partial(_run_python, "-c", "import httpx"))

    def build_result(label: str, reference: Reference, times: dict[str, float]) -> Result:
        base_seconds = reference.seconds + route_seconds
        ratios = {
            interface: seconds / (base_seconds + python_seconds * (interface == _COMMAND_LINE))
            for interface, seconds in times.items()
        }
        worst = max(ratios, key=ratios.__getitem__)
        entries = {name: f"{name} {format_duration(seconds)}" for name, seconds in times.items()}
        detail = ", ".join((entries | {worst: f"**{entries[worst]}**"}).values())
        if reference.name:
            detail += f"; {reference.name} {format_duration(reference.seconds)}"
        peer_wins = reference.is_peer and min(ratios.values()) > 1
        return Result(label, ratios[worst], LONGER, detail, peer_wins=peer_wins, digits=2)

    def measure_size(client: Client, row_count: int, point_count: int) -> Iterator[Result]:
        generators = generate_cases, generate_model_cases
        for case in chain(*(generate(row_count, point_count) for generate in generators)):
            first_seconds, times = _time_interfaces(context, client, case)
            label, (interface, seconds) = (
                f"`{case.operation}`: {case.size}",
                next(iter(times.items())),
            )
            yield build_result(label, case.reference, times)
            if first_seconds > seconds + _MIN_WARM_UP_SECONDS:
                reference = case.reference._replace(is_peer=False)
                yield build_result(f"{label}, first call", reference, {interface: first_seconds})
        reference = Reference("LAPACK", time_triangular_solve(row_count, 1))
        times = _time_umbridge(context, row_count)
        yield build_result(f"UM-Bridge: {row_count:,} rows", reference, times)

    results: list[Result] = []
    try:
        with Client(context.server.url, "") as client:
            for size in context.select_cases(_SIZES):
                results.extend(measure_size(client, *_SIZES[size]))
    finally:
        # The ranking needs every result, and those before an error are still worth storing.
        yield from sorted(results, key=lambda result: -result.value)
    yield Result("An empty route", 1000 * route_seconds, "ms", "through httpx")
    yield Result("Python with httpx", python_seconds, "s")
    help_seconds = time_median(partial(_run_python, "-m", "gpserve", "--help"))
    yield Result("`gpserve --help`", help_seconds, "s", at_most=0.3)


def _time_interfaces(
    context: Context, client: Client, case: Case
) -> tuple[float, dict[str, float]]:
    """The seconds of the very first call, and then those of each interface."""
    uses_copy = case.model == IMPORTED_MODEL
    export = client.model(MODEL).export() if uses_copy or case.operation == "import" else b""
    requests = _build_requests(case, export)
    calls: Calls = {name: partial(context.send_request, each) for name, each in requests.items()}
    calls["client"] = _build_client_call(client, case, export)
    input_file = Path(context.server.store).with_name("survey-input")
    input_file.write_bytes(requests["CSV"].body if case.table else export)
    arguments = _build_arguments(case, input_file, context.server.url)
    calls[_COMMAND_LINE] = partial(_run_python, "-m", "gpserve", *arguments)

    def time_once(call: Callable[[], Any]) -> float:
        if uses_copy:
            client.import_model(export, IMPORTED_MODEL)
        return time_call(call)

    def time_repeatedly(call: Callable[[], Any]) -> float:
        if (seconds := time_once(call)) > _MAX_REPEATED_SECONDS:
            return seconds
        return median(time_once(call) for _ in range(3 if seconds < _MAX_MEDIAN_SECONDS else 1))

    first_interface = next(iter(calls))
    first_seconds, times = time_once(calls[first_interface]), {}
    # Training fills no cache, so a slow one needs no warm-up.
    if case.operation == "train" and first_seconds > _MAX_REPEATED_SECONDS:
        times[first_interface] = first_seconds
    times |= {name: time_repeatedly(call) for name, call in calls.items() if name not in times}
    return first_seconds, times


def _build_requests(case: Case, export: bytes) -> dict[str, Request]:
    default_route = f"POST {_MODEL_PATH if case.model else '/v1'}/{case.operation}"
    method, path = _ROUTES.get(case.operation, default_route).format(model=case.model).split()
    if case.operation == "import":
        return {"file": Request(f"{path}?name={IMPORTED_MODEL}", export)}
    if method in ("GET", "DELETE"):
        return {"JSON": Request(f"{path}?{urlencode(case.options)}", method=method)}
    if not case.table:
        return {"JSON": build_json_request(path, **case.options)._replace(method=method)}
    requests = {
        "JSON": build_json_request(path, X=case.table, **case.options),
        "CSV": build_file_request(path, case.table, CSV, **case.options),
        "Parquet": build_file_request(path, case.table, **case.options),
    }
    if case.includes_workbook:
        headers = {"Content-Type": _XLSX, "Accept": CSV}
        requests["xlsx"] = Request(requests["CSV"].path, _write_workbook(case.table), headers)
    if case.operation == "predict" and case.model == MODEL:
        X = np.column_stack(list(case.table.values()))
        requests["V2 binary"] = build_tensor_request(MODEL, X, case.options.get("outputs", ()))
    return requests


def _write_workbook(table: Columns) -> bytes:
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for row in (list(table), *pl.DataFrame(table).iter_rows()):
        workbook.active.append(row)
    workbook.save(file)
    return file.getvalue()


def _build_client_call(client: Client, case: Case, export: bytes) -> Callable[[], Any]:
    match case.operation:
        case "import":
            return partial(client.import_model, export, IMPORTED_MODEL)
        case "show":
            return partial(client.model, MODEL)
        case "set-alias":
            return partial(client.model(MODEL).set_alias, ALIAS, **case.options)
    resource = client.model(case.model) if case.model else client
    method = getattr(resource, case.operation)
    return partial(method, *([case.table] if case.table else []), **case.options)


def _build_arguments(case: Case, input_file: Path, url: str) -> list[str]:
    arguments = [case.operation]
    if case.model:
        arguments += ["--model", case.model] if case.operation == "impute" else [case.model]
    if case.operation == "set-alias":
        arguments.append(ALIAS)
    if case.table or case.operation == "import":
        arguments.append(str(input_file))
    for name, value in case.options.items():
        text = value if isinstance(value, str) else json.dumps(value)
        arguments += [f"--{name}", text] if name in _REQUIRED_FLAGS else ["--set", f"{name}={text}"]
    return [*arguments, "--url", url]


def _time_umbridge(context: Context, row_count: int) -> dict[str, float]:
    # The default model may choose a kernel that has no second derivative.
    split = simulate_split(simulate_robot_arm, row_count, FEATURE_COUNT, noise=0.05)
    context.train_model(MODEL, split, kernel="se")
    vector = [0.5] * FEATURE_COUNT
    bodies = {
        "Evaluate": {},
        "Gradient": {"outWrt": 0, "inWrt": 0, "sens": [1.0]},
        "ApplyJacobian": {"outWrt": 0, "inWrt": 0, "vec": vector},
        "ApplyHessian": {"outWrt": 0, "inWrt1": 0, "inWrt2": 0, "sens": [1.0], "vec": vector},
    }
    return {
        route: context.time_request(
            build_json_request(f"/{route}", name=MODEL, input=[vector], **body),
            TIMING_BUDGET_SECONDS,
        )
        for route, body in bodies.items()
    }


def _run_python(*arguments: str) -> None:
    process = subprocess.run([sys.executable, *arguments], capture_output=True)
    if process.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} failed: {process.stderr.decode()}")
