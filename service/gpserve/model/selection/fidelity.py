"""Fitting the autoregressive model of several fidelities.

Levels join from the lowest. Each starts from a regression on the levels below it, and then all
hyperparameters so far are optimised together, so the designs need not be nested.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.formatting import format_value
from gpserve.gp.arrays import Array
from gpserve.gp.kernels import Autoregressive
from gpserve.gp.likelihoods import Likelihood
from gpserve.gp.parameters import KernelCandidate, NormalPrior, ParameterSpec, start_from_values
from gpserve.gp.progress import Progress, scale_progress
from gpserve.gp.solvers import Posterior
from gpserve.gp.training.config import FitConfig
from gpserve.gp.training.fit import fit
from gpserve.gp.training.small_designs import compute_design_inflation
from gpserve.model.selection.target_scale import (
    allows_auto_transform,
    build_transformed_likelihood,
    describe_transform,
    get_transform_name,
)
from gpserve.model.target_fit import TargetData, TargetFit, fit_target
from gpserve.schemas.kernels import AutoregressiveKernel
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import build_fit_config, is_automatic, list_kernels
from gpserve.specification.kernels import KernelBuilder
from gpserve.specification.likelihoods import build_requested_likelihood

# A level has few rows, so its correction's log lengthscales are shrunk towards the lowest level's,
# up to a common factor.
_LENGTHSCALE_PRIOR = NormalPrior(1.0, 1.0, 2.0)
# Of log |ρ| about its regression estimate, and of a log variance about its start.
_RHO_PRIOR, _OFFSET_PRIOR, _VARIANCE_PRIOR = (NormalPrior(1.0, v) for v in (4.0, 4.0, 16.0))
# Both signs of ρ are tried if the regression on the level below has a smaller |t|.
_MIN_T_STATISTIC = 5.0
# Besides its kernel, each level fits an offset and either ρ or the choice of the kernel.
_EXTRA_PARAMETERS = 2
# In nats: a log transform must gain this on the lowest level before the others are fitted.
_TRANSFORM_PENALTY = 2.0
# A correction starts with at least this fraction of its level's variance.
_MIN_VARIANCE_FRACTION = 1e-8


def _restart_config(
    config: FitConfig, candidate: KernelCandidate, posterior: Posterior
) -> FitConfig:
    """For `candidate` alone, from the hyperparameters of its fit `posterior`."""
    prior = posterior.prior
    specs = start_from_values(candidate.parameters, prior.kernel.parameters)
    (noise,) = start_from_values([config.noise], np.array([prior.noise_variance]))
    restarted = KernelCandidate(candidate.name, prior.kernel, specs)
    return replace(config, candidates=(restarted,), noise=noise)


def _regress_level(below: Array, y: Array, min_variance: float) -> list[tuple[float, float, float]]:
    """Starts (ρ, offset, residual variance) for y = offset + ρ·below + δ."""
    covariance, variance = np.mean((below - below.mean()) * (y - y.mean())), below.var()
    if len(y) < 3 or not variance > 0 or not covariance:
        slopes = [1.0]
    else:
        slopes = [float(covariance / variance)]
        explained = slopes[0] * covariance
        if explained * (len(y) - 2) < _MIN_T_STATISTIC**2 * (y.var() - explained):
            magnitude = float(np.sqrt(y.var() / variance))
            slopes = [magnitude, -magnitude]
    residuals = [y - slope * below for slope in slopes]
    return [
        (slope, float(residual.mean()), max(float(residual.var()), min_variance))
        for slope, residual in zip(slopes, residuals, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class _Stage:
    """A fit to the lowest few levels."""

    config: FitConfig
    """Starts from the fitted hyperparameters."""
    posterior: Posterior
    log_likelihood: float
    """In the user's units, so that transforms compare."""
    dofs: tuple[float, ...]
    """The effective number of each level's kernel parameters."""

    @property
    def candidate(self) -> KernelCandidate:
        return self.config.candidates[0]


