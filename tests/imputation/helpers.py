import numpy as np

from gpserve.imputation.table_imputation import (
    Imputer,
    impute_table,
)
from gpserve.preprocessing.encoding import Feature
from gpserve.schemas.files import FileOptions
from gpserve.schemas.imputation import Imputation, ImputeOptions
from gpserve.schemas.training import FitOptions
from gpserve.tables import CSV, from_json, read_file

NAN = np.nan


def create_imputer(X, **options):
    features = [Feature(f"x{j + 1}", "number") for j in range(X.shape[1])]
    return Imputer(X, features, FitOptions(**options))


def mask_at_random(expected, rng, fraction=0.2):
    return np.where(rng.random(expected.shape) < fraction, NAN, expected)


def mask_columns(expected, columns):
    X = expected.copy()
    X[:, columns] = NAN
    return X


def score_imputer(imputer, X, expected):
    """The RMSE of the imputed cells, and the fraction inside their 95% intervals."""
    (values, variances), is_missing = imputer.impute_rows(X), np.isnan(X)
    squared_errors = (values - expected)[is_missing] ** 2
    return np.sqrt(squared_errors.mean()), np.mean(
        squared_errors <= 1.96**2 * variances[is_missing]
    )


def generate_nonlinear_table(rng, n):
    a, b = rng.normal(size=(2, n))
    return np.c_[a, b, a**2, np.sin(2 * a) + b] + 0.05 * rng.normal(size=(n, 4))


def impute_request(value, **options):
    table = (
        read_file(value.encode(), CSV, FileOptions())
        if isinstance(value, str)
        else from_json(value)
    )
    result = impute_table(table, ImputeOptions(**options))
    Imputation.model_validate(result)
    return result
