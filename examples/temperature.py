"""Daily maximum temperature from 50 days: the default model, then kernels chosen by hand.

python examples/temperature.py seattle-weather.csv figure.png [--url http://127.0.0.1:8000]

The file needs the columns date (year first) and temp_max, over three years or more. NOAA's record
for Seattle is data/seattle-weather.csv in https://github.com/vega/vega-datasets.
"""

import argparse

import numpy as np
import polars as pl
from matplotlib.dates import DateFormatter, YearLocator
from matplotlib.figure import Figure

from gpserve import Client

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", help="the CSV file of daily weather")
parser.add_argument("figure", help="where to save the figure")
parser.add_argument("--url", default="http://127.0.0.1:8000")
arguments = parser.parse_args()

weather = pl.read_csv(arguments.data, try_parse_dates=True).select("date", "temp_max").sort("date")
past, future = weather[:730], weather[730:]
training_rows = past[np.random.default_rng(0).choice(len(past), 50, replace=False)]

client = Client(arguments.url)
figure = Figure(figsize=(11, 8), layout="constrained")
(backtest_axes, default_axes), *axes_rows = figure.subplots(3, 2, width_ratios=(1, 2.6))


def draw_forecast(axes, title, prediction, colour):
    axes.scatter(*weather, s=2, color="0.6", linewidths=0)
    axes.scatter(*training_rows, s=12, color="black", zorder=3)
    axes.fill_between(weather["date"], prediction.lower, prediction.upper, fc=colour, alpha=0.15)
    axes.axvline(future["date"][0], color="black", linewidth=0.6)
    axes.set(title=f"{title}: mean and 95% interval", ylabel="°C", xmargin=0)
    axes.xaxis.set(major_locator=YearLocator(), major_formatter=DateFormatter("%Y"))


# Step 1: the defaults. The only date is time, so the service looks for a trend and seasons.
default_model = client.train(training_rows, name="temperature", target="temp_max")
backtest = default_model.summary.targets[0].backtest
default_rmse = default_model.score(future).targets[0].rmse
print(*default_model.summary.notes, sep="\n")
print(f"default: backtest RMSE {backtest.rmse:.1f} °C, RMSE in later years {default_rmse:.1f} °C")
prediction = default_model.predict(weather)
draw_forecast(default_axes, "default", prediction, "C2")
default_axes.plot(weather["date"], prediction.mean, "C2")
errors = {"naive": backtest.naive_rmse, "backtest": backtest.rmse, "later years": default_rmse}
backtest_axes.bar(list(errors), list(errors.values()), color=["0.7", "C2", "C2"])
backtest_axes.set(title="default: RMSE", ylabel="°C")

# Step 2: two named kernels, each fitted by a grid search and by its gradient.
# A date is measured in days. The lengthscale of `periodic` has no unit.
kernels = [
    ({"type": "se"}, np.geomspace(5, 500, 50)),
    ({"type": "periodic", "period": 365.25}, np.geomspace(0.1, 10, 50)),
]
variances, noises = np.geomspace(3, 1000, 50), np.geomspace(1, 100, 50)
results = {}
for (kernel, lengthscales), (surface_axes, forecast_axes) in zip(kernels, axes_rows, strict=True):
    grid = {"lengthscale": lengthscales, "variance": variances, "noise": noises}
    options = {"name": "temperature", "target": "temp_max", "kernel": kernel, "noise": "constant"}
    searched = client.train(training_rows, search={"grid": grid, "rounds": 1}, **options)
    learned = client.train(training_rows, **options)

    # The scores are nested as lengthscale, variance, noise. Show each cell at its best variance.
    scores = np.array(searched.summary.targets[0].search.rounds[0].scores, float).max(axis=1)
    levels = scores.max() + np.arange(-20, 1, 2)
    surface_axes.contourf(lengthscales, noises, scores.T, levels, cmap="Greys", alpha=0.35)
    surface_axes.set(xscale="log", yscale="log", xlabel="lengthscale", ylabel="noise (°C²)")
    surface_axes.set_title(f"{kernel['type']}: log likelihood")

    for method, model in (("grid", searched), ("gradient", learned)):
        (summary,), (score,) = model.summary.targets, model.score(future).targets
        results[kernel["type"], method] = summary.log_marginal_likelihood, score.rmse
        colour, marker, line = ("C1", "o", "-") if method == "grid" else ("C0", "+", "--")
        surface_axes.scatter(
            summary.kernel.lengthscale, summary.noise.variance, 70, colour, marker=marker
        )
        prediction = model.predict(weather)
        forecast_axes.plot(weather["date"], prediction.mean, colour + line, label=method)
    draw_forecast(forecast_axes, kernel["type"], prediction, colour)

for (name, method), (likelihood, rmse) in results.items():
    print(f"{name}, {method}: log likelihood {likelihood:.2f}, RMSE in later years {rmse:.1f} °C")
figure.legend(
    *forecast_axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
)
figure.savefig(arguments.figure, dpi=90)
