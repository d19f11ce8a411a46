"""Binary and count targets, against scikit-learn, GPBoost and a dense Laplace approximation."""

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import numpy as np
import polars as pl
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from benchmarks import tables
from benchmarks.data import Array, Split, build_split, read_frame
from benchmarks.harness import Context
from benchmarks.http_requests import build_training_request
from benchmarks.peers.fitting import find_fastest_fit, fit_peer
from benchmarks.peers.gaussian_processes import CLASSIFIER_PEERS, build_vecchia_peer
from benchmarks.results import Result, compare_error, compare_speed
from benchmarks.scoring import (
    CRPS_LEVELS,
    compute_log_loss,
    compute_poisson_deviance,
    compute_quantile_crps,
    compute_randomised_pit,
)
from benchmarks.suites.real_tables import cross_validate, find_best_peer, read_reference_scores

_MODEL = "likelihood"
_PIT_LEVELS = np.round(np.arange(0.005, 1, 0.01), 3)
_FIXED_KERNEL = {"type": "matern52", "lengthscale": 0.4, "variance": 2.0}
_SKLEARN_KERNEL = ConstantKernel(2.0) * Matern(0.4, nu=2.5)
_NEWTON_STEPS = 50
_SPEED_TARGET = 10
# Two held-out scores within this ratio count as equal.
_MAX_SCORE_RATIO = 1.02


def _read_binary_table(context: Context, name: str) -> pl.DataFrame:
    """Read a table whose target is yes or no, and encode the target as 1 or 0."""
    frame = read_frame(context.data_directory, f"tables/{name}")
    return frame.with_columns((pl.last().str.to_lowercase() == "yes").cast(pl.Int64))


def compute_poisson_laplace(K: Array, y: Array) -> tuple[Array, Array, float]:
    """Return the mode f (n,), diag((K⁻¹ + W)⁻¹) and log q(y), with W = diag(exp f).

    Newton's step is f = K (I + W K)⁻¹ (W f + y − exp f), from f = log(y + 1).
    """
    mode, identity = np.log1p(y), np.eye(len(y))
    for _ in range(_NEWTON_STEPS):
        rate = np.exp(mode)
        alpha = np.linalg.solve(identity + rate[:, None] * K, rate * mode + y - rate)
        mode = K @ alpha
    B = identity + np.exp(mode)[:, None] * K
    log_likelihood = stats.poisson.logpmf(y, np.exp(mode)).sum()
    log_marginal = log_likelihood - alpha @ mode / 2 - np.linalg.slogdet(B)[1] / 2
    return mode, np.diag(K @ np.linalg.inv(B)), log_marginal


def _measure_laplace_errors(context: Context) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    X = rng.random((80, 2))
    latent = 2 * np.sin(4 * X[:, 0]) + X[:, 1]
    labels, counts = rng.binomial(1, special.expit(latent)), rng.poisson(np.exp(latent))
    classifier = GaussianProcessClassifier(_SKLEARN_KERNEL, optimizer=None).fit(X, labels)
    references = {
        "bernoulli": (
            *classifier.latent_mean_and_variance(X),
            classifier.log_marginal_likelihood(),
        ),
        "poisson": compute_poisson_laplace(_SKLEARN_KERNEL(X), counts),
    }
    for likelihood, y in (("bernoulli", labels), ("poisson", counts)):
        options = {"kernel": _FIXED_KERNEL, "mean": "zero", "likelihood": likelihood}
        summary = context.post_json("/v1/models", name=_MODEL, X=X, y=y, **options)["targets"][0]
        prediction = context.predict_matrix(_MODEL, X)
        # The latent mean is not an output, so it is recovered by inverting the link function.
        if likelihood == "bernoulli":
            lower, upper = special.logit(prediction["lower"]), special.logit(prediction["upper"])
            mode, variance = (lower + upper) / 2, ((upper - lower) / special.ndtri(0.975) / 2) ** 2
        else:
            variance = np.log1p(prediction["latent_variance"] / prediction["mean"] ** 2)
            mode = np.log(prediction["mean"]) - variance / 2
        actual = np.hstack([mode, variance, summary["log_marginal_likelihood"]])
        error = float(np.max(np.abs(actual - np.hstack(references[likelihood]))))
        label = f"`{likelihood}` at fixed hyperparameters: largest difference"
        yield Result(label, error, at_most=1e-6, digits=2)


