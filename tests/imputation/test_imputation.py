from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import IterativeImputer, KNNImputer

from gpserve.errors import InvalidInput
from gpserve.imputation import stacking
from gpserve.imputation.table_imputation import (
    Imputer,
    flatten_to_columns,
    impute_model_features,
)
from gpserve.preprocessing.encoding_inference import describe_columns
from gpserve.preprocessing.features import Feature
from gpserve.schemas.imputation import ModelImputeOptions
from gpserve.schemas.training import FitOptions
from gpserve.tables import from_json
from tests.imputation.helpers import (
    NAN,
    create_imputer,
    generate_nonlinear_table,
    impute_request,
    mask_at_random,
    mask_columns,
    score_imputer,
)


def test_rmse_is_below_scikit_learn_and_intervals_are_calibrated(rng):
    expected = generate_nonlinear_table(rng, 400)
    X = mask_at_random(expected, rng)
    rmse, coverage = score_imputer(create_imputer(X), X, expected)
    for peer in (IterativeImputer(max_iter=50), KNNImputer()):
        assert rmse < 0.85 * np.sqrt(np.mean((peer.fit_transform(X) - expected)[np.isnan(X)] ** 2))
    assert 0.9 <= coverage <= 0.98


@pytest.mark.parametrize(
    ("missing_columns", "max_rmse"), [([2], 0.25), ([0, 2], 1.3), ([0, 1, 2, 3], 1.3)]
)
def test_intervals_are_calibrated_for_columns_complete_in_training(rng, missing_columns, max_rmse):
    imputer = create_imputer(generate_nonlinear_table(rng, 300))
    expected = generate_nonlinear_table(rng, 400)
    rmse, coverage = score_imputer(imputer, mask_columns(expected, missing_columns), expected)
    assert rmse < max_rmse
    assert 0.9 <= coverage <= 0.99


def test_replicates_do_not_leak_the_target(rng):
    group = rng.integers(0, 5, 600)
    expected = np.c_[group, group % 2, np.sin(3 * group) + 0.3 * rng.normal(size=600)]
    rmse, coverage = score_imputer(
        create_imputer(expected[:400]), mask_columns(expected[400:], [2]), expected[400:]
    )
    assert rmse < 0.35
    assert coverage >= 0.9
    X = mask_at_random(expected, rng)
    assert (create_imputer(X).impute_rows(X)[1] <= np.ptp(expected, axis=0) ** 2 * 1.5).all()


def test_result_is_independent_of_batch_and_thread(rng):
    training = mask_at_random(generate_nonlinear_table(rng, 100), rng, 0.1)
    X = mask_at_random(generate_nonlinear_table(rng, 12), rng, 0.5)
    normals = rng.normal(size=(3, 1, 4))
    first, second = create_imputer(training), create_imputer(training)
    with ThreadPoolExecutor(4) as pool:
        single_row_results = list(pool.map(second.impute_rows, X[:, None]))
    assert_allclose(
        np.concatenate(single_row_results, axis=1), first.impute_rows(X), rtol=1e-7, atol=1e-9
    )
    assert_allclose(
        second.sample_completions(X[5:6], normals),
        first.sample_completions(X, normals)[:, 5:6],
        atol=1e-7,
    )


def test_result_is_invariant_to_units(rng):
    X = mask_at_random(generate_nonlinear_table(rng, 80), rng)
    units = np.array([1e5, 1.0, 1e-6, 1.0])
    values, variances = create_imputer(X).impute_rows(X)
    scaled, scaled_variances = create_imputer(X * units).impute_rows(X * units)
    assert_allclose(scaled / units, values, atol=0.01)
    assert_allclose(scaled_variances / units**2, variances, rtol=0.05)


def test_missing_cells_of_a_row_are_sampled_jointly(rng):
    a = rng.normal(size=200)
    imputer = create_imputer(np.c_[a, -a + 0.1 * rng.normal(size=200), rng.normal(size=200)])
    row = np.array([[NAN, NAN, 0.5]])
    draws = imputer.sample_completions(row, rng.normal(size=(4000, 1, 3)))[:, 0]
    values, variances = imputer.impute_rows(row)
    assert np.corrcoef(draws[:, :2].T)[0, 1] < -0.95
    assert_allclose(draws.mean(axis=0), values[0], atol=0.06)
    assert_allclose(draws.var(axis=0), variances[0], rtol=0.1)


def test_only_incomplete_columns_are_fitted_and_only_once(rng, monkeypatch):
    fit_spy = Mock(wraps=stacking.fit_column_gp)
    monkeypatch.setattr(stacking, "fit_column_gp", fit_spy)
    X = rng.normal(size=(100, 8))
    X[:, :5] = mask_at_random(X[:, :5], rng, 0.4)
    imputer = create_imputer(X, kernel="matern12")
    imputer.impute_rows(X)
    imputer.impute_rows(X[:9])
    assert imputer.nbytes > 5 * 8 * 50**2
    assert [call.args[4].options.kernel for call in fit_spy.call_args_list] == ["matern12"] * 5


