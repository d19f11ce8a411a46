"""One GP for each target, on inputs that are already imputed and scaled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.formatting import pluralise
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import find_unique_rows
from gpserve.gp.progress import Progress, scale_progress
from gpserve.gp.solvers.promotion import promote_to_exact
from gpserve.imputation.imputer import Imputer
from gpserve.model.coordinates import mark_coordinates
from gpserve.model.feature_scaling import FeatureScaling
from gpserve.model.incomplete_rows import IncompleteRows
from gpserve.model.model import Model, select_observed
from gpserve.model.rows import find_labelled_rows
from gpserve.model.selection.dispatch import refit_with_hyperparameters, select_model
from gpserve.model.summary import summarise_columns, summarise_target
from gpserve.model.target_fit import TargetData, TargetFit
from gpserve.preprocessing.encoding import Encoding, Rows
from gpserve.schemas.summary import Description
from gpserve.schemas.training import TrainOptions
from gpserve.specification.time_feature import find_time_column

# A jitter gets a note if it exceeds this fraction of the smallest noise variance.
_MIN_REPORTED_JITTER = 0.01


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A request's rows and options, with the preprocessing that all its targets share."""

    encoding: Encoding
    rows: Rows
    options: TrainOptions
    imputer: Imputer
    imputed_inputs: Array
    """`rows.X` with its missing values imputed, in the user's units."""
    scaling: FeatureScaling
    notes: tuple[str, ...]

    @cached_property
    def time_column(self) -> int | None:
        return find_time_column(self.encoding.features, self.options, self.scaling.columns)

    @cached_property
    def _scaled_inputs(self) -> Array:
        return self.scaling.forward(self.imputed_inputs)

    @cached_property
    def _unique_rows(self) -> tuple[Indices, Indices]:
        return find_unique_rows(self._scaled_inputs, self.options.seed)

    def with_targets(self, encoding: Encoding, y: Array, options: TrainOptions) -> TrainingData:
        """The same inputs, with the targets y (n, t) that `encoding` names and without notes."""
        rows = replace(self.rows, y=y)
        return replace(self, encoding=encoding, rows=rows, options=options, notes=())

    def select_target(self, index: int) -> TargetData:
        """The rows that have target `index`."""
        rows, options, time_column = self.rows, self.options, self.time_column
        observed = select_observed(rows.y[:, index])
        _check_linear_mean(self.imputed_inputs[observed], options)
        X = self._scaled_inputs[observed]
        return TargetData(
            mark_coordinates(self.encoding.features, self.scaling.coordinates),
            X,
            np.ascontiguousarray(rows.y[observed, index]),
            None if rows.noise is None else rows.noise[observed],
            self._unique_rows if len(X) == len(rows.y) else find_unique_rows(X, options.seed),
            IncompleteRows.from_values(rows.X[observed], self.imputer, self.scaling, options),
            classes=self.encoding.target_classes[index],
            time_column=time_column,
            fidelity=self.encoding.fidelity,
        )


def fit_targets(data: TrainingData, progress: Progress, previous: Model | None = None) -> Model:
    """Select and fit each target's model. `previous`, a fit to most of the rows, is a start."""
    if previous and not np.array_equal(previous.scaling.columns, data.scaling.columns):
        previous = None
    fits, count = [], len(data.encoding.targets)
    for k in range(count):
        step = scale_progress(progress, k / count, (k + 1) / count)
        start = previous.targets[k] if previous else None
        fits.append(_promote_fit(select_model(data.select_target(k), data.options, step, start)))
    return _build_model(data, fits)


def recondition_targets(data: TrainingData, progress: Progress, previous: Model) -> Model:
    """Condition on `data`, with every choice and hyperparameter of `previous`."""
    fits, count = [], len(data.encoding.targets)
    for k, summary in enumerate(previous.description.targets):
        step = scale_progress(progress, k / count, (k + 1) / count)
        observed_rows = np.flatnonzero(~np.isnan(data.rows.y[:, k]))
        outliers = np.flatnonzero(np.isin(observed_rows, summary.outliers))
        target_data = replace(data.select_target(k), previous_outliers=outliers)
        fitted = refit_with_hyperparameters(target_data, data.options, step, previous, k)
        fits.append(_promote_fit(fitted))
    return _build_model(data, fits)


def _build_model(data: TrainingData, fits: Sequence[TargetFit]) -> Model:
    encoding, rows, options, scaling = data.encoding, data.rows, data.options, data.scaling
    notes, targets, summaries = list(data.notes), [], []
    labelled_count = int(find_labelled_rows(rows).sum())
    for k, (name, fitted) in enumerate(zip(encoding.targets, fits, strict=True)):
        y = rows.y[select_observed(rows.y[:, k]), k]
        prefix = f'Target "{name}": ' if len(fits) > 1 else ""
        notes += [prefix + note for note in _list_notes(fitted, y, labelled_count)]
        targets.append(fitted.to_target())
        summaries.append(summarise_target(k, targets[k], fitted, encoding, rows, options))
    description = Description(
        rows=len(rows.y),
        features=list(encoding.names),
        columns=summarise_columns(encoding, rows, scaling),
        time=None if data.time_column is None else encoding.names[data.time_column],
        coordinates=scaling.coordinates.get_names(encoding.names) if scaling.coordinates else None,
        fidelity=options.fidelity,
        targets=summaries,
        notes=notes,
    )
    return Model(
        encoding,
        options,
        rows,
        data.imputed_inputs,
        scaling,
        fitted_row_count=len(rows.y),
        imputer=data.imputer,
        targets=tuple(targets),
        description=description,
    )


def _promote_fit(fitted: TargetFit) -> TargetFit:
    """With one exact factor, which often is affordable where exact optimisation is not."""
    if not fitted.likelihood.is_conjugate:
        return fitted
    exact = promote_to_exact(fitted.result.posterior, fitted.result.has_free_scale)
    if exact is None:
        return fitted
    result = replace(fitted.result, posterior=exact, log_likelihood=exact.compute_log_likelihood())
    return replace(fitted, result=result)


def _check_linear_mean(X: Array, options: TrainOptions) -> None:
    if options.mean == "linear" and len(X) < (min_rows := np.count_nonzero(np.ptp(X, axis=0)) + 2):
        raise InvalidInput(
            f'mean is "linear", which would pass through all {pluralise(len(X), "row")} and leave '
            f'no uncertainty. Send at least {min_rows}, or use mean "constant".'
        )


def _list_notes(fitted: TargetFit, y: Array, row_count: int) -> list[str]:
    notes, posterior = [*fitted.notes, *fitted.result.notes], fitted.result.posterior
    if len(y) < row_count:
        notes.append(f"Left out {pluralise(row_count - len(y), 'row')} without it.")
    if len(y) > 1 and (y == y[0]).all() and fitted.likelihood.is_conjugate:
        notes.append("The target is constant, so the variances rest on its size alone.")
    prior = posterior.prior
    min_noise = prior.noise_variance * posterior.dataset.aggregated.noise_scale.min()
    if prior.jitter > _MIN_REPORTED_JITTER * min_noise:
        notes.append(f"Added a jitter of {prior.jitter:.2g} to the noise, to keep the fit stable.")
    return notes
