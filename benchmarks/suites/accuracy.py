"""Accuracy on small numeric tables, against other GP libraries and published results."""

import math
from collections.abc import Callable, Iterator
from dataclasses import astuple, fields
from functools import partial
from itertools import product
from operator import itemgetter
from statistics import fmean, geometric_mean
from typing import Any

from scipy import stats

from benchmarks import simulators
from benchmarks.data import Split, load_published_split, load_split, read_matrix, simulate_split
from benchmarks.harness import Context
from benchmarks.http_requests import build_training_request
from benchmarks.peers.cache import load_or_compute
from benchmarks.peers.fitting import fit_peer
from benchmarks.peers.gaussian_processes import CONSTANT_NOISE_PEERS, HETGPY, Peer
from benchmarks.results import Result, compare_error, compare_nll, format_number
from benchmarks.scoring import Scores

DATA_SETS = ("mcycle", "lidar", "yacht", "energy", "concrete", "airfoil")
_PEERS = (*CONSTANT_NOISE_PEERS, HETGPY)
_MODEL = "default"
_SPLIT_COUNT = 5


def _average_scores(scores: list[Scores]) -> Scores:
    return Scores(*map(fmean, zip(*map(astuple, scores), strict=True)))


def _score_peer(peer: Peer, splits: list[Split]) -> Scores | None:
    """Return the peer's mean scores, or None as soon as one fit times out."""
    scores = []
    for split in splits:
        if (fit := fit_peer(peer, split, single_threaded=True)).timed_out:
            return None
        scores.append(fit.compute_scores(split))
    return _average_scores(scores)


def _find_lowest_score(values: dict[str, float]) -> tuple[str, float]:
    return min((item for item in values.items() if not math.isnan(item[1])), key=itemgetter(1))


def _find_best_peers(splits: dict[str, list[Split]]) -> dict[str, Any]:
    """Return (peer, score) for each set's `nll` and `rmse`, and for the `geometric_mean` RMSE."""
    best, errors = {}, {peer.name: [] for peer in CONSTANT_NOISE_PEERS}
    for name in splits:
        scores = {peer.name: mean for peer in _PEERS if (mean := _score_peer(peer, splits[name]))}
        for peer_name, values in errors.items():
            values.append(scores[peer_name].rmse if peer_name in scores else math.nan)
        best[name] = {
            "nll": _find_lowest_score({peer_name: mean.nll for peer_name, mean in scores.items()}),
            "rmse": _find_lowest_score(
                {peer_name: values[-1] for peer_name, values in errors.items()}
            ),
        }
    means = {peer_name: float(stats.gmean(values)) for peer_name, values in errors.items()}
    return best | {"geometric_mean": _find_lowest_score(means)}


def _score_defaults(context: Context, splits: list[Split]) -> Scores:
    scores = []
    for split in splits:
        context.train_model(_MODEL, split)
        summary = context.post_json(f"/v1/models/{_MODEL}/score", X=split.X_test, y=split.y_test)
        scores.append(Scores(*(summary["targets"][0][field.name] for field in fields(Scores))))
    return _average_scores(scores)


def measure_default_accuracy(context: Context) -> Iterator[Result]:
    """Accuracy against GP libraries

    Default settings, averaged over five splits and scored by the `score` route. NLL is compared
    with the previous release and with the best of all five GP peers on that set. RMSE is compared
    with the best of the four peers that have constant noise, and its geometric mean with that of
    the single best peer over all six sets. A peer is excluded from a set if a fit takes over 150
    seconds on one thread, and from the NLL if a variance is not positive. The case `constant-noise`
    has three simulators, at five sizes from 30 to 1,000 rows and two noise levels.
    """
    splits = {
        name: [load_split(context.data_directory, name, seed) for seed in range(_SPLIT_COUNT)]
        for name in DATA_SETS
    }
    targets = [split.y for name in splits for split in splits[name]]
    packages = [peer.package for peer in _PEERS]
    best = load_or_compute("defaults", packages, targets, partial(_find_best_peers, splits))
    errors = []
    with context.start_release() as release:
        for name in context.select_cases(DATA_SETS):
            scores = _score_defaults(context, splits[name])
            errors.append(scores.rmse)
            for reference, (peer_name, nll) in (
                ("the best peer's", best[name]["nll"]),
                ("the previous release's", ("release", _score_defaults(release, splits[name]).nll)),
            ):
                yield compare_nll(
                    f"{name}: NLL above {reference}", scores.nll, peer_name, nll, 0.02
                )
            label = f"{name}: RMSE over the best peer's"
            yield compare_error(label, scores.rmse, *best[name]["rmse"])
            label = f"{name}: 95% coverage"
            yield Result(label, 100 * scores.coverage, "%", at_least=92, at_most=98)
    if len(errors) == len(DATA_SETS):
        label = "Geometric mean of RMSE over the best peer's"
        yield compare_error(label, geometric_mean(errors), *best["geometric_mean"], at_most=1)
    if context.includes_case("constant-noise"):
        yield _measure_noise_detection(context)


