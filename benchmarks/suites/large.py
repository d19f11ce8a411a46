"""Tables that are too large for exact training."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks import simulators
from benchmarks.data import Split, load_published_split, load_split, simulate_split
from benchmarks.harness import Context, start_context
from benchmarks.http_requests import build_json_request, build_training_request
from benchmarks.load import run_wrk
from benchmarks.measuring import measure_peak_memory, time_call
from benchmarks.results import Result, compare_cost, format_duration, format_number
from benchmarks.scoring import Scores

_MODEL = "large"
_TARGETS = {
    "satellite": {"rmse": 1.42, "crps": 0.83},
    "kin40k": {"rmse": 0.080},
    "kin40k-10000": {"rmse": 0.12},
    "protein": {"rmse": 3.2, "nll": 2.35},
    "pol": {"rmse": 0.075},
    "elevators": {"rmse": 0.365},
}
_INITIAL_SIZES = (3000, 3001, 16_000)
# Bisection ends when the sizes on both sides of a solver change are within this ratio.
_SIZE_TOLERANCE = 1.06


def measure_accuracy(context: Context) -> Iterator[Result]:
    """Accuracy on large tables

    Default settings. satellite has its competition's split, and the others have one split with
    duplicate rows kept. kin40k-10000 trains on 10,000 rows. For pol and elevators, RMSE is in
    standard deviations of the target.
    """
    for case in context.select_cases(_TARGETS):
        name, _, size = case.partition("-")
        if name == "satellite":
            split = load_published_split(context.data_directory, name)
        else:
            split = load_split(context.data_directory, name, keep_duplicates=True)
        split = split.limit_rows(int(size) if size else None)
        summary, scores = context.train_model(_MODEL, split), context.score_model(_MODEL, split)
        unit = split.y.std() if name in ("pol", "elevators") else 1.0
        detail = (
            f"{len(split.y):,} rows; `{summary['kernel']['type']}`, "
            f"{summary['noise']['type']} noise, solver `{summary['solver']}`"
        )
        for metric, at_most in _TARGETS[case].items():
            label, value = f"{case}: {metric.upper()}", float(getattr(scores, metric) / unit)
            yield Result(label, value, "", detail * (metric == "rmse"), at_most=at_most, digits=4)
        bounds = {"at_least": 93, "at_most": 97} if name == "satellite" else {}
        yield Result(f"{case}: 95% coverage", 100 * scores.coverage, "%", **bounds)


class _SizedFit(NamedTuple):
    row_count: int
    solver: str
    scores: Scores


def _fit_at_size(context: Context, split: Split, row_count: int) -> _SizedFit:
    subset = split.limit_rows(row_count, test_row_count=1500)
    solver = context.train_model(_MODEL, subset)["solver"]
    return _SizedFit(len(subset.y), solver, context.score_model(_MODEL, subset))


def _find_solver_changes(
    context: Context, split: Split, smaller: _SizedFit, larger: _SizedFit
) -> Iterator[tuple[_SizedFit, _SizedFit]]:
    """Bisect the row count, and yield the pair of fits around each change of solver."""
    if smaller.solver == larger.solver:
        return
    if larger.row_count <= _SIZE_TOLERANCE * smaller.row_count:
        yield smaller, larger
        return
    middle = _fit_at_size(context, split, round((smaller.row_count * larger.row_count) ** 0.5))
    yield from _find_solver_changes(context, split, smaller, middle)
    yield from _find_solver_changes(context, split, middle, larger)


def measure_solver_changes(context: Context) -> Iterator[Result]:
    """Where the solver changes

    Default settings on 3,000 rows, 3,001 rows and up to 16,000 rows, with the same test rows. Where
    the summary's `solver` differs between two sizes, the change is located by bisection to within
    6% of the rows. Across each change, and from 3,000 to 3,001 rows, RMSE should rise by under 2%
    and coverage should move by under 2 points. kin8nm, piston and kin40k are smooth functions;
    protein and argo2016 are rough.
    """
    for name in context.select_cases(("kin8nm", "piston", "kin40k", "protein", "argo2016")):
        if name == "piston":
            split = simulate_split(simulators.simulate_piston, _INITIAL_SIZES[-1], 7, noise=0.01)
        else:
            split = load_split(context.data_directory, name)
        first, second, last = (_fit_at_size(context, split, size) for size in _INITIAL_SIZES)
        for before, after in [(first, second), *_find_solver_changes(context, split, second, last)]:
            label = f"{name}, {before.row_count:,} to {after.row_count:,} rows"
            detail = " to ".join(
                f"`{fit.solver}` {format_number(fit.scores.rmse)}" for fit in (before, after)
            )
            ratio = after.scores.rmse / before.scores.rmse
            yield Result(f"{label}: RMSE", ratio, "×", detail, at_most=1.02)
            detail = f"{before.scores.coverage:.1%} to {after.scores.coverage:.1%}"
            change = 100 * abs(after.scores.coverage - before.scores.coverage)
            yield Result(f"{label}: coverage", change, "points", detail, at_most=2, digits=2)


def measure_million_rows(context: Context) -> Iterator[Result]:
    """A million rows

    1,000,000 × 8 simulated rows as Parquet, on default settings, from the first byte sent to the
    201. Memory is the peak resident size of a new server and all its workers, in a separate run.
    """
    split = simulate_split(simulators.simulate_sinusoids, 1_000_000, 8, noise=0.1)
    request = build_training_request("million", split)
    tenth_request = build_training_request("tenth", split.limit_rows(100_000))
    tenth_seconds = time_call(partial(context.send_request, tenth_request))
    seconds = time_call(partial(context.send_request, request))
    yield Result("Trained and stored", seconds, "s", at_most=10)
    yield compare_cost("Ten times the rows", seconds, "100,000 rows", tenth_seconds, at_most=12)
    query = build_json_request("/v1/models/million/predict", X=split.X_test[:1])
    seconds = time_call(partial(context.send_request, query))
    yield Result("The first point", seconds, "s", "includes building the neighbour index")
    load = run_wrk(context.server.http, query, connections=1, seconds=2)
    detail = f"median; p99 {format_duration(load.p99_seconds)}"
    yield Result("One point", 1000 * load.median_seconds, "ms", detail, at_most=2)
    with start_context(context.options) as fresh:
        train = partial(fresh.send_request, request)
        idle_bytes, peak_bytes = measure_peak_memory(fresh.server.process.pid, train)
    yield Result(
        "Peak memory", peak_bytes / 1e9, "GB", f"idle, {idle_bytes / 1e9:.2f} GB", at_most=1.5
    )
