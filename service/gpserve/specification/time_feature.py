"""Which feature is time."""

from collections.abc import Collection, Sequence

from gpserve.errors import InvalidInput
from gpserve.formatting import format_value
from gpserve.preprocessing.features import Feature, find_feature
from gpserve.schemas.training import TrainOptions


def find_time_column(
    features: Sequence[Feature], options: TrainOptions, log_columns: Collection[int] = ()
) -> int | None:
    """The feature that `time` names; by default the only date, or the only feature if numeric.

    A feature in `log_columns` is not time by default, because its steps have no fixed length.
    """
    if options.time is not None:
        return _find_named_column(features, options.time, options.log_features or ())
    dates = [k for k, feature in enumerate(features) if feature.type == "date"]
    if len(dates) == 1:
        return dates[0]
    is_only_feature = len(features) == 1 and features[0].type == "number"
    return 0 if is_only_feature and 0 not in log_columns else None


def _find_named_column(features: Sequence[Feature], name: str, log_features: Sequence[str]) -> int:
    subject = f"time is {format_value(name)}"
    column = find_feature(features, name, subject)
    if features[column].type == "category":
        raise InvalidInput(f"{subject}, which is a category. Name a date or a number.")
    if name in log_features:
        raise InvalidInput(
            f"{subject}, which is also in log_features, but periods and horizons need a linear "
            "scale. Remove it from one of them."
        )
    return column
