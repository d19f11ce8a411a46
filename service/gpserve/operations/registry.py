"""Every operation of the native API. To add one, declare it in `definitions` and list it here."""

from typing import Any

from gpserve.operations.definitions import (
    analysis,
    optimisation,
    prediction,
    sampling,
    tables,
    training,
    validation,
)
from gpserve.operations.spec import AnySpec

_SPECS: tuple[AnySpec[Any], ...] = (
    training.TRAIN,
    prediction.PREDICT,
    sampling.SAMPLE,
    tables.IMPUTE_FEATURES,
    validation.SCORE,
    validation.RESIDUALS,
    validation.TRAINING_DATA,
    training.ADD_OBSERVATIONS,
    optimisation.SUGGEST,
    analysis.SENSITIVITY,
    analysis.PROPAGATE,
    analysis.CALIBRATE,
    training.IMPORT,
    tables.IMPUTE_TABLE,
    tables.COLUMNS,
    sampling.PRIOR,
    optimisation.DESIGN,
)
OPERATIONS = {spec.name: spec for spec in _SPECS}
