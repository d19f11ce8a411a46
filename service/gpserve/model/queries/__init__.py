"""Queries of a model. Each result is a dict keyed as its schema is, with arrays as values."""

from gpserve.model.queries.prediction import compute_hessian_product, predict, predict_batch
from gpserve.model.queries.sampling import impute, sample, sample_prior
from gpserve.model.queries.validation import compute_residuals, get_training_data, score

__all__ = [
    "compute_hessian_product",
    "compute_residuals",
    "get_training_data",
    "impute",
    "predict",
    "predict_batch",
    "sample",
    "sample_prior",
    "score",
]
