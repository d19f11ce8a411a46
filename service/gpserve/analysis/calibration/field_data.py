"""Reading the field observations that a simulator is calibrated to."""

from dataclasses import dataclass, replace

import numpy as np

from gpserve.analysis.bounds import check_names
from gpserve.analysis.input_distributions import find_extrapolated_cells
from gpserve.errors import InvalidInput, TooLarge
from gpserve.formatting import format_names, format_value, pluralise
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import AggregatedData, Dataset, find_unique_rows
from gpserve.model.model import Model
from gpserve.model.rows import broadcast_noise, check_support, get_row_numbers
from gpserve.preprocessing.encoding import Encoding, Rows
from gpserve.preprocessing.features import Feature
from gpserve.schemas.analysis import CalibrateOptions
from gpserve.tables import Table

MAX_UNIQUE_INPUTS = 10_000


@dataclass(frozen=True, eq=False)
class FieldData:
    """One target's field observations, with inputs and values on the scales of its GP."""

    target_index: int
    data: AggregatedData
    """X has all d features, with placeholders for the parameters. A known noise is in its scale."""
    in_user_units: bool
    """Whether the values were left in the user's units although the GP has a link or transform."""


def read_field_data(
    model: Model, X: Table | None, y: Table | None, options: CalibrateOptions, notes: list[str]
) -> list[FieldData]:
    """One entry for each target that has an observation."""
    encoding = model.encoding
    controls = [j for j, name in enumerate(encoding.names) if name not in options.parameters]
    placeholder = np.mean(model.input_bounds, axis=0)
    if encoding.fidelity and encoding.fidelity_column is not None:
        if encoding.fidelity_column not in controls:
            raise InvalidInput(
                f"`parameters` has {format_value(encoding.fidelity.name)}, which is the fidelity, "
                "but field data have the largest fidelity. Leave it out."
            )
        placeholder[encoding.fidelity_column] = encoding.fidelity.levels[-1]
        if len(controls) == 1 and (X is None or y is None):
            controls = []
    rows = _encode_field_rows(encoding, controls, X, y, notes)
    inputs = np.tile(placeholder, (len(rows.y), 1))
    inputs[:, controls] = rows.X
    inputs = model.scaling.forward(inputs)
    is_complete = ~np.isnan(rows.X).any(axis=1)
    if unusable_count := int(np.sum(~is_complete | np.isnan(rows.y).all(axis=1))):
        notes.append(f"Left out {pluralise(unusable_count, 'field row')} with a missing value.")
    if outside_count := int(find_extrapolated_cells(model, inputs).any(axis=1).sum()):
        notes.append(f"{pluralise(outside_count, 'field row')} well outside the training range.")
    if isinstance(options.noise, dict):
        check_names(options.noise, encoding.targets, "noise")
    field_data, row_numbers = [], get_row_numbers(rows)
    for t, (name, values) in enumerate(zip(encoding.targets, rows.y.T, strict=True)):
        likelihood = model.targets[t].likelihood
        if np.isnan(values).all():
            continue
        if not (in_user_units := _compares_in_user_units(model, t, options)):
            check_support(likelihood, values, name, row_numbers)
        if (is_used := is_complete & ~np.isnan(values)).any():
            noise = _get_noise_scale(options, name, len(values))[is_used]
            y_used = values[is_used] if in_user_units else likelihood.to_latent(values[is_used])
            data = Dataset.from_rows(inputs[is_used], y_used, noise).aggregated
            if np.any(noise == 0):
                noiseless = np.flatnonzero(is_used)[noise == 0]
                _check_noiseless_rows(inputs, values, noiseless, row_numbers)
            if len(data) > MAX_UNIQUE_INPUTS:
                raise TooLarge(
                    f"The field data has {len(data):,} distinct rows of X, over the limit of "
                    f"{MAX_UNIQUE_INPUTS:,}. Send a subset, or round X: repeated rows count once."
                )
            field_data.append(FieldData(t, data, in_user_units))
    if not field_data:
        raise InvalidInput("Every field row lacks a feature or its y. Send some complete rows.")
    return field_data


def _compares_in_user_units(model: Model, target_index: int, options: CalibrateOptions) -> bool:
    """Only a transform that the user named moves the field noise to the latent scale."""
    likelihood, name = model.targets[target_index].likelihood, model.encoding.targets[target_index]
    if not likelihood.is_conjugate and options.noise is None:
        raise InvalidInput(
            f"calibrate assumes Gaussian field noise, but {format_value(name)} has likelihood "
            f'"{likelihood.name}". Send measured rates or proportions with their variances as '
            '`noise`, or train with likelihood "gaussian".'
        )
    return not likelihood.is_identity and model.options.transform in ("auto", "none")


def _encode_field_rows(
    encoding: Encoding, controls: list[int], X: Table | None, y: Table | None, notes: list[str]
) -> Rows:
    """`controls` are the columns of the features that are not parameters."""
    features = tuple(encoding.features[j] for j in controls)
    if features:
        if X is None:
            raise InvalidInput(
                f"X is missing. Send the values of {format_names(f.name for f in features)} "
                "for each field observation, or name them in `parameters` too."
            )
        return replace(encoding, features=features, layout=()).encode_rows(X, y, notes)
    if (table := X if y is None else y) is None:
        raise InvalidInput("y is missing. Send the field observations.")
    targets = Encoding(tuple(Feature(name, "number") for name in encoding.targets), (), True)
    values = targets.encode_table(table, notes)
    file_rows = table.origin.row_numbers
    numbers = None if file_rows is None else file_rows.astype(np.float64)
    return Rows(np.empty((len(values), 0)), values, file_rows=numbers)


def _check_noiseless_rows(
    inputs: Array, values: Array, rows: Indices, row_numbers: Indices
) -> None:
    """`rows` have a noise of 0, so those with equal inputs must have equal values."""
    input_index, first_rows = find_unique_rows(inputs[rows])
    reference_rows = rows[first_rows][input_index]
    if (differs := values[rows] != values[reference_rows]).any():
        i = differs.argmax()
        raise InvalidInput(
            f"Field rows {row_numbers[reference_rows[i]]} and {row_numbers[rows[i]]} have the same "
            "X and different y, but their `noise` is 0. Give their variance, or leave `noise` out "
            "to have it learned."
        )


def _get_noise_scale(options: CalibrateOptions, target: str, row_count: int) -> Array:
    """The known variances, or 1 if the variance is to be learned."""
    noise = options.noise
    if not isinstance(noise, dict):
        return broadcast_noise(1.0 if noise is None else noise, row_count)
    if target not in noise:
        raise InvalidInput(
            f"`noise` lacks {format_value(target)}. Give a variance for each target that was "
            "observed, or leave `noise` out to have them learned."
        )
    return broadcast_noise(noise[target], row_count)
