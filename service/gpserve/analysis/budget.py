"""Sample sizes that fit a budget of floating-point operations.

The counts follow from a model's size and never from a timing, so a result is reproducible.
"""


def count_affordable(budget: float, item_operations: float, min_count: int, max_count: int) -> int:
    """`budget` / `item_operations`, clipped to [`min_count`, `max_count`]."""
    return int(min(max_count, max(min_count, budget / item_operations)))


def round_down_to_power_of_two(count: int) -> int:
    return 1 << (count.bit_length() - 1)