def measure_accuracy(context: Context) -> Iterator[Result]:
    """Binary and count targets

    Default settings, with the folds of [Real tables](#real-tables) and the peers' scores in
    `tables/peer_scores.json`. Log loss is a ratio to the best of logistic regression,
    scikit-learn's `GaussianProcessClassifier` and CatBoost. The CRPS of counts is a ratio to the
    random forest's. Their randomised probability integral transform (PIT) passes if its
    Kolmogorov-Smirnov distance from the uniform distribution is below the 1% critical value.

    The case `laplace` compares the mode, the latent variances and the log marginal likelihood with
    those of scikit-learn's classifier and, for counts, of a dense implementation.
    """
    peer_scores, ratios = read_reference_scores(context.data_directory), []
    for name in context.select_cases(tables.BINARY_TABLES):
        pooled = cross_validate(context, _read_binary_table(context, name), outputs=["mean"])
        log_loss = compute_log_loss(pooled["y"], pooled["mean"])
        best_peer = find_best_peer(peer_scores[name], "log_loss")
        yield (result := compare_error(f"{name}: log loss", log_loss, *best_peer, at_most=1.02))
        ratios.append(result.value)
    if len(ratios) == len(tables.BINARY_TABLES):
        yield Result("Log loss, geometric mean", geometric_mean(ratios), "×", at_most=1, digits=4)
    for name in context.select_cases(tables.COUNT_TABLES):
        frame = read_frame(context.data_directory, f"tables/{name}")
        pooled = cross_validate(context, frame, quantiles=_PIT_LEVELS.tolist())
        y, quantiles = pooled["y"], pooled["quantiles"]
        crps = compute_quantile_crps(y, quantiles[np.isin(_PIT_LEVELS, CRPS_LEVELS)])
        yield compare_error(f"{name}: CRPS", crps, "forest", peer_scores[name]["forest"]["crps"], 1)
        pit = compute_randomised_pit(y, quantiles, np.random.default_rng(0))
        distance = float(stats.kstest(pit, "uniform").statistic)
        critical_value = round(float(stats.kstwo.isf(0.01, len(y))), 3)
        yield Result(
            f"{name}: PIT distance from uniform", distance, at_most=critical_value, digits=2
        )
    if context.includes_case("laplace"):
        yield from _measure_laplace_errors(context)


def _time_training(context: Context, split: Split, likelihood: str) -> tuple[float, Array]:
    """Return the time to train a Matérn 5/2 model, and its predicted means for the test rows."""
    request = build_training_request(_MODEL, split, kernel="matern52", likelihood=likelihood)
    seconds = context.time_request(request)
    return seconds, context.predict_matrix(_MODEL, split.X_test, outputs=["mean"])["mean"]


def _measure_classifier_speed(context: Context) -> Iterator[Result]:
    frame = _read_binary_table(context, "wells")
    frame = frame.with_columns(pl.selectors.string() == "yes").cast(pl.Float64)
    table = np.random.default_rng(0).permutation(frame.to_numpy())
    split = build_split("wells", table[:1000], table[1000:])
    seconds, probability = _time_training(context, split, "bernoulli")
    fit = find_fastest_fit(CLASSIFIER_PEERS, split)
    label, peer_name = f"`bernoulli`: {split.label}", fit.peer.name
    yield compare_speed(label, seconds, peer_name, fit.fit_seconds, _SPEED_TARGET, fit.timed_out)
    if not fit.timed_out:
        loss, peer_loss = (compute_log_loss(split.y_test, p) for p in (probability, fit.mean))
        yield compare_error("`bernoulli`: log loss", loss, peer_name, peer_loss, _MAX_SCORE_RATIO)


def _measure_count_field_speed(context: Context) -> Iterator[Result]:
    rng, test_count = np.random.default_rng(0), 2000
    X = rng.random((test_count + 100_000, 2))
    frequencies, phases = 10 * rng.standard_t(5, (2, 100)), rng.uniform(0, 2 * np.pi, 100)
    rate = np.exp(1 + np.cos(X @ frequencies + phases).sum(axis=1) / 10)
    table = np.column_stack([X, rng.poisson(rate)])
    split = build_split("count field", table[test_count:], table[:test_count])
    seconds, mean = _time_training(context, split, "poisson")
    peer = build_vecchia_peer(likelihood="poisson")
    fit = fit_peer(peer, split, timeout=1.1 * _SPEED_TARGET * seconds)
    label = f"`poisson`: {split.label}"
    yield compare_speed(label, seconds, peer.name, fit.fit_seconds, _SPEED_TARGET, fit.timed_out)
    name, reference = ("true rate", rate[:test_count]) if fit.timed_out else (peer.name, fit.mean)
    compute_deviance = partial(compute_poisson_deviance, split.y_test)
    deviance, reference_deviance = compute_deviance(mean), compute_deviance(reference)
    yield compare_error("`poisson`: deviance", deviance, name, reference_deviance, _MAX_SCORE_RATIO)


def measure_speed(context: Context) -> Iterator[Result]:
    """Training on binary and count targets

    Both sides fit a Matérn 5/2 kernel with one lengthscale per feature, and are scored on held-out
    rows. `bernoulli` is compared with the faster of scikit-learn and GPBoost. `poisson` is compared
    with GPBoost's Vecchia-Laplace approximation on a simulated field in two dimensions. GPBoost
    times out at 11 times our time, and the score is then compared with that of the true rate.
    """
    if context.includes_case("bernoulli"):
        yield from _measure_classifier_speed(context)
    if context.includes_case("poisson"):
        yield from _measure_count_field_speed(context)
