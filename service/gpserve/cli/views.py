"""Table views of the responses that the service offers only as JSON."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from gpserve.formatting import format_value

type Document = dict[str, Any]


class TableView(NamedTuple):
    columns: Mapping[str, Any]
    title: str = ""


def build_views(schema_name: str | None, document: Document) -> list[TableView]:
    """Return the tables for a terminal. A CSV, TSV or Parquet file gets only the first."""
    return _VIEW_BUILDERS.get(schema_name or "", _build_field_views)(document)


def _build_view(rows: Iterable[Document], keys: Iterable[str], title: str = "") -> TableView:
    row_list = list(rows)
    return TableView({key: [_format_cell(row.get(key)) for row in row_list] for key in keys}, title)


def _format_cell(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return ", ".join(value) if isinstance(value, list) else value


def _format_kernel(kernel: Document, nested: bool = False) -> str:
    if "of" not in kernel:
        modifiers = [name for name in ("separable", "additive") if kernel.get(name)]
        return " ".join([*modifiers, kernel["type"]])
    if kernel["type"] == "autoregressive":
        return f"autoregressive({', '.join(map(_format_kernel, kernel['of']))})"
    operator = " + " if kernel["type"] == "sum" else " × "
    expression = operator.join(_format_kernel(operand, nested=True) for operand in kernel["of"])
    return f"({expression})" if nested and kernel["type"] == "sum" else expression


def _describe_target(target: Document) -> Document:
    """How the target is modelled and, for two classes, which one a predicted mean refers to."""
    likelihood = target["likelihood"]
    description = {"target": target["name"], "likelihood": likelihood["type"]}
    if classes := likelihood.get("classes"):
        return description | {"mean": f"the probability of {format_value(classes[-1])}"}
    return description | {"transform": target["transform"], "outliers": len(target["outliers"])}


def _build_summary_views(summary: Document) -> list[TableView]:
    targets, features = summary["targets"], summary["columns"]
    fits = [
        {
            "target": target["name"],
            "kernel": _format_kernel(target["kernel"]),
            "noise": target["noise"]["type"],
            **{f"loo_{key}": score for key, score in target["loo"].items()},
            "noise_variance": target["noise"]["variance"],
            "solver": target["solver"],
        }
        for target in targets
    ]
    title = f"{summary['name']}, version {summary['version']}, {summary['rows']:,} rows"
    columns = dict(_build_view(features, ("name", "type", "missing", "min", "max")).columns)
    for target in targets:
        heading = f"relevance_{target['name']}" if len(targets) > 1 else "relevance"
        relevance = target["relevance"]
        columns[heading] = [round(relevance.get(feature["name"], 0.0), 3) for feature in features]
    fit_keys = dict.fromkeys(key for fit in fits for key in fit)
    choices = [_describe_target(target) for target in targets]
    choice_keys = dict.fromkeys(key for choice in choices for key in choice)
    views = [_build_view(fits, fit_keys, title), _build_view(choices, choice_keys, "Targets")]
    if backtests := [{"target": t["name"], **t["backtest"]} for t in targets if t.get("backtest")]:
        keys = ("target", "horizon", "rmse", "naive_rmse", "coverage")
        views.append(_build_view(backtests, keys, "Backtest: the error to expect of a forecast"))
    views.append(TableView(columns, "Features"))
    if metadata := summary.get("metadata"):
        views.append(TableView({"key": list(metadata), "value": [*metadata.values()]}, "Metadata"))
    return views


def _build_listing_views(key: str, listing: Document) -> list[TableView]:
    # The timestamp is truncated to seconds.
    rows = [row | {"created": row["created"] and row["created"][:19] + "Z"} for row in listing[key]]
    keys = ["name", "version", "created", "rows", "targets", "features"]
    keys += [optional for optional in ("metadata", "error") if any(r.get(optional) for r in rows)]
    return [_build_view(rows, keys)]


def _build_alias_views(listing: Document) -> list[TableView]:
    aliases = listing["aliases"]
    return [TableView({"alias": list(aliases), "version": list(aliases.values())})]


def _build_column_views(report: Document) -> list[TableView]:
    unusable = [{"name": name, "problem": reason} for name, reason in report["unusable"].items()]
    keys = ["name", "type", "missing", "min", "max", "typical"] + (["problem"] if unusable else [])
    return [_build_view([*report["columns"], *unusable], keys, f"{report['rows']:,} rows")]


def _build_calibration_views(calibration: Document) -> list[TableView]:
    titles = {
        "parameters": "Parameters",
        "noise": "Noise variance",
        "discrepancy": "Discrepancy variance",
    }
    keys = ("name", "mean", "median", "lower", "upper")
    return [
        _build_view(({"name": name, **row} for name, row in calibration[key].items()), keys, title)
        for key, title in titles.items()
        if calibration[key]
    ]


def _build_field_views(document: Document) -> list[TableView]:
    """The default view: one row for each leaf of the document, except the notes."""
    leaves = dict(_flatten_value({key: document[key] for key in document if key != "notes"}))
    return [TableView({"field": list(leaves), "value": list(leaves.values())})]


def _flatten_value(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the text of each leaf that is not null."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_value(item, (*path, str(key)))
    elif value is not None:
        yield ".".join(path), value if isinstance(value, str) else json.dumps(value)


_VIEW_BUILDERS: dict[str, Callable[[Document], list[TableView]]] = {
    "Summary": _build_summary_views,
    "ModelList": partial(_build_listing_views, "models"),
    "VersionList": partial(_build_listing_views, "versions"),
    "AliasList": _build_alias_views,
    "Columns": _build_column_views,
    "Calibration": _build_calibration_views,
}
