"""The models that an analyst would try on a table: ridge regression, a forest and CatBoost."""

from functools import partial

import numpy as np
import polars as pl
from scipy.special import ndtri

from benchmarks.data import Array
from benchmarks.peers.cache import load_or_compute
from benchmarks.scoring import CRPS_LEVELS, compute_quantile_crps, compute_rmse
from benchmarks.tables import encode_features, get_target, iterate_folds

PeerScores = dict[str, dict[str, float]]
"""Peer name → metric name → score."""


def predict_with_ridge(X: Array, y: Array, X_test: Array) -> tuple[Array, Array]:
    """Return means (q,) and Gaussian quantiles (20, q), scaled by the leave-one-out error."""
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 13))).fit(X, y)
    mean, std = model.predict(X_test), np.sqrt(-model[-1].best_score_)
    return mean, mean + std * ndtri(CRPS_LEVELS)[:, None]


def predict_with_forest(X: Array, y: Array, X_test: Array) -> tuple[Array, Array]:
    """Return means (q,) and quantiles (20, q) of y, weighted by leaf membership."""
    from sklearn.ensemble import RandomForestRegressor

    forest = RandomForestRegressor(150, min_samples_leaf=3, max_features=0.5, random_state=0)
    train_leaves = forest.fit(X, y).apply(X)
    quantiles = []
    for leaves in forest.apply(X_test):
        shares_leaf = train_leaves == leaves
        weights = (shares_leaf / shares_leaf.sum(axis=0)).mean(axis=1)
        quantiles.append(np.quantile(y, CRPS_LEVELS, weights=weights, method="inverted_cdf"))
    return forest.predict(X_test), np.transpose(quantiles)


def predict_with_catboost(train: pl.DataFrame, test: pl.DataFrame) -> Array:
    from catboost import CatBoostRegressor

    def extract_rows(frame: pl.DataFrame) -> list[tuple]:
        return frame[:, :-1].with_columns(pl.selectors.string().fill_null("missing")).rows()

    categorical = [index for index, dtype in enumerate(train.dtypes[:-1]) if dtype == pl.String]
    model = CatBoostRegressor(verbose=False, allow_writing_files=False, cat_features=categorical)
    return model.fit(extract_rows(train), get_target(train)).predict(extract_rows(test))


def compute_peer_scores(frame: pl.DataFrame) -> PeerScores:
    """Score each peer on the pooled test rows of the folds. CatBoost has no quantiles."""
    X, y, folds = encode_features(frame), get_target(frame), list(iterate_folds(len(frame)))
    observed, scores = np.concatenate([y[test] for _, test in folds]), {}
    for name, predict in (("ridge", predict_with_ridge), ("forest", predict_with_forest)):
        predictions = [predict(X[train], y[train], X[test]) for train, test in folds]
        mean, quantiles = map(np.hstack, zip(*predictions, strict=True))
        crps = compute_quantile_crps(observed, quantiles)
        scores[name] = {"rmse": compute_rmse(observed, mean), "crps": crps}
    mean = np.hstack([predict_with_catboost(frame[train], frame[test]) for train, test in folds])
    return scores | {"catboost": {"rmse": compute_rmse(observed, mean)}}


def load_peer_scores(name: str, frame: pl.DataFrame) -> PeerScores:
    inputs = [encode_features(frame), get_target(frame)]
    compute = partial(compute_peer_scores, frame)
    return load_or_compute(f"table {name}", ["scikit-learn", "catboost"], inputs, compute)