@dataclass(frozen=True, eq=False)
class _LevelFitter:
    data: TargetData
    likelihood: Likelihood
    column: int
    levels: Array

    @cached_property
    def y(self) -> Array:
        """On the latent scale."""
        return self.likelihood.to_latent(self.data.y)

    @cached_property
    def _min_variance(self) -> float:
        return _MIN_VARIANCE_FRACTION * (float(self.y.var()) or 1.0)

    def _fit_stage(self, config: FitConfig, dofs: tuple[float, ...], progress: Progress) -> _Stage:
        """To one more level than `dofs` has."""
        X, noise = self.data.X, self.data.known_noise
        rows = X[:, self.column] <= self.levels[len(dofs)]
        noise = None if noise is None else noise[rows]
        result = fit(X[rows], self.y[rows], replace(config, heteroskedastic=False), progress, noise)
        log_likelihood = result.log_likelihood
        if get_transform_name(self.likelihood) == "log":
            log_likelihood -= float(self.y[rows].sum())  # The Jacobian.
        chosen = next(
            candidate for candidate in config.candidates if candidate.name == result.kernel
        )
        dof = max(result.effective_dof - sum(dofs) - len(dofs), 0.0)  # Without any ρ.
        config = _restart_config(config, chosen, result.posterior)
        return _Stage(config, result.posterior, log_likelihood, (*dofs, dof))

    def fit_lowest_level(self, config: FitConfig, progress: Progress) -> _Stage:
        return self._fit_stage(config, (), progress)

    def add_levels(self, lowest: _Stage, progress: Progress) -> _Stage:
        stage, count = lowest, len(self.levels) - 1
        for i in range(count):
            step = scale_progress(progress, i / count, (i + 1) / count)
            starts = self._iterate_extensions(
                i + 1, lowest.candidate, stage.candidate, stage.posterior
            )
            trials = [
                self._fit_stage(replace(stage.config, candidates=(start,)), stage.dofs, step)
                for start in starts
            ]
            stage = max(trials, key=lambda trial: trial.log_likelihood)
        return stage

    def _build_correction(self, lowest: KernelCandidate, variance: float) -> list[ParameterSpec]:
        """The parameters of δ, which has the form of the lowest level's fitted kernel."""
        ratio, specs = variance / lowest.kernel.amplitude, []
        for spec in lowest.parameters:
            fitted = spec.initial
            assert fitted is not None
            if spec.role == "variance" and not spec.fixed:
                start = fitted * ratio
                spec = replace(spec, unit=spec.unit * ratio, initial=start, prior=_VARIANCE_PRIOR)
            elif spec.role == "lengthscale" and not spec.fixed:
                spec = replace(spec, unit=fitted, prior=_LENGTHSCALE_PRIOR)
            specs.append(spec)
        return specs

    def _iterate_extensions(
        self, count: int, lowest: KernelCandidate, below: KernelCandidate, posterior: Posterior
    ) -> Iterator[KernelCandidate]:
        """Starts that add one level to `below`, whose fit to `count` levels is `posterior`."""
        rows = self.data.X[:, self.column] == self.levels[count]
        X, mean = self.data.X[rows], posterior.prior.mean.value
        X[:, self.column] = self.levels[count - 1]
        predicted, y = posterior.predict_mean(X) - mean, self.y[rows] - mean
        kernel, specs = below.kernel, list(below.parameters)
        if not isinstance(kernel, Autoregressive):
            kernel = Autoregressive(
                (kernel,), self.column, self.levels[:1], np.empty(0), np.empty(0)
            )
        # The specifications are those of the parts, then one for each ρ, then one for each offset.
        first_rho, first_offset = len(specs) - 2 * (count - 1), len(specs) - (count - 1)
        for rho, offset, variance in _regress_level(predicted, y, self._min_variance):
            magnitude, offset_variance = np.array([abs(rho)]), np.array([offset**2 + variance])
            offset_unit = offset_variance / lowest.kernel.amplitude
            extended = Autoregressive(
                (*kernel.parts, lowest.kernel),
                self.column,
                self.levels[: count + 1],
                np.append(kernel.rho, rho),
                np.append(kernel.offset_variance, offset_variance),
            )
            parameters = (
                *specs[:first_rho],
                *self._build_correction(lowest, variance),
                *specs[first_rho:first_offset],
                ParameterSpec("factor", magnitude, magnitude, prior=_RHO_PRIOR),
                *specs[first_offset:],
                ParameterSpec("variance", offset_unit, offset_variance, prior=_OFFSET_PRIOR),
            )
            yield KernelCandidate(f"autoregressive {lowest.name}", extended, parameters)


