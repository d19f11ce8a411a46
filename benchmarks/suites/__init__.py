"""The suites, under the names that `make bench` accepts, in the order of the results page.

A suite is a generator of results. The first line of its docstring is its heading on the results
page, and the rest describes its method. A suite that has several cases runs only those for which
`Context.includes_case` is true, and reports aggregates only when it has run all of them.
"""

from collections.abc import Callable, Iterator

from benchmarks.harness import Context
from benchmarks.results import Result
from benchmarks.suites import (
    accuracy,
    difficult_inputs,
    forecasts,
    grids,
    imputation,
    large,
    likelihoods,
    multi_output,
    optimisation,
    real_tables,
    release,
    resilience,
    resources,
    serving,
    shapes,
    simulation,
    survey,
    training,
)

Suite = Callable[[Context], Iterator[Result]]

GROUPS: dict[str, dict[str, Suite]] = {
    "speed": {
        "training": training.measure_exact_training,
        "hetgpy": training.measure_heteroskedastic_training,
        "gpboost": training.measure_vecchia_training,
        "million": large.measure_million_rows,
        "forecast-speed": forecasts.measure_speed,
        "likelihood-speed": likelihoods.measure_speed,
        "grids": grids.measure_grid_search,
        "appending": resources.measure_appends,
        "steps": simulation.measure_step_time,
        "optimisation-steps": optimisation.measure_step_time,
        "serving": serving.measure_requests,
        "batches": serving.measure_batches,
        "client": serving.measure_client,
        "footprint": resources.measure_footprint,
        "imputation-speed": imputation.measure_speed,
        "release": release.compare_with_release,
        "variants": shapes.measure_model_variants,
        "shapes": shapes.measure_table_shapes,
        "survey": survey.measure_all_operations,
    },
    "accuracy": {
        "tables": real_tables.measure_core_tables,
        "more-tables": real_tables.measure_extra_tables,
        "difficult": difficult_inputs.measure_difficult_inputs,
        "defaults": accuracy.measure_default_accuracy,
        "forecasts": forecasts.measure_series,
        "time-and-space": forecasts.measure_time_and_space,
        "likelihoods": likelihoods.measure_accuracy,
        "published": accuracy.reproduce_published_results,
        "imputation": imputation.measure_accuracy,
        "large": large.measure_accuracy,
        "solver-change": large.measure_solver_changes,
        "simulators": simulation.measure_accuracy,
        "optimisation": optimisation.measure_accuracy,
        "curves": multi_output.measure_curves,
        "fidelity": multi_output.measure_fidelity,
    },
    "resilience": {
        "kills": resilience.measure_crash_recovery,
        "cluster": resilience.measure_cluster_faults,
        "soak": resilience.measure_sustained_load,
        "limits": resilience.measure_limit_rejections,
    },
}
SUITES = {name: suite for group in GROUPS.values() for name, suite in group.items()}