def test_wide_table_is_imputed_from_associated_columns(rng):
    expected = rng.normal(size=(150, 3)) @ rng.normal(size=(3, 200)) + 0.2 * rng.normal(
        size=(150, 200)
    )
    X = expected.copy()
    X[:, :4] = mask_at_random(X[:, :4], rng, 0.3)
    rmse, coverage = score_imputer(create_imputer(X), X, expected)
    assert rmse < 0.3
    assert coverage >= 0.9
    with pytest.raises(InvalidInput, match="this wide"):
        create_imputer(X, kernel={"type": "se", "features": ["x1"]}).impute_rows(X)


def test_subsampling_keeps_the_rows_of_a_sparse_column(rng):
    expected = generate_nonlinear_table(rng, 200_000)
    X = expected.copy()
    X[200:, 2] = NAN
    errors = (create_imputer(X).impute_rows(X[200:600])[0] - expected[200:600])[:, 2]
    # The noise in the table alone puts this quantile near 0.18.
    assert np.quantile(np.abs(errors), 0.9) < 0.25


def test_imputation_is_accurate_beyond_the_exact_solver_row_limit(rng):
    imputer = create_imputer(generate_nonlinear_table(rng, 2500), kernel="se")
    expected = generate_nonlinear_table(rng, 300)
    rmse, coverage = score_imputer(imputer, mask_columns(expected, [2]), expected)
    assert rmse < 0.15
    assert coverage >= 0.9


def test_counts_and_fractions_stay_within_bounds(rng):
    x = rng.normal(size=150)
    expected = np.c_[rng.poisson(np.exp(2 * x - 1)), np.clip(0.5 + 0.4 * x, 0, 1)]
    X = np.c_[x, mask_at_random(expected, rng, 0.3)]
    result = impute_request(np.where(np.isnan(X), None, X).tolist(), n_samples=20)
    tables = np.array([result["X"], *result["samples"]])
    assert tables[..., 1:].min() >= 0
    assert tables[..., 2].max() <= 1


def test_linear_trend_is_extrapolated():
    result = impute_request([[x, 2 * x if x < 9 else None] for x in range(1, 10)])
    assert result["X"][-1][1] == pytest.approx(18, abs=0.5)


def test_categories_are_imputed_and_sampled_jointly_with_numbers(rng):
    category = rng.integers(0, 7, 210)
    X = [["abcdefg"[k], 10.0 * k + rng.normal()] for k in category]
    result = impute_request(
        [*X, [None, 20.0], [None, 60.0], ["b", None], [None, None]], n_samples=200, seed=1
    )
    assert [row[0] for row in result["X"][-4:-2]] == ["c", "g"]
    assert result["X"][-2][1] == pytest.approx(10, abs=1.5)
    assert result["variance"][-4][0] < 0.2 < 0.7 < result["variance"][-1][0]
    draws = [sample[-1] for sample in result["samples"]]
    assert len({label for label, _ in draws}) == 7
    assert np.median([abs(size - 10 * "abcdefg".index(label)) for label, size in draws]) < 2


def test_observed_cells_are_returned_unchanged():
    columns = {
        "id": [2**62 + i for i in range(6)],
        "run": [f" r{i}" for i in range(5)] + [None],
        "day": ["13/01/2024", "14/01/2024", None, "16/01/2024", "17/01/2024", "18/01/2024"],
        "on": [True, True, None, True, True, False],
        "code": [7, 7, 7, None, 7, 9],
        "x": [1, 2.0, 3, None, 5, 0.1 + 0.2],
    }
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    result = impute_request(records, ignore=["id"], categorical=["code"])
    for original, imputed, variance in zip(records, result["X"], result["variance"], strict=True):
        for name, cell in original.items():
            if cell is not None or name == "run":
                assert (repr(imputed[name]), variance[name]) == (repr(cell), 0)
            else:
                assert variance[name] > 0
    assert "2024-01-13" <= result["X"][2]["day"] <= "2024-01-18"
    assert (type(result["X"][2]["on"]), len(result["X"][2]["day"])) == (bool, 10)
    assert result["X"][3]["code"] == 7
    assert '"run" was left out' in result["notes"][0]


def test_file_is_returned_as_columns():
    result = impute_request(
        "zip;n;x\n007;1;1,5\n008;2;NA\n009;3;3,5\n", ignore=["zip"], n_samples=1
    )
    columns = flatten_to_columns(result)
    assert list(columns) == ["zip", "n", "x", "x_variance", "x_sample_1"]
    assert (columns["zip"], repr(columns["n"])) == (["007", "008", "009"], "[1, 2, 3]")
    assert columns["x"] == [1.5, pytest.approx(2.5, abs=0.3), 3.5]