def _measure_noise_detection(context: Context) -> Result:
    functions = (
        (simulators.simulate_sinusoids, 1),
        (simulators.simulate_circuit, 6),
        (simulators.simulate_piston, 7),
    )
    cases, noise_types = product(functions, (30, 100, 200, 400, 1000), (0.1, 0.5)), []
    for seed, ((simulator, feature_count), row_count, noise) in enumerate(cases):
        split = simulate_split(simulator, row_count, feature_count, noise, seed)
        noise_types.append(context.train_model(_MODEL, split)["noise"]["type"])
    correct_count, label = noise_types.count("constant"), "Constant noise reported as constant"
    detail = f"{correct_count} of {len(noise_types)}"
    return Result(label, 100 * correct_count / len(noise_types), "%", detail, at_least=90)


def reproduce_published_results(context: Context) -> Iterator[Result]:
    """Published results

    ato is trained on default settings, and scored by the mean of −(y − μ)²/σ² − log σ² on its test
    set. hetGP's vignette reports 3.393.

    Mauna Loa's CO₂ from 1959 to 1997 is centred, and modelled with a zero mean, noise 0.0336 and
    the kernel 34.4²·se(41.8) + 3.27²·se(180)·periodic(1.44, period 1) + 0.446²·rq(0.957, alpha
    17.7) + 0.197²·se(0.138). The published log marginal likelihood is −83.214. The hyperparameters
    are rounded, so the last decimal may differ by one.
    """
    ato = load_published_split(context.data_directory, "ato")
    seconds = context.time_request(build_training_request("ato", ato))
    score = math.log(2 * math.pi) - 2 * context.score_model("ato", ato).nll
    yield Result("ato: score", score, at_least=3.393, peer_wins=score < 3.393, digits=4)
    yield Result("ato: training", seconds, "s", "5,594 runs at 1,000 distinct inputs", at_most=10)

    years, co2 = read_matrix(context.data_directory, "co2_1959_1997").T.copy()
    for variant, specify, at_least, at_most in (
        ("fixed", float, -83.215, -83.213),
        ("learned from there", lambda value: {"start": value}, -83.214, None),
    ):
        options = {"kernel": _build_co2_kernel(specify), "noise": specify(0.0336), "mean": "zero"}
        summary = context.post_json("/v1/models", X=years, y=co2 - co2.mean(), **options)
        value = summary["targets"][0]["log_marginal_likelihood"]
        label, detail = f"Mauna Loa: likelihood, {variant}", format_number(value, 8)
        yield Result(label, round(value, 3), "", detail, at_least, at_most, digits=5)


def _build_co2_kernel(specify: Callable[[float], Any]) -> dict[str, Any]:
    """`specify` turns a published value into a fixed hyperparameter or a starting point."""

    def build_term(kind: str, std: float, lengthscale: float) -> dict[str, Any]:
        return {"type": kind, "variance": specify(std**2), "lengthscale": specify(lengthscale)}

    yearly = {"type": "periodic", "variance": 1.0, "lengthscale": specify(1.44), "period": 1.0}
    seasonal = {"type": "product", "of": [build_term("se", 3.27, 180), yearly]}
    irregular = build_term("rq", 0.446, 0.957) | {"alpha": specify(17.7)}
    terms = [build_term("se", 34.4, 41.8), seasonal, irregular, build_term("se", 0.197, 0.138)]
    return {"type": "sum", "of": terms}
