"""The limits in the settings, checked on sizes and estimates before any work starts."""

import math
from typing import TYPE_CHECKING

from gpserve.errors import TooLarge
from gpserve.gp.training.grid_search import DEFAULT_AXIS_SIZE
from gpserve.operations.request import OperationRequest
from gpserve.operations.spec import Resources
from gpserve.schemas.base import Schema
from gpserve.schemas.kernels import Combination, KernelChoice
from gpserve.schemas.training import Grid

if TYPE_CHECKING:  # Workers import this module, and need not load pydantic-settings.
    from gpserve.settings import Settings

# The memory that a cell of a file takes while it is parsed.
_PARSED_CELL_BYTES = 24


class Limits:
    def __init__(self, settings: Settings, memory_bytes: int) -> None:
        """`memory_bytes` is the most that one operation may use."""
        self._settings = settings
        self._memory_bytes = memory_bytes
        # A prediction with at most this many numbers in its input and result passes every check.
        self.max_unchecked_cells = min(
            settings.max_rows, settings.max_features, settings.max_cells, settings.max_answer_cells
        )
        # A small compressed file may expand to more than the memory holds.
        self.max_file_cells = min(settings.max_cells, memory_bytes // _PARSED_CELL_BYTES)

    def check_count(self, setting: str, count: int, template: str, hint: str) -> None:
        """Raises if `count` is over the setting. `template` is a sentence with `{}` for `count`."""
        if count > (limit := getattr(self._settings, setting)):
            raise TooLarge(
                f"{template.format(f'{count:,}')}, over the limit of {limit:,}. {hint}, "
                f"or raise GPSERVE_{setting.upper()}."
            )

    def check_request[Options: Schema](self, request: OperationRequest[Options]) -> None:
        for table in (request.X, request.y):
            if table is not None:
                self.check_table_size(table.field, len(table), len(table.names))
        self.check_options(request.options)

    def check_options(self, options: Schema) -> None:
        fields = vars(options)  # `getattr` of a missing attribute is slow on a pydantic model.
        if kernel := fields.get("kernel"):
            self.check_kernel(kernel)
        if (search := fields.get("search")) and search.grid:
            cell_count = math.prod(count_grid_values(search.grid))
            hint = "Try fewer values over more `rounds`"
            self.check_count("max_grid_cells", cell_count, "search.grid has {} combinations", hint)
        if imputer := fields.get("imputer"):
            self.check_options(imputer)

    def check_table_size(self, subject: str, row_count: int, column_count: int) -> None:
        hint = "Send fewer"
        self.check_count("max_rows", row_count, subject + " has {} rows", hint)
        self.check_count("max_features", column_count, subject + " has {} columns", hint)
        self.check_count("max_cells", row_count * column_count, subject + " has {} cells", hint)

    def check_targets(self, target_count: int) -> None:
        hint = "Split them between models"
        self.check_count("max_targets", target_count, "There are {} targets", hint)

    def check_kernel(self, kernel: KernelChoice) -> None:
        members, depth, term_count = [kernel], 0, 0
        while members:
            combinations = [member for member in members if isinstance(member, Combination)]
            term_count += len(members) - len(combinations)
            depth += bool(combinations)
            members = [member for combination in combinations for member in combination.of]
        self.check_count("max_kernel_depth", depth, "kernel nests {} deep", "Flatten it")
        self.check_count("max_kernel_terms", term_count, "kernel has {} terms", "Use fewer")

    def check_memory(self, required_bytes: int, subject: str, hint: str) -> None:
        if required_bytes > self._memory_bytes:
            raise TooLarge(
                f"{subject} would need {_format_bytes(required_bytes)} of memory, and the service "
                f"has {_format_bytes(self._memory_bytes)} for it. {hint}, or give the service "
                "more memory."
            )

    def check_work(self, seconds: float, subject: str, hint: str) -> None:
        template = subject + " would take an estimated {} CPU-seconds"
        self.check_count("max_work_seconds", math.ceil(seconds), template, hint)

    def allows_resources(self, resources: Resources) -> bool:
        return (
            resources.memory_bytes <= self._memory_bytes
            and resources.seconds <= self._settings.max_work_seconds
        )


def count_grid_values(grid: Grid) -> tuple[int, ...]:
    """The lengths of the kernel, lengthscale, variance and noise axes."""
    axes = (grid.lengthscale, grid.variance, grid.noise)
    lengths = (len(axis) if axis else DEFAULT_AXIS_SIZE for axis in axes)
    return len(grid.kernel) if grid.kernel else 1, *lengths


def _format_bytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
