"""Each acquisition function against an independent oracle, and its gradient."""

from functools import cache

import moocore
import numpy as np
import pytest
from scipy import integrate, special, stats

from gpserve.analysis.bayesopt.acquisition import ProductAcquisition
from gpserve.analysis.bayesopt.feasibility import LatentFeasibility
from gpserve.analysis.bayesopt.hypervolume import ExpectedHypervolumeImprovement
from gpserve.analysis.bayesopt.improvement import ExpectedImprovement, compute_log_improvement
from gpserve.analysis.bayesopt.outcomes import Constraint, Objective
from gpserve.analysis.quasi_random import sample_sobol
from tests.analysis.helpers import design_unit_cube, train

RUNS = design_unit_cube(12, 2)
QUERIES = design_unit_cube(5, 2, seed=3)
# A rough kernel keeps the variance far above the rounding error of a difference quotient.
KERNEL = {"type": "matern52", "lengthscale": 0.4, "variance": 1.0}
VALUES = np.exp([RUNS[:, 0], 1 - RUNS[:, 0] + RUNS[:, 1], np.sin(3 * RUNS[:, 1])])


@cache
def train_target(index, transform="none"):
    return train(RUNS, VALUES[index], kernel=KERNEL, noise=1e-8, transform=transform).targets[0]


def build_hypervolume_improvement(signs, transform, reference):
    objectives = [
        Objective(train_target(i, transform), VALUES[i], sign, sign * reference[i])
        for i, sign in enumerate(signs)
    ]
    means = np.column_stack([objective.predict_signed_mean(RUNS) for objective in objectives])
    front = means[moocore.is_nondominated(means, maximise=True)]
    return ExpectedHypervolumeImprovement.from_front(objectives, front)


def build_improvement(sign):
    runs, kernel = design_unit_cube(80, 2), {"type": "matern52", "lengthscale": 0.3}
    y = np.sin(4 * runs[:, 1]) + np.random.default_rng(0).normal(0, 0.01 + 0.3 * runs[:, 0])
    posterior = train(runs, y, kernel=kernel, noise="heteroskedastic").targets[0].posterior
    return ExpectedImprovement([posterior], sign, 0.5)


def build_count_constraint():
    counts = np.floor(VALUES[1])
    target = train(RUNS, counts, kernel=KERNEL, likelihood="poisson").targets[0]
    return Constraint(target, counts, 0.5, 3.0)


@pytest.mark.parametrize("z", [6.0, 0.5, 0.0, -3.0, -45.0, -999.0, -1001.0, -1e5])
def test_log_improvement_is_accurate_where_the_improvement_underflows(z):
    # h(z) = φ(z)·∫ s·exp(sz − s²/2) ds, over s > 0.
    end = 40 / max(1, -z)
    mass, excess = (
        integrate.quad(lambda s, p=p: s**p * np.exp(s * z - s * s / 2), 0, end, epsabs=0)[0]
        for p in (0, 1)
    )
    value, derivative = compute_log_improvement(np.array([z]))
    assert value[0] == pytest.approx(stats.norm.logpdf(z) + np.log(excess), rel=1e-9)
    assert derivative[0] == pytest.approx(mass / excess, rel=1e-7)


@pytest.mark.parametrize(
    ("signs", "transform", "reference"),
    [
        ((-1, -1), "none", (3.0, 6.0)),
        ((1, -1, 1), "none", (1.2, 4.0, 0.5)),
        ((-1, -1), "log", (3.0, 6.0)),
        ((1, 1), "log", (0.0, -1.0)),
        ((-1, 1), "sqrt", (2.5, 1.0)),
    ],
)
def test_hypervolume_improvement_equals_its_average_over_draws(signs, transform, reference):
    acquisition = build_hypervolume_improvement(signs, transform, reference)
    inverse = {"none": np.asarray, "log": np.exp, "sqrt": lambda f: np.maximum(f, 0) ** 2}
    scores = special.ndtri(sample_sobol(4096, len(signs), np.random.default_rng(0)))
    hypervolume = moocore.Hypervolume(np.multiply(signs, reference), maximise=True)
    runs, expected = signs * VALUES[: len(signs)].T, []
    for query in QUERIES:
        moments = [posterior.predict_moments(query[None]) for posterior in acquisition.posteriors]
        mean, variance = np.array(moments)[..., 0].T
        draws = signs * inverse[transform](mean + np.sqrt(variance) * scores)
        totals = [hypervolume(np.vstack([runs, draw])) for draw in draws]
        expected.append(np.mean(totals) - hypervolume(runs))
    assert np.exp(acquisition.evaluate_points(QUERIES)) == pytest.approx(
        expected, rel=0.02, abs=1e-3
    )


@pytest.mark.parametrize(("lower", "upper"), [(-np.inf, 1.5), (1.5, np.inf), (1.2, 2.0), (60, 61)])
def test_feasibility_equals_the_normal_probability(lower, upper):
    posterior = train_target(0).posterior
    mean, variance = posterior.predict_moments(QUERIES)
    normal = stats.Normal(mu=mean, sigma=np.sqrt(variance))
    actual = LatentFeasibility([posterior], lower, upper).evaluate_points(QUERIES)
    np.testing.assert_allclose(actual, normal.logcdf(lower, upper), rtol=1e-9, atol=1e-12)


def test_the_feasibility_of_a_count_is_the_probability_of_its_values():
    constraint = build_count_constraint()
    mean, variance = constraint.target.posterior.predict_moments(QUERIES)
    scores = special.ndtri((np.arange(4000) + 0.5) / 4000)[:, None]
    counts = stats.poisson(np.exp(mean + np.sqrt(variance) * scores))
    expected = np.mean(counts.cdf(3) - counts.cdf(0), axis=0)
    actual = np.exp(constraint.build_probability().evaluate_points(QUERIES))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


ACQUISITIONS = {
    "maximum": lambda: build_improvement(1),
    "minimum": lambda: build_improvement(-1),
    "count": lambda: build_count_constraint().build_probability(),
    "product": lambda: ProductAcquisition(
        [
            build_hypervolume_improvement((-1, 1), "log", (3.0, 0.5)),
            LatentFeasibility([train_target(2).posterior], 1.0, 2.0),
        ]
    ),
}


# A tiny hypervolume improvement is the difference of two volumes, and so has fewer exact digits.
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("maximum", 1e-6), ("minimum", 1e-6), ("count", 1e-5), ("product", 3e-4)],
)
def test_the_gradient_equals_finite_differences(name, tolerance):
    acquisition, steps = ACQUISITIONS[name](), 1e-5 * np.eye(2)
    differences = [
        (acquisition.evaluate_points(QUERIES + step) - acquisition.evaluate_points(QUERIES - step))
        / 2e-5
        for step in steps
    ]
    value, gradient = acquisition.evaluate_with_gradient(QUERIES)
    np.testing.assert_allclose(value, acquisition.evaluate_points(QUERIES), rtol=1e-8)
    np.testing.assert_allclose(gradient, np.transpose(differences), rtol=tolerance)
