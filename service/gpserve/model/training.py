"""From a user's table to a model."""

from dataclasses import replace

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.formatting import format_names, pluralise
from gpserve.gp.progress import Progress, ignore_progress, scale_progress
from gpserve.model.components.training import ComponentTrainer
from gpserve.model.feature_scaling import FeatureScaling
from gpserve.model.feature_selection import remove_irrelevant_features
from gpserve.model.independent_targets import TrainingData, fit_targets, recondition_targets
from gpserve.model.model import Model, create_imputer
from gpserve.model.rows import (
    broadcast_noise,
    filter_training_rows,
    select_labelled,
)
from gpserve.model.selection.feature_scales import select_feature_scaling
from gpserve.preprocessing.encoding import Encoding, Rows
from gpserve.preprocessing.encoding_inference import infer_encoding
from gpserve.schemas.training import TrainOptions
from gpserve.tables import Table

# The fraction of a training's progress that imputation takes, if there are missing values.
_IMPUTATION_PROGRESS = 0.3
# The fraction of the rest that a trial of principal components takes.
_COMPONENT_PROGRESS = 0.4


def train(
    X: Table, y: Table | None, options: TrainOptions, progress: Progress = ignore_progress
) -> Model:
    notes: list[str] = []
    progress("reading the table", 0.0)
    encoding, rows = infer_encoding(X, y, options, notes)
    if options.noise_column and options.noise != "auto":
        raise InvalidInput("noise and noise_column both give the noise. Send one of them.")
    if isinstance(options.noise, list):
        rows = replace(rows, noise=broadcast_noise(options.noise, len(rows.y)))
        options = options.model_copy(update={"noise": []})
    rows = filter_training_rows(rows, encoding, options, notes)
    model = fit_model(encoding, rows, options, notes, progress)
    if not options.select:
        return model

    def refit_on_columns(columns: list[int]) -> Model:
        features = tuple(encoding.features[k] for k in columns)
        removed = [name for k, name in enumerate(encoding.names) if k not in columns]
        note = f"Left out {format_names(removed)}: cross-validation scores as well without."
        layout = encoding.layout or (() if X.named else tuple(options.features or X.names))
        subset = replace(encoding, features=features, layout=layout)
        subset_rows = replace(rows, X=rows.X[:, columns])
        return fit_model(subset, subset_rows, options, [*notes, note], progress)

    return remove_irrelevant_features(model, refit_on_columns)


def fit_model(
    encoding: Encoding,
    rows: Rows,
    options: TrainOptions,
    notes: list[str],
    progress: Progress,
    previous: Model | None = None,
) -> Model:
    """Make every choice and fit every target. `previous`, a fit to most of the rows, is a start."""
    data, progress = _preprocess_inputs(encoding, rows, options, notes, progress)
    trainer = ComponentTrainer(data)
    if options.target_model == "pca":
        return trainer.fit_requested_components(progress)
    if trainer.has_correlated_targets():
        if model := trainer.try_components(scale_progress(progress, 0.0, _COMPONENT_PROGRESS)):
            return model
        progress = scale_progress(progress, _COMPONENT_PROGRESS, 1.0)
    return fit_targets(data, progress, None if previous and previous.components else previous)


def recondition_model(
    model: Model, encoding: Encoding, rows: Rows, notes: list[str], progress: Progress
) -> Model:
    """Condition on `rows`, with every choice and hyperparameter of `model`."""
    data, progress = _preprocess_inputs(
        encoding, rows, model.options, notes, progress, model.scaling
    )
    if model.components:
        return ComponentTrainer(data).recondition_components(model.components, progress)
    return recondition_targets(data, progress, model)


def _preprocess_inputs(
    encoding: Encoding,
    rows: Rows,
    options: TrainOptions,
    notes: list[str],
    progress: Progress,
    scaling: FeatureScaling | None = None,
) -> tuple[TrainingData, Progress]:
    """Impute the inputs, and select a scaling unless given. Also returns the remaining progress."""
    imputer, X, notes = create_imputer(encoding, options, rows), rows.X, list(notes)
    if missing_count := np.count_nonzero(np.isnan(X)):
        X = imputer.impute_rows(X, scale_progress(progress, 0.0, _IMPUTATION_PROGRESS))[0]
        notes.append(f"Filled {pluralise(missing_count, 'missing cell')} from the other features.")
        progress = scale_progress(progress, _IMPUTATION_PROGRESS, 1.0)
    has_target = select_labelled(rows)
    labelled = X[has_target]
    if len(labelled) > 1 and (is_constant := np.ptp(labelled, axis=0) == 0).any():
        names = format_names(encoding.names[k] for k in np.flatnonzero(is_constant))
        notes.append(f"Constant in the training data, so nothing is learned about: {names}.")
    if scaling is None:
        scaling = select_feature_scaling(encoding, labelled, rows.y[has_target], options, notes)
    return TrainingData(encoding, rows, options, imputer, X, scaling, tuple(notes)), progress
