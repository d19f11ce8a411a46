"""Fitting the principal components of the targets, and deciding whether to use them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.formatting import format_value, pluralise
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import find_unique_rows
from gpserve.gp.kernels.scaling import scale_kernel
from gpserve.gp.progress import Progress, scale_progress
from gpserve.gp.training.small_designs import compute_design_inflation
from gpserve.model.components.assembly import (
    assemble_model,
    build_score_encoding,
    build_score_options,
    score_view_loo,
)
from gpserve.model.components.basis import (
    MAX_COMPONENTS,
    Basis,
    compute_held_out_residuals,
    compute_noise_threshold,
    compute_target_scales,
    decompose_targets,
    impute_targets,
    select_basis,
)
from gpserve.model.components.components import PrincipalComponents
from gpserve.model.components.truncation import estimate_truncation
from gpserve.model.independent_targets import TrainingData, fit_targets, recondition_targets
from gpserve.model.model import Model, Target
from gpserve.model.rows import find_labelled_rows, sample_rows
from gpserve.model.selection.target_scale import allows_auto_transform
from gpserve.specification.fit_config import is_automatic
from gpserve.specification.likelihoods import build_requested_likelihood, resolve_likelihood

# Components are added until the omitted variance is this fraction of the leave-one-out error.
_TRUNCATION_FRACTION = 0.02
# A component is unpredictable if its leave-one-out error is this fraction of its variance.
_UNPREDICTABLE_FRACTION = 0.8
# `auto` considers components for at least this many targets and distinct inputs.
_MIN_TARGETS, _MIN_INPUTS = 8, 10
# It requires the largest eigenvalue of the targets' correlation, on at most this many rows, to be
# this multiple of that of independent targets.
_SCREENING_ROWS, _MIN_EIGENVALUE_RATIO = 500, 1.5
# It fits this many targets independently, and compares leave-one-out RMSEs on them. The components
# also predict the correlation of the errors, so they are chosen unless worse by this factor.
_COMPARED_TARGETS, _MAX_RMSE_RATIO = 3, 1.5
# Those targets are also fitted on a log scale if one spans more than this ratio.
_LOG_RANGE_RATIO = 10.0
# Besides its lengthscales, a component fits a mean, a noise and the choice of its kernel.
_EXTRA_PARAMETERS = 3
# A smaller inflation of the variances does not justify a second factorisation.
_MIN_INFLATION = 1.1


def _scale_hyperparameters(target: Target, factor: float) -> Target:
    """A source of hyperparameters with `factor` times the kernel. Its factor is not updated."""
    prior = target.posterior.prior
    noise_variance = prior.noise_variance + factor * prior.jitter
    prior = replace(prior, kernel=scale_kernel(prior.kernel, factor), noise_variance=noise_variance)
    return replace(target, posterior=replace(target.posterior, prior=prior))


@dataclass(frozen=True, eq=False)
class ComponentTrainer:
    data: TrainingData

    @cached_property
    def _latent_targets(self) -> Array:
        return build_requested_likelihood(self.data.options).to_latent(self.data.rows.y)

    @cached_property
    def _labelled_rows(self) -> Indices:
        return np.flatnonzero(find_labelled_rows(self.data.rows))

    @cached_property
    def _input_index(self) -> Indices:
        """Of the unique input of each of `_labelled_rows`."""
        return find_unique_rows(
            self.data.imputed_inputs[self._labelled_rows], self.data.options.seed
        )[0]

    @cached_property
    def _known_noise(self) -> Array | None:
        if self.data.rows.noise is not None:
            return self.data.rows.noise[self._labelled_rows]
        return (
            np.array([self.data.options.noise])
            if isinstance(self.data.options.noise, float)
            else None
        )

    def fit_requested_components(self, progress: Progress) -> Model:
        self._check_gaussian_targets()
        return self._assemble_model(self._fit_components(MAX_COMPONENTS, progress))

    def try_components(self, progress: Progress) -> Model | None:
        """None if independent GPs predict the targets clearly better."""
        components = self._fit_components(len(self.data.encoding.targets) // 2, progress)
        if not self._matches_independent_accuracy(components, scale_progress(progress, 1.0, 1.0)):
            return None
        return self._assemble_model(components)

    def _check_gaussian_targets(self) -> None:
        hint = 'Use target_model "independent", or likelihood "gaussian".'
        if (name := self.data.options.likelihood) not in ("auto", "gaussian"):
            raise InvalidInput(
                f'target_model "pca" needs Gaussian noise, but likelihood is "{name}". {hint}'
            )
        for target, classes in zip(
            self.data.encoding.targets, self.data.encoding.target_classes, strict=True
        ):
            if classes and name == "auto":
                raise InvalidInput(
                    f'target_model "pca" needs numeric targets, but {format_value(target)} has '
                    f"two classes. {hint}"
                )

    def has_correlated_targets(self) -> bool:
        """Whether `auto` tries components, which is decided without any fit."""
        options, encoding = self.data.options, self.data.encoding
        target_count = len(encoding.targets)
        if options.target_model != "auto" or not is_automatic(options):
            return False
        if target_count < _MIN_TARGETS or self._input_index.max() + 1 < _MIN_INPUTS:
            return False
        # Leave-one-out errors do not measure forecasts, and components have no time structure.
        if options.time or any(feature.type == "date" for feature in encoding.features):
            return False
        names = [resolve_likelihood(options, y, None) for y in self.data.rows.y.T]
        discrete_count = sum(name not in (None, "gaussian") for name in names)
        if any(encoding.target_classes) or discrete_count > target_count / 2:
            return False
        Y = self._latent_targets
        Y = (Y - np.nanmean(Y, axis=0)) / compute_target_scales(Y)
        Y = np.nan_to_num(
            Y[self._labelled_rows[sample_rows(len(self._input_index), _SCREENING_ROWS)]]
        )
        # Marchenko and Pastur: the squared norm of a table of independent unit-variance cells.
        independent_norm = (len(Y) ** 0.5 + target_count**0.5) ** 2
        return bool(np.linalg.norm(Y, 2) ** 2 > _MIN_EIGENVALUE_RATIO * independent_norm)

    def _fit_scores(self, basis: Basis, Y: Array, max_count: int, progress: Progress) -> Model:
        """The model of as many leading components as improve the prediction. Y is imputed."""
        variances, count = basis.variances, min(max_count, MAX_COMPONENTS, len(basis.variances))
        scores = basis.truncate_rank(count).project_rows(self._latent_targets)
        # The imputation has the better estimate of an incomplete row, and the projection shows
        # whether its cells determine a score.
        imputed_scores = basis.truncate_rank(count).estimate_scores(Y)[0]
        is_missing = np.isnan(scores[self._labelled_rows])
        scores[self._labelled_rows] = np.where(is_missing, np.nan, imputed_scores)
        noise_threshold = compute_noise_threshold(basis, len(self._labelled_rows))
        options, models, total_error = build_score_options(self.data.options), list[Model](), 0.0
        for j in range(count):
            encoding = build_score_encoding(self.data.encoding, j, j + 1)
            step = scale_progress(progress, j / count, (j + 1) / count)
            model = fit_targets(self.data.with_targets(encoding, scores[:, [j]], options), step)
            error = model.description.targets[0].loo.rmse ** 2
            is_unpredictable = error > _UNPREDICTABLE_FRACTION * variances[j]
            if j and is_unpredictable and variances[j] < noise_threshold:
                break
            models.append(model)
            total_error += error
            if variances[j + 1 :].sum() < _TRUNCATION_FRACTION * total_error:
                break
        summaries = [model.description.targets[0] for model in models]
        return replace(
            models[0],
            encoding=build_score_encoding(self.data.encoding, 0, len(models)),
            rows=replace(self.data.rows, y=scores[:, : len(models)].copy()),
            targets=tuple(model.targets[0] for model in models),
            description=models[0].description.model_copy(update={"targets": summaries}),
        )

    def _inflate_variances(self, model: Model, progress: Progress) -> Model:
        """Unless the request describes the kernel, or the levels of a fidelity already did so."""
        input_count = int(self._input_index.max()) + 1
        parameter_count = min(len(self.data.encoding.features) + _EXTRA_PARAMETERS, input_count / 3)
        options = model.options
        kernels = [target.posterior.prior.kernel for target in model.targets]
        factors = [compute_design_inflation(parameter_count, input_count, k) for k in kernels]
        is_specified = not isinstance(options.kernel, str) or options.search
        if max(factors) < _MIN_INFLATION or is_specified or options.fidelity:
            return model
        targets = tuple(map(_scale_hyperparameters, model.targets, factors, strict=True))
        data = self.data.with_targets(model.encoding, model.rows.y, options)
        return recondition_targets(data, progress, replace(model, targets=targets))

    def _fit_components(self, max_count: int, progress: Progress) -> PrincipalComponents:
        Y = impute_targets(self._latent_targets[self._labelled_rows])
        noise = self.data.options.noise
        # A noise variance in the targets' unit holds for the scores only if they are not scaled.
        is_unit_free = (isinstance(noise, str) or noise == 0) and self.data.rows.noise is None
        full_basis = (
            select_basis(Y, self._input_index)
            if is_unit_free
            else decompose_targets(Y, np.ones(Y.shape[1]))
        )
        score_model = self._fit_scores(full_basis, Y, max_count, progress)
        score_model = self._inflate_variances(score_model, scale_progress(progress, 1.0, 1.0))
        basis = full_basis.truncate_rank(count := len(score_model.targets))
        residuals = compute_held_out_residuals(Y, full_basis, count, self._input_index)
        is_observed = ~np.isnan(self.data.rows.y[self._labelled_rows])
        # An imputed cell lies in the basis by construction, so only the observed ones count.
        residuals *= is_observed / np.sqrt(is_observed.mean(axis=0))
        truncation = estimate_truncation(residuals, basis, self._known_noise)
        likelihood = build_requested_likelihood(self.data.options)
        return PrincipalComponents(score_model, basis, truncation, likelihood, self.data.rows.y)

    def _matches_independent_accuracy(
        self, components: PrincipalComponents, progress: Progress
    ) -> bool:
        """Against independent GPs of a few targets, drawn in proportion to their std."""
        std = np.nanstd(self.data.rows.y, axis=0)
        cumulative = np.cumsum(np.nanstd(self._latent_targets, axis=0) / components.basis.scale)
        positions = (np.arange(_COMPARED_TARGETS) + 0.5) / _COMPARED_TARGETS * cumulative[-1]
        indices = np.unique(np.searchsorted(cumulative, positions)).tolist()
        encoding = self.data.encoding.select_targets(
            [self.data.encoding.targets[k] for k in indices]
        )
        y = self.data.rows.y[:, indices]
        transforms = [self.data.options.transform]
        is_wide = _LOG_RANGE_RATIO * np.nanmin(y, axis=0) < np.nanmax(y, axis=0)
        if allows_auto_transform(self.data.options) and np.nanmin(y) > 0 and is_wide.any():
            transforms.append("log")
        # Full model selection would cost more for these targets than all the components.
        trials = (
            self.data.options.model_copy(update={"kernel": "stationary", "transform": name})
            for name in transforms
        )
        models = (
            fit_targets(self.data.with_targets(encoding, y, options), progress)
            for options in trials
        )
        independent = np.min(
            [[summary.loo.rmse for summary in m.description.targets] for m in models], 0
        )
        combined = np.array(
            [score_view_loo(components[k], self.data.rows.y[:, k]).rmse for k in indices]
        )
        norms = [np.linalg.norm(errors / std[indices]) for errors in (combined, independent)]
        return bool(norms[0] <= _MAX_RMSE_RATIO * norms[1])

    def recondition_components(self, previous: PrincipalComponents, progress: Progress) -> Model:
        """With the basis and the hyperparameters of `previous`."""
        old = previous.score_model
        encoding = build_score_encoding(self.data.encoding, 0, previous.component_count)
        scores = previous.basis.project_rows(self._latent_targets)
        data = self.data.with_targets(encoding, scores, old.options)
        score_model = recondition_targets(data, progress, old)
        return self._assemble_model(replace(previous, score_model=score_model, y=self.data.rows.y))

    def _assemble_model(self, components: PrincipalComponents) -> Model:
        model = assemble_model(components, self.data.encoding, self.data.rows, self.data.options)
        notes = list(self.data.notes)
        if self.data.options.target_model == "auto":
            notes.append(
                f"The {len(components):,} targets are correlated, so they are modelled through "
                f"{pluralise(components.component_count, 'principal component')}. For one GP per "
                'target, set target_model to "independent".'
            )
        if missing_count := np.count_nonzero(np.isnan(self.data.rows.y[self._labelled_rows])):
            cells = pluralise(missing_count, "missing target cell")
            notes.append(f"Estimated {cells} from the other targets.")
        return replace(model, description=model.description.model_copy(update={"notes": notes}))
