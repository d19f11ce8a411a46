"""Hyperparameter gradients against central differences, for every kernel and solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpserve.gp.arrays import to_points
from gpserve.gp.dataset import Dataset
from gpserve.gp.inference.conjugate import ConjugateObjective
from gpserve.gp.means import MeanFunction
from gpserve.gp.parameters import KernelCandidate, NormalPrior, ParameterSpace, ParameterSpec
from gpserve.gp.solvers import select_solver
from gpserve.preprocessing.features import Feature
from gpserve.schemas.training import FitOptions
from gpserve.specification.kernels import KernelBuilder
from tests.gp.finite_differences import differentiate_in_logs
from tests.gp.reference_gp import KERNELS
from tests.model.calls import make_sine_data

X, Y = make_sine_data(45)
# Five inputs have replicates, and every row has its own noise scale.
X[40:] = X[:5]
NOISE_SCALE = np.linspace(0.5, 2, 45)
FEATURES = [Feature("x1", "number"), Feature("x2", "number")]


def build_kernel(name):
    return KernelBuilder(FEATURES).build_kernel(FitOptions(kernel=KERNELS[name]).kernel)


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_gradients_match_finite_differences(name):
    kernel, A, B = build_kernel(name), to_points(X[:7]), to_points(X[3:12])
    gradients = np.empty((len(kernel.parameters), 1, 7, 9))
    value = kernel.compute_parameter_gradients(A, B, gradients).copy()
    expected = differentiate_in_logs(
        lambda values: kernel.with_parameters(values).evaluate_matrix(A, B), kernel.parameters
    )
    assert_allclose(value, kernel.evaluate_matrix(A, B), 1e-12)
    assert_allclose(gradients, expected, 1e-6, 1e-8)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(
    ("solver", "mean"),
    # Vecchia's least-squares mean is unweighted, so its gradient holds the mean fixed.
    [("exact", "zero"), ("exact", "constant"), ("exact", "linear"), ("vecchia", "zero")],
)
def test_marginal_likelihood_gradients_match_finite_differences(name, solver, mean):
    kernel, data = build_kernel(name), Dataset.from_rows(X, Y, NOISE_SCALE).aggregated
    specs = (
        ParameterSpec.from_value("variance", kernel.parameters[0]),
        ParameterSpec("lengthscale", kernel.parameters[1:]),
    )
    space = ParameterSpace(
        KernelCandidate(name, kernel, specs),
        {"noise": ParameterSpec("noise")},
        MeanFunction.from_data(mean, X, Y, np.zeros(2, np.int64)),
        target_variance=1.0,
    )
    marginal_likelihood = select_solver(solver, 40)(8).build_marginal_likelihood(data, kernel)
    objective, values = ConjugateObjective(marginal_likelihood), np.append(kernel.parameters, 0.03)
    gradient, curvature = objective(space, values).compute_derivatives()
    expected = differentiate_in_logs(lambda point: objective(space, point).log_likelihood, values)
    assert_allclose(gradient, expected, 1e-5, 1e-6)
    assert np.linalg.eigvalsh(curvature).min() > -1e-9


def test_a_common_variance_gives_the_precision_of_an_equicorrelated_normal():
    covariance = 0.7 * np.eye(4) + 2.0
    assert_allclose(NormalPrior(1.0, 0.7, 2.0).compute_precision(4), np.linalg.inv(covariance))
