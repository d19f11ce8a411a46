"""The benchmarks' scoring rules, harness and pages. No test asserts a time or needs a data set."""

import math
import shutil
from contextlib import nullcontext
from functools import partial, update_wrapper

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from benchmarks import REPOSITORY, data, report, results, scoring, tables
from benchmarks import __main__ as command
from benchmarks.harness import MATERN52, Context, Options
from benchmarks.http_requests import build_tensor_request
from benchmarks.load import run_wrk
from benchmarks.peers import cache
from benchmarks.results import Result, Run, compare_speed
from benchmarks.simulators import simulate_piston
from benchmarks.suites import SUITES, likelihoods, resources


def test_gaussian_scores_equal_their_definitions():
    y, normal = 1.3, stats.norm(0.2, 0.5)
    scores = scoring.score_gaussian(np.array([y]), np.array([0.2]), np.array([0.25]))
    below = integrate.quad(lambda t: normal.cdf(t) ** 2, -np.inf, y)[0]
    above = integrate.quad(lambda t: normal.sf(t) ** 2, y, np.inf)[0]
    expected = 1.1, -normal.logpdf(y), below + above, 0
    assert (scores.rmse, scores.nll, scores.crps, scores.coverage) == pytest.approx(expected)


def test_quantile_crps_approximates_the_closed_form():
    y = np.random.default_rng(0).standard_normal(500)
    crps = scoring.compute_quantile_crps(y, stats.norm.ppf(scoring.CRPS_LEVELS)[:, None])
    assert crps == pytest.approx(scoring.score_gaussian(y, 0.0, 1.0).crps, rel=0.01)


@pytest.mark.parametrize(("rate", "is_uniform"), [(2.0, True), (2.5, False)])
def test_randomised_pit_is_uniform_only_under_the_true_distribution(rate, is_uniform):
    rng = np.random.default_rng(0)
    quantiles = stats.poisson.ppf(np.arange(0.005, 1, 0.01), rate)[:, None]
    pit = scoring.compute_randomised_pit(rng.poisson(2.0, 2000), quantiles, rng)
    assert (stats.kstest(pit, "uniform").pvalue > 0.01) == is_uniform


def test_poisson_laplace_reference_matches_the_scalar_solution():
    mode = optimize.brentq(lambda f: 7 - np.exp(f) - f / 2, 0, 5)
    variance = 1 / (1 / 2 + np.exp(mode))
    log_joint = stats.poisson.logpmf(7, np.exp(mode)) + stats.norm.logpdf(mode, 0, 2**0.5)
    expected = mode, variance, log_joint + np.log(2 * np.pi * variance) / 2
    actual = likelihoods.compute_poisson_laplace(np.array([[2.0]]), np.array([7.0]))
    assert np.hstack(actual) == pytest.approx(expected)


def test_load_split_drops_duplicates_and_holds_out_a_fifth(tmp_path):
    (tmp_path / "twice.csv").write_text("x,y\n" + "".join(f"{i},{-i}\n" for i in [*range(20)] * 2))
    split = data.load_split(tmp_path, "twice", seed=3)
    order = np.random.default_rng(3).permutation(20)
    assert split.X_test.ravel().tolist() == order[:4].tolist()
    assert split.y.tolist() == (-order[4:]).tolist()


@pytest.mark.parametrize(("row_count", "test_row_count"), [(699, 699), (700, 280)])
def test_folds_partition_the_rows_and_test_each_at_most_once(row_count, test_row_count):
    folds = list(tables.iterate_folds(row_count))
    assert all(sorted([*train, *test]) == list(range(row_count)) for train, test in folds)
    assert len({index for _, test in folds for index in test}) == test_row_count


def test_peer_scores_are_recomputed_only_for_a_new_version_or_new_data(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_FILE", tmp_path / "scores.json")
    counter, values = iter(range(9)), []
    for version, cell in (("1", 0.0), ("1", 0.0), ("1", 1.0), ("2", 1.0)):
        monkeypatch.setattr(cache, "get_version", lambda _, version=version: version)
        values.append(cache.load_or_compute("key", ["peer"], [np.array([cell])], counter.__next__))
    assert values == [0, 0, 1, 2]


@pytest.mark.skipif(not shutil.which("wrk"), reason="wrk is not installed")
def test_wrk_sends_a_complete_binary_body(server, tmp_path):
    context = Context(server, Options(tmp_path))
    split = data.simulate_split(simulate_piston, 60, 7, noise=0.05)
    context.train_model("benchmarked", split, **MATERN52)
    assert context.score_model("benchmarked", split).rmse < split.y.std() / 2
    load = run_wrk(server.http, build_tensor_request("benchmarked", np.zeros((1, 7))), 1)
    assert 0 < load.median_seconds <= load.p99_seconds


def test_failed_suites_and_unselected_cases_keep_their_results(server, tmp_path, monkeypatch):
    results_file = tmp_path / report.RESULTS_FILE
    earlier = Run([compare_speed("Old", 1, "a peer", 52, 50, timed_out=True)], "a laptop")
    for suite_name in ("hetgpy", "appending"):
        results.save_run(results_file, suite_name, earlier)
    small_suite = partial(resources.measure_appends, row_count=40)
    monkeypatch.setitem(SUITES, "appending", update_wrapper(small_suite, resources.measure_appends))
    monkeypatch.setattr(command, "start_context", lambda each: nullcontext(Context(server, each)))
    with pytest.raises(SystemExit, match=r"earlier results: hetgpy$"):
        command.main(["hetgpy", "appending:small", f"--output={tmp_path}", f"--data={tmp_path}"])
    runs = results.load_runs(results_file)
    assert runs["hetgpy"] == earlier
    assert [result.label for result in runs["appending"].results] == ["Old", "One row on 40"]
    page = (tmp_path / report.RESULTS_PAGE).read_text()
    assert "| Old | over 52× as fast | ≥ 50 | met | 1 s; a peer timed out after 52 s |" in page


def test_pages_show_each_result_once_and_explain_only_current_misses():
    measured = [
        Result("Near", 0.0201, at_most=0.02),
        Result("Undefined", math.nan, at_least=0),
        Result("Met", 97.5, "%", at_least=92, at_most=98),
    ]
    runs, headlines = {"defaults": Run(measured, "a laptop")}, {"defaults": {"Met": "Coverage"}}
    summary = report.render_summary_page(runs, headlines)
    reasons = {"defaults": {"Ne*": "A current reason.", "Met": "An obsolete reason."}}
    details = report.render_results_page(runs, headlines, reasons)
    assert "1 of the 3 results that have a target meet it." in summary
    assert ("97.5%" in summary, "97.5%" in details) == (True, False)
    assert ("0.0201" in summary, "0.0201" in details) == (False, True)
    assert ("A current reason." in details, "An obsolete reason." in details) == (True, False)


def test_committed_pages_match_the_committed_results():
    runs = results.load_runs(REPOSITORY / report.RESULTS_FILE)
    for path, expected in report.render_pages(runs).items():
        assert (REPOSITORY / path).read_text() == expected, "run `make bench ARGS=page`"