def test_seed_reproduces_the_samples():
    X = [1.0, None, 3.0, 2.5]
    first = impute_request(X, n_samples=2)
    assert first["samples"] == impute_request(X, n_samples=2, seed=first["seed"])["samples"]
    assert first["samples"][0][1] != first["samples"][1][1]


def test_model_imputes_a_flat_point_and_preserves_extra_columns(rng):
    a = rng.normal(size=60)
    encoding, X = describe_columns(from_json({"a": a.tolist(), "b": (2 * a).tolist()}), None)
    imputer, options = Imputer(X, encoding.features, FitOptions()), ModelImputeOptions()
    point = impute_model_features(imputer, encoding, from_json([0.5, None]), options)
    assert point["X"] == [0.5, pytest.approx(1, abs=0.02)]
    record = impute_model_features(
        imputer, encoding, from_json([{"B": 1, "y": None, "a": None}]), options
    )
    assert record["X"] == [{"B": 1, "y": None, "a": pytest.approx(0.5, abs=0.02)}]


def test_grid_search_selects_the_kernel(rng):
    expected = generate_nonlinear_table(rng, 120)
    X = expected.copy()
    X[:30, 2] = NAN
    imputer = create_imputer(X, search={"score": "cv_rmse", "grid": {"kernel": ["se", "matern52"]}})
    assert score_imputer(imputer, X, expected)[0] < 0.5 * expected[:, 2].std()


def test_error_names_the_empty_column():
    with pytest.raises(InvalidInput, match='Column "b" has no values'):
        impute_request({"a": [1, 2], "b": [None, None]})


CELLS = st.sampled_from([None, 0, 1, -3.5, 1e60, -1e60, 1e-200, 1.8e12])


@pytest.mark.filterwarnings("error")
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS, st.sampled_from([None, "a", "b"])), max_size=5))
def test_any_small_table_gives_finite_results(rows):
    rows = [[1, 0, "a"], *map(list, rows)]
    result = impute_request(rows, n_samples=1, seed=0)
    for table in (result["X"], result["samples"][0]):
        assert np.isfinite(np.array([row[:2] for row in table], dtype=float)).all()
        assert {row[2] for row in table} <= {"a", "b"}
    variances = np.array(result["variance"])
    assert np.isfinite(variances).all()
    assert_array_equal(variances[np.not_equal(np.array(rows, dtype=object), None)], 0)
    assert (variances >= 0).all()


def test_bounded_samples_match_the_imputed_moments(rng):
    X = np.c_[rng.integers(10, size=400), rng.normal(size=400), rng.exponential(size=400)]
    imputer, row = create_imputer(X), np.array([[NAN, 0.0, NAN]])
    (mean,), (variance,) = imputer.impute_rows(row)
    draws = imputer.sample_completions(row, rng.normal(size=(200_000, 1, 3)))[:, 0]
    assert (draws[:, 0].min(), draws[:, 0].max()) == (0, 9)
    assert draws[:, 2].min() >= 0
    assert_allclose(draws.mean(axis=0), mean, rtol=0.03)
    assert_allclose(draws.var(axis=0), variance, rtol=0.05)


def test_precomputed_imputation_gives_the_same_samples(rng):
    category = rng.integers(3, size=80)
    X = mask_at_random(np.c_[category, category + rng.normal(size=80), rng.normal(size=80)], rng)
    features = [Feature("k", "category", ("p", "q", "r")), *(Feature(n, "number") for n in "ab")]
    imputer, normals = Imputer(X, features, FitOptions()), rng.normal(size=(5, *X.shape))
    from_imputed = imputer.sample_completions(X, normals, imputer.impute_rows(X))
    assert_allclose(from_imputed, imputer.sample_completions(X, normals), atol=1e-7)


def test_single_observation_gives_a_nonzero_variance():
    result = impute_request([[1, None], [2, 5], [3, None]])
    assert result["X"][0] == pytest.approx([1, 5])
    assert result["variance"][0] == [0, 25]


def test_booleans_in_a_file_keep_their_spelling():
    result = impute_request("on,v\nTRUE,9\nFALSE,1\n,8.5\nTRUE,8\nFALSE,2\n", n_samples=3, seed=0)
    assert result["X"]["on"] == ["TRUE", "FALSE", "TRUE", "TRUE", "FALSE"]
    assert {sample["on"][2] for sample in result["samples"]} <= {"TRUE", "FALSE"}


def test_result_is_invariant_to_column_order(rng):
    columns = dict(zip("abcd", generate_nonlinear_table(rng, 50).T.tolist(), strict=True))
    for name in "abc":
        columns[name][0] = None
    first, second = impute_request(columns), impute_request(dict(reversed(columns.items())))
    for name in "abc":
        assert second["X"][name] == pytest.approx(first["X"][name], abs=1e-5)
        assert second["variance"][name] == pytest.approx(first["variance"][name], rel=1e-4)
