import numpy as np
import pytest

from tests.preprocessing.helpers import infer_json_encoding

DAYS = np.datetime64("2015-01-05") + np.arange(0, 3300, 11)


def infer_feature_names(other_dates):
    X = {"other": other_dates.astype("datetime64[D]"), "day": DAYS}
    X = {name: dates.astype(str).tolist() for name, dates in X.items()}
    return infer_json_encoding(X, np.sin(np.arange(len(DAYS))).tolist())[0].names


@pytest.mark.parametrize("unit", ["W", "M", "3M", "Y"])
def test_start_of_calendar_period_is_omitted(unit):
    assert infer_feature_names(DAYS.astype(f"datetime64[{unit}]")) == ("day",)


def test_date_of_latest_event_is_kept():
    repairs = DAYS[[0, 20, 31, 70, 95, 140, 181, 200, 260]]
    latest_repairs = repairs[np.searchsorted(repairs, DAYS, "right") - 1]
    assert infer_feature_names(latest_repairs) == ("other", "day")
