"""Adding rows to a trained model, and replacing rows of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from gpserve.errors import InvalidInput
from gpserve.formatting import pluralise
from gpserve.gp.arrays import Array
from gpserve.gp.dataset import Dataset, find_unique_rows
from gpserve.gp.distributions import Normal, PredictiveDistribution, apply_variance_floor
from gpserve.gp.likelihoods.discrete import DiscreteLikelihood
from gpserve.gp.noise import NoiseModel
from gpserve.gp.progress import Progress, ignore_progress
from gpserve.gp.solvers import Posterior, can_keep_solver, select_solver
from gpserve.gp.training.laplace_fit import condition_on_rows
from gpserve.model import removal
from gpserve.model.components import assembly
from gpserve.model.held_out import reuse_loo
from gpserve.model.incomplete_rows import IncompleteRows
from gpserve.model.model import Model, Target, select_observed
from gpserve.model.rows import (
    broadcast_noise,
    concatenate_rows,
    filter_training_rows,
    find_labelled_rows,
    select_rows,
)
from gpserve.model.selection.feature_scales import check_named_scales
from gpserve.model.selection.revision import (
    detects_outliers,
    has_outlier_candidate,
    remove_contradicted_floors,
)
from gpserve.model.serialisation import from_record, to_factor, to_record
from gpserve.model.summary import summarise_columns, summarise_posterior
from gpserve.model.training import fit_model, recondition_model
from gpserve.preprocessing.encoding import Encoding, Rows
from gpserve.schemas.summary import TargetSummary
from gpserve.schemas.training import ObservationOptions
from gpserve.specification.fit_config import build_fit_config
from gpserve.tables import Table

# `refit: "auto"` refits once the row count has grown by this factor.
_REFIT_GROWTH = 1.2
# It also refits if the new rows have a p-value below this, with their variances times the margin.
_REFIT_P_VALUE, _VARIANCE_MARGIN = 1e-4, 1.5
_MAX_INCREMENTAL_ROWS = 500
_REFIT_NOTE = "Learned the hyperparameters again."


class _NewRows(NamedTuple):
    """The new rows that have one target, as its posterior takes them."""

    X: Array
    y: Array
    """On the latent scale, or as observed if the likelihood is not conjugate."""
    noise_scale: Array

    def predict_first_rows(self, posterior: Posterior) -> tuple[Array, Normal]:
        """The targets of the first rows, and their distribution before the append."""
        X, y, noise_scale = (part[:_MAX_INCREMENTAL_ROWS] for part in self)
        noise = posterior.prior.compute_noise(noise_scale)
        return y, Normal(*posterior.predict_moments(X), noise)

    def compute_chi_square(self, target: Target) -> tuple[int, float]:
        """How many rows were tested, and the sum of their squared standardised errors."""
        y, normal = self.predict_first_rows(target.posterior)
        distribution: PredictiveDistribution = normal
        if not target.likelihood.is_conjugate:
            distribution = target.likelihood.predict_distribution(
                normal.mean, normal.latent_variance, 0.0
            )
        variance = apply_variance_floor(y, distribution.variance)
        return len(y), float(np.sum((y - distribution.mean) ** 2 / variance))


@dataclass(frozen=True)
class _Update:
    model: Model
    encoding: Encoding
    rows: Rows
    """The stored rows, and then the new ones."""
    notes: list[str]

    @classmethod
    def from_tables(
        cls,
        model: Model,
        stored: Rows,
        X: Table,
        y: Table | None,
        noise: float | list[float] | None,
    ) -> Self:
        """`stored` are the model's rows that stay. An incremental append needs all of them."""
        notes: list[str] = []
        encoding, stored_count = model.encoding.add_categories(X), len(stored.y)
        new = encoding.encode_rows(X, y, notes)
        if model.rows.noise is None and noise is not None:
            raise InvalidInput(
                "noise is for a model that was trained with a known noise per row, and this one "
                "was not. Leave it out."
            )
        if noise is None and new.noise is None and model.rows.noise is not None:
            noise = model.fitted_model.targets[0].posterior.noise.default_scale
            notes.append(f"The new rows came with no noise, so they got the typical {noise:.3g}.")
        if noise is not None:
            new = replace(new, noise=broadcast_noise(noise, len(new.y)))

        rows = concatenate_rows(stored, new)
        rows = filter_training_rows(rows, encoding, model.options, notes, stored_count)
        # An incremental append selects no scales, so an invalid row would fail every later refit.
        check_named_scales(encoding, new.X[find_labelled_rows(new)], model.options)
        return cls(remove_contradicted_floors(model, new.y), encoding, rows, notes)

    @property
    def _new_rows(self) -> slice:
        return slice(len(self.model.imputed_inputs), None)

    @property
    def row_count(self) -> int:
        """Of the new rows that have a target."""
        return int(find_labelled_rows(self.rows)[self._new_rows].sum())

    @cached_property
    def _imputed_inputs(self) -> Array:
        X = self.rows.X[self._new_rows]
        return self.model.imputer.impute_rows(X)[0] if np.isnan(X).any() else X

    @cached_property
    def _all_imputed_inputs(self) -> Array:
        """Of the stored rows and the new ones. A complete table needs no second copy."""
        if not np.isnan(self.rows.X).any():
            return self.rows.X
        return np.vstack([self.model.imputed_inputs, self._imputed_inputs])

    @cached_property
    def _rows_by_target(self) -> list[_NewRows]:
        model, result = self.model, []
        for target, column in zip(model.targets, self.rows.y[self._new_rows].T, strict=True):
            observed, surface = select_observed(column), target.posterior.noise.surface
            X = model.scaling.forward(self._imputed_inputs[observed])
            if self.rows.noise is not None:
                noise_scale = self.rows.noise[self._new_rows][observed]
            else:
                noise_scale = surface(X) if surface and len(X) else np.ones(len(X))
            values = self.rows.X[self._new_rows][observed]
            if incomplete := IncompleteRows.from_values(
                values, model.imputer, model.scaling, model.options
            ):
                noise_scale = incomplete.add_imputation_noise(noise_scale, X, target.posterior)
            y, likelihood = column[observed], target.likelihood
            y = likelihood.to_latent(y) if likelihood.is_conjugate else y
            result.append(_NewRows(X, y, noise_scale))
        return result

    @cached_property
    def _score_update(self) -> _Update:
        """For a model with principal components: the same update of the model of their scores."""
        components = self.model.components
        assert components is not None
        encoding = assembly.build_score_encoding(self.encoding, 0, components.component_count)
        rows = assembly.project_new_rows(components, self.rows)
        return replace(self, model=components.score_model, encoding=encoding, rows=rows)

    @cached_property
    def has_fixed_hyperparameters(self) -> bool:
        model = self.model
        X = model.imputed_inputs[:2]
        return build_fit_config(model.options, model.encoding.features, X).is_fixed

    @cached_property
    def invalidates_likelihood(self) -> bool:
        """Whether a new target is impossible under a likelihood that was chosen automatically."""
        pairs = zip(self.model.targets, self.rows.y[self._new_rows].T, strict=True)
        return any(target.likelihood.find_invalid(y) for target, y in pairs)

    def needs_refit(self, refit: bool | str) -> bool:
        if self.invalidates_likelihood:
            return True
        if isinstance(refit, bool) or not self.row_count or self.has_fixed_hyperparameters:
            return refit is True
        is_labelled = find_labelled_rows(self.rows)
        if is_labelled.sum() >= _REFIT_GROWTH * is_labelled[: self.model.fitted_row_count].sum():
            return True
        if components := self.model.components:
            is_outside = assembly.is_outside_basis(components, self.rows.y[self._new_rows])
            return is_outside or self._score_update.needs_refit(refit)
        for target, new in zip(self.model.targets, self._rows_by_target, strict=True):
            if len(new.y):
                count, statistic = new.compute_chi_square(target)
                if special.chdtrc(count, statistic / _VARIANCE_MARGIN) < _REFIT_P_VALUE:
                    return True
        return False

    def can_append(self) -> bool:
        """Whether every posterior can take the rows incrementally, and keep its solver."""
        targets = self.model.fitted_model.targets
        if not self.row_count:
            return True
        is_extensible = all(self._can_extend(target.posterior) for target in targets)
        return is_extensible and not self._has_outlier_candidate()

    def _has_outlier_candidate(self) -> bool:
        options = self.model.options
        if self.model.components or not detects_outliers(options):
            return False
        return any(
            len(new.y) and has_outlier_candidate(target, *new.predict_first_rows(target.posterior))
            for target, new in zip(self.model.targets, self._rows_by_target, strict=True)
        )

    def _can_extend(self, posterior: Posterior) -> bool:
        input_count = len(posterior.dataset.aggregated) + self.row_count
        keeps_solver = can_keep_solver(posterior, self.model.options.solver, input_count)
        return keeps_solver and posterior.can_extend(self.has_fixed_hyperparameters)

    def _append_to_target(self, index: int) -> tuple[Target, TargetSummary]:
        model, new = self.model, self._rows_by_target[index]
        old, summary = model.targets[index], model.description.targets[index]
        if not len(new.y):
            return old, summary
        if isinstance(old.likelihood, DiscreteLikelihood):
            return self._recondition_target(index, old.likelihood)
        posterior, count = old.posterior.condition_on_observations(*new), old.aggregated_row_count
        if posterior is None:
            posterior = _refactorise_with_rows(old.posterior, new, model.options.seed)
            count = len(posterior.dataset.y)
        if self.rows.noise is not None:
            median = np.median(self.rows.noise[select_observed(self.rows.y[:, index])])
            posterior = replace(posterior, noise=NoiseModel(float(median)))

        def estimate_change() -> float:
            y, normal = new.predict_first_rows(old.posterior)
            return -float(normal.compute_nll(y).mean()) * len(new.y)

        target = replace(old, posterior=posterior, aggregated_row_count=count)
        loo = reuse_loo(summary.loo, len(old.posterior.dataset.y), len(posterior.dataset.y))
        fields = summarise_posterior(index, target, self.encoding, self.rows, model.options, loo)
        fields["log_marginal_likelihood"] = posterior.update_log_likelihood(
            summary.log_marginal_likelihood, estimate_change
        )
        return target, summary.model_copy(update=fields)

    def _recondition_target(
        self, index: int, likelihood: DiscreteLikelihood
    ) -> tuple[Target, TargetSummary]:
        """A new class or count moves the mode, and with it every pseudo-observation."""
        model, observed = self.model, select_observed(self.rows.y[:, index])
        X = model.scaling.forward(self._all_imputed_inputs[observed])
        old, y, options = model.targets[index], self.rows.y[observed, index], model.options
        posterior, log_likelihood = condition_on_rows(
            old.posterior, likelihood, X, y, options.neighbours, options.seed
        )
        target = replace(old, posterior=posterior, aggregated_row_count=len(y))
        fields = summarise_posterior(index, target, self.encoding, self.rows, options)
        fields |= posterior.describe_solver() | {"log_marginal_likelihood": log_likelihood}
        return target, model.description.targets[index].model_copy(update=fields)

    def append_rows(self) -> Model:
        model = self.model
        if model.components:
            score_model = self._score_update.append_rows()
            components = replace(model.components, score_model=score_model, y=self.rows.y)
            return assembly.assemble_model(components, self.encoding, self.rows, model.options)
        targets, summaries = zip(
            *map(self._append_to_target, range(len(model.targets))), strict=True
        )
        description = model.description.model_copy(
            update={
                "rows": len(self.rows.X),
                "columns": summarise_columns(self.encoding, self.rows, model.scaling),
                "targets": list(summaries),
                "notes": self.notes,
            }
        )
        imputed = self._all_imputed_inputs
        model = replace(
            model, rows=self.rows, imputed_inputs=imputed, targets=targets, description=description
        )
        if self.encoding == model.encoding:
            return model
        # Restoring rebuilds the kernels and the imputer with the new categories.
        model = replace(model, encoding=self.encoding)
        return from_record(to_record(model), to_factor(model))


