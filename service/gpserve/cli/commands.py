"""The commands: `serve`, and one for each endpoint, with a flag for each of its options."""

from typing import Any

from gpserve.endpoints import Endpoint, Option
from gpserve.endpoints.generated import ENDPOINTS

# `serve` sends no request. Its flags are settings.
SERVE = Endpoint(
    method="",
    path="",
    summary="Run the service",
    options=(
        Option("host", "HOST", "The address to listen on. Default: 127.0.0.1."),
        Option("port", "PORT", "The port to listen on. Default: 8000."),
        Option("root_path", "PATH", "The path prefix behind a proxy, such as /tools/gp."),
        Option("store", "STORE", "A directory, or s3://bucket/prefix. Default: gpserve-store."),
        Option("workers", "N", "The number of processes that handle requests. Default: 1."),
        Option("scheduler", "ADDRESS", "A Dask scheduler, to train on its cluster."),
    ),
)

# Where a flag differs from the JSON field of the same name.
_FLAG_OVERRIDES: dict[str, dict[str, Any]] = {
    "bounds": {
        "metavar": "FEATURE=LOW,HIGH",
        "help": "A feature's range, or its categories. Repeat the flag for each feature.",
    },
    # The table comes from one file, so there is no separate `y`.
    "train.target": {"required": True, "help": "The columns to predict."},
}


def _apply_overrides(command_name: str, endpoint: Endpoint) -> Endpoint:
    options = (
        option._replace(
            **_FLAG_OVERRIDES.get(option.name, {}),
            **_FLAG_OVERRIDES.get(f"{command_name}.{option.name}", {}),
        )
        for option in endpoint.options
    )
    # The tabular form of a calibration is its samples, but the command shows its intervals.
    tabular = endpoint.tabular and command_name != "calibrate"
    return endpoint._replace(options=tuple(options), tabular=tabular)


# `impute` covers two endpoints: this one with --model, and "impute_table" without.
IMPUTE_FROM_MODEL = ENDPOINTS["impute"]
_ENDPOINTS_BY_COMMAND = ENDPOINTS | {"impute": ENDPOINTS["impute_table"]}

COMMANDS = {"serve": SERVE} | {
    name.replace("_", "-"): _apply_overrides(name, endpoint)
    for name, endpoint in _ENDPOINTS_BY_COMMAND.items()
    if name != "impute_table"
}
