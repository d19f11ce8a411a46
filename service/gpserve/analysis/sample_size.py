"""The size of a Monte Carlo sample of the features, and its limits."""

from gpserve.analysis.budget import round_down_to_power_of_two
from gpserve.analysis.search_space import SearchSpace
from gpserve.errors import TooLarge

MAX_FREE_FEATURES = 2000
MAX_SAMPLE_CELLS = 2**24


def select_sample_count(
    space: SearchSpace, requested: int | None, default_count: int, target_count: int = 1
) -> int:
    """A power of 2, for a sample that holds all features and `target_count` outputs at once."""
    if (free_count := len(space.free_columns)) > MAX_FREE_FEATURES:
        raise TooLarge(
            f"{free_count:,} features vary, over the limit of {MAX_FREE_FEATURES:,}. Hold some "
            "fixed, with equal values in `bounds`."
        )
    column_count = max(len(space.dimensions), target_count)
    max_count = round_down_to_power_of_two(MAX_SAMPLE_CELLS // column_count)
    if requested is None:
        return round_down_to_power_of_two(min(default_count, max_count))
    if requested > max_count:
        raise TooLarge(
            f"n_samples is {requested:,}, over the limit of {max_count:,} for {column_count:,} "
            f"{'targets' if target_count > len(space.dimensions) else 'features'}. Request fewer."
        )
    return 1 << (requested - 1).bit_length()