def _refactorise_with_rows(posterior: Posterior, new: _NewRows, seed: int) -> Posterior:
    """For a new row that repeats an input, with too little noise to be an input of its own."""
    dataset = posterior.dataset.append_rows(*new)
    X = dataset.aggregated.X[dataset.input_index]
    dataset = Dataset.from_rows(X, dataset.y, dataset.noise_scale, find_unique_rows(X, seed))
    solver = select_solver(posterior.solver_name, len(dataset.aggregated))()
    return replace(solver.build_posterior(posterior.prior, dataset), noise=posterior.noise)


def try_append(
    model: Model, X: Table | None, y: Table | None, options: ObservationOptions
) -> Model | None:
    """`add_observations` if it is incremental, O(n²) for each of a few rows; otherwise None."""
    is_conjugate = all(target.likelihood.is_conjugate for target in model.targets)
    if X is None or options.remove:
        return None
    if options.refit is True or len(X) > _MAX_INCREMENTAL_ROWS or not is_conjugate:
        return None
    update = _Update.from_tables(model, model.rows, X, y, options.noise)
    if update.needs_refit(options.refit) or not update.can_append():
        return None
    return update.append_rows()


def _replace_rows(
    model: Model, X: Table | None, y: Table | None, options: ObservationOptions, progress: Progress
) -> Model:
    """Learning starts from scratch, because a wrong row may have distorted every choice."""
    kept = removal.find_kept_rows(model, options.remove)
    update = _Update(model, model.encoding, select_rows(model.rows, kept), [])
    if X is not None:
        update = _Update.from_tables(model, update.rows, X, y, options.noise)
    removal.check_remaining_rows(update.encoding, update.rows)
    encoding, rows = removal.drop_unused_categories(update.encoding, update.rows)
    notes = [f"Removed {pluralise(len(model.rows.y) - len(kept), 'row')}.", *update.notes]
    pairs = zip(model.targets, rows.y.T, strict=True)
    is_valid = not any(target.likelihood.find_invalid(column) for target, column in pairs)
    if is_valid and (options.refit is False or update.has_fixed_hyperparameters):
        previous = removal.renumber_outliers(model, kept)
        return recondition_model(previous, encoding, rows, notes, progress)
    return fit_model(encoding, rows, model.options, [*notes, _REFIT_NOTE], progress)


def check_request(X: Table | None, y: Table | None, options: ObservationOptions) -> None:
    if X is None and not (options.remove and y is None and options.noise is None):
        raise InvalidInput("X is missing. Send new rows, or only the indices of rows in remove.")


def add_observations(
    model: Model,
    X: Table | None,
    y: Table | None,
    options: ObservationOptions,
    progress: Progress = ignore_progress,
) -> Model:
    check_request(X, y, options)
    if X is None or options.remove:
        return _replace_rows(model, X, y, options, progress)
    update = _Update.from_tables(model, model.rows, X, y, options.noise)
    if not update.needs_refit(options.refit) and update.can_append():
        return update.append_rows()
    keeps_hyperparameters = options.refit is False or update.has_fixed_hyperparameters
    if keeps_hyperparameters and not update.invalidates_likelihood:
        return recondition_model(update.model, update.encoding, update.rows, update.notes, progress)
    notes = [*update.notes, _REFIT_NOTE]
    return fit_model(update.encoding, update.rows, model.options, notes, progress, update.model)
