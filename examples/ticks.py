"""Tick counts four weeks ahead, by the default model and by two that are built by hand.

python examples/ticks.py ticks.csv figure.png [--predictor COLUMN] [--url http://127.0.0.1:8000]

The file needs the columns datetime, site_id and observation. The NEON Ecological Forecasting
Challenge publishes lone star tick nymphs per 1600 m² at nine sites in that form, at
https://sdsc.osn.xsede.org/bio230014-bucket01/challenges/targets/project_id=neon4cast/duration=P1W/ticks-targets.csv.gz
"""

import argparse
from datetime import date, timedelta
from itertools import product

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy.special import ndtri

from gpserve import Client

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", help="the CSV file of counts")
parser.add_argument("figure", help="where to save the figure")
parser.add_argument("--predictor", help="a further column to use, such as greenness")
parser.add_argument("--url", default="http://127.0.0.1:8000")
arguments = parser.parse_args()

START, LEVELS = date(2021, 1, 4), np.arange(0.005, 1, 0.01)
day = pl.col("datetime").cast(pl.Date)
ticks = (
    pl.read_csv(arguments.data, try_parse_dates=True, null_values="NA", infer_schema_length=None)
    .drop_nulls("observation")
    .with_columns(
        year=day.dt.iso_year(),
        week=day.dt.week(),
        season=(2 * np.pi * day.dt.week() / 106).sin() ** 2,
        origin=(day - START).dt.total_days() // 28,
        log=pl.col("observation").log1p(),
    )
)
predictors = [arguments.predictor] if arguments.predictor else []
file_features, features = ["datetime", "site_id", *predictors], ["week", "season", *predictors]
client = Client(arguments.url)


def train_default_model(rows):
    """Step 1: one model of all sites, from the file's own columns."""
    return client.train(rows[file_features], rows["observation"], name="ticks")


def train_site_model(rows, noise):
    """Step 2: a model of one site, with features, a transform and a noise model chosen by hand."""
    options = {"kernel": "stationary", "transform": "log1p", "noise": noise}
    return client.train(rows[features], rows["observation"], name="ticks-site", **options)


def forecast_quantiles(method, default_model, history, future):
    """Quantiles of log(y + 1) at one site, shape (levels, future rows)."""
    if method == "default":
        return np.log1p(default_model.predict(future[file_features], quantiles=LEVELS).quantiles)
    if method != "same week":
        model = train_site_model(history, method)
        return np.log1p(model.predict(future[features], quantiles=LEVELS).quantiles)
    # The mean of that week in earlier years, or of the nearest week that was sampled.
    earlier = history.filter(pl.col("year") < future["year"].min())
    weeks = earlier.group_by("week").agg(pl.col("log").mean(), variance=pl.col("log").var())
    nearest = [weeks.sort((pl.col("week") - k).abs(), "week")["log"][0] for k in future["week"]]
    return np.maximum(nearest + np.sqrt(weeks["variance"].mean()) * ndtri(LEVELS)[:, None], 0)


# Every four weeks after 2020, the models are trained on all earlier rows.
colours = {"same week": "0.7", "default": "C2", "constant": "C0", "heteroskedastic": "C1"}
records = []
for (origin,), four_weeks in ticks.filter(day >= START).group_by("origin"):
    history = ticks.filter(pl.col("origin") < origin)
    default_model = train_default_model(history)
    for ((site,), future), method in product(four_weeks.group_by("site_id"), colours):
        quantiles = forecast_quantiles(method, default_model, history.filter(site_id=site), future)
        observed = future["log"].to_numpy()
        quantile_errors = observed - quantiles
        crps = 2 * np.mean(quantile_errors * (LEVELS[:, None] - (quantile_errors < 0)), axis=0)
        errors = observed - np.median(quantiles, axis=0)
        records += [(site, method, *pair) for pair in zip(crps, errors, strict=True)]

forecasts = pl.DataFrame(records, ["site", "method", "crps", "error"], orient="row")
metrics = {"CRPS": pl.col("crps").mean(), "RMSE": (pl.col("error") ** 2).mean().sqrt()}
overall = forecasts.group_by("method", maintain_order=True).agg(**metrics)
by_site = forecasts.group_by("site", "method").agg(**metrics).sort("site")
for method, crps, rmse in overall.rows():
    print(f"{method}: CRPS {crps:.3f}, RMSE {rmse:.3f}")

figure = Figure(figsize=(11, 8), layout="constrained")
panels = figure.subplot_mosaic([["default"] * 2, ["constant", "heteroskedastic"], list(metrics)])
site = ticks["site_id"].mode().min()
rows = ticks.filter(site_id=site)


def draw_prediction(method, model, inputs, column, title):
    axes, colour = panels[method], colours[method]
    prediction = model.predict(inputs, outputs=["median", "lower", "upper"])
    axes.fill_between(inputs[column], prediction.lower, prediction.upper, fc=colour, alpha=0.2)
    axes.plot(inputs[column], prediction.median, colour)
    axes.scatter(rows[column], rows["observation"], color="black", s=8, clip_on=False)
    axes.set_yscale("symlog", linthresh=10)
    axes.set(title=f"{site}, {title}", ylabel="nymphs per 1600 m²")
    axes.set_ylim(0, 5 * rows["observation"].max())


first_day, last_day = rows.select(first=day.min(), last=day.max()).row(0)
dates = pl.date_range(first_day, last_day + timedelta(days=365), "1w", eager=True)
timeline = pl.DataFrame(
    {"datetime": dates, "site_id": site} | {name: rows[name].mean() for name in predictors}
)
draw_prediction("default", train_default_model(ticks), timeline, "datetime", "default model")
weekly_inputs = rows.group_by("week").agg(pl.col(features[1:]).mean()).sort("week")
for noise in ("constant", "heteroskedastic"):
    title = f"by ISO week, {noise} noise"
    draw_prediction(noise, train_site_model(rows, noise), weekly_inputs, "week", title)
for metric in metrics:
    axes = panels[metric]
    for k, (method, colour) in enumerate(colours.items()):
        sites, values = by_site.filter(method=method)["site", metric]
        axes.bar(np.arange(len(sites)) + 0.2 * (k - 1.5), values, 0.2, color=colour, label=method)
    axes.set(title=f"{metric} of log(y + 1)", xticks=range(len(sites)), xticklabels=sites)
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
figure.savefig(arguments.figure, dpi=90)