def _inflate_corrections(
    candidate: KernelCandidate, inflations: list[float], specs_per_level: int
) -> KernelCandidate:
    """With each level's learned variances multiplied by its factor, and its GP then held fixed."""
    specs = list(candidate.parameters)
    for i, factor in enumerate(np.repeat(inflations, specs_per_level)):
        spec = specs[i]
        assert spec.initial is not None
        is_scaled = spec.role == "variance" and not spec.fixed
        values = np.minimum(spec.initial * factor, spec.upper) if is_scaled else spec.initial
        specs[i] = replace(spec, initial=values, fixed=True)
    return replace(candidate, parameters=tuple(specs))


def fit_fidelity_levels(
    data: TargetData, options: TrainOptions, progress: Progress
) -> TargetFit | None:
    """None if there are no levels to link, or if the request's kernel already links them."""
    fidelity = data.fidelity
    if (
        not fidelity
        or len(fidelity.levels) == 1
        or isinstance(options.kernel, AutoregressiveKernel)
    ):
        return None
    column = [feature.name for feature in data.features].index(fidelity.name)
    levels = np.unique(data.X[:, column])
    if levels[-1] < fidelity.levels[-1]:
        raise InvalidInput(
            f"A target has no value at the highest fidelity, {format_value(fidelity.name)} = "
            f"{fidelity.levels[-1]:g}. Send at least one run of the true simulator."
        )
    if len(levels) == 1:
        return None
    likelihood = build_requested_likelihood(options)
    fitter = _LevelFitter(data, likelihood, column, levels)
    builder = KernelBuilder(data.features, data.X, fitter.y, level_column=column)
    candidates = tuple(map(builder.build_candidate, list_kernels(options, len(data.features) - 1)))
    config = replace(build_fit_config(options, data.features, data.X), candidates=candidates)
    first = fitter.fit_lowest_level(config, scale_progress(progress, 0.0, 0.3))
    stages = [fitter.add_levels(first, scale_progress(progress, 0.3, 0.6))]
    if is_automatic(options) and allows_auto_transform(options) and data.y.min() > 0:
        log_fitter = replace(fitter, likelihood=build_transformed_likelihood("log", data.y))
        log_first = log_fitter.fit_lowest_level(first.config, scale_progress(progress, 0.6, 0.7))
        if log_first.log_likelihood > first.log_likelihood + _TRANSFORM_PENALTY:
            stages.append(log_fitter.add_levels(log_first, scale_progress(progress, 0.7, 0.9)))
    best = max(stages, key=lambda stage: stage.log_likelihood)
    if best is not stages[0]:
        likelihood = log_fitter.likelihood
    input_counts = np.unique(data.X[data.unique_rows[1], column], return_counts=True)[1]
    inflations = [
        compute_design_inflation(dof + _EXTRA_PARAMETERS, input_count, first.candidate.kernel)
        for dof, input_count in zip(best.dofs, input_counts.tolist(), strict=True)
    ]
    final = _inflate_corrections(best.candidate, inflations, len(first.candidate.parameters))
    config = replace(best.config, candidates=(final,))
    fitted = fit_target(data, likelihood, config, scale_progress(progress, 0.9, 1.0))
    return replace(fitted, notes=tuple(describe_transform(options, likelihood)))
