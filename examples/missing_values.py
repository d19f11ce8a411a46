"""A table with missing values: drop a feature, impute another, choose a kernel, and predict.

python examples/missing_values.py penguins.csv figure.png [--url http://127.0.0.1:8000]

The Palmer penguins (Gorman, Williams and Fraser; Horst, Hill and Gorman) are
inst/extdata/penguins.csv in https://github.com/allisonhorst/palmerpenguins.
"""

import argparse

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from gpserve import Client

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", help="the CSV file of penguins")
parser.add_argument("figure", help="where to save the figure")
parser.add_argument("--url", default="http://127.0.0.1:8000")
arguments = parser.parse_args()

# Mask a third of the flipper lengths, and hold out a quarter of the rows as the test set.
TARGET, MASKED_FEATURE, rng = "body_mass_g", "flipper_length_mm", np.random.default_rng(0)
complete = pl.read_csv(arguments.data, null_values="NA").drop_nulls([TARGET, MASKED_FEATURE])
complete = complete[rng.permutation(len(complete))]
is_masked, test_count = rng.random(len(complete)) < 1 / 3, len(complete) // 4
masked = complete.with_columns(complete[MASKED_FEATURE].set(pl.Series(is_masked), None))
test, train = masked[:test_count], masked[test_count:]

client = Client(arguments.url)
options = {"name": "penguins", "target": TARGET}
relevance = client.train(train, **options).summary.targets[0].relevance
selected_features = client.train(train, select=True, **options).summary.features
print("dropped:", ", ".join(name for name in relevance if name not in selected_features))

search = {"score": "cv_rmse", "folds": 10, "grid": {"kernel": ["se", "matern52"]}}
model = client.train(train, features=selected_features, search=search, **options)
(summary,) = model.summary.targets
print("chosen:", summary.kernel.type)

# The model's own imputers, fitted to its training rows, impute the test set's missing cells.
imputation, prediction, (score,) = (
    model.impute(test),
    model.predict(test),
    model.score(test).targets,
)
print(f"test RMSE {score.rmse:.0f} g, coverage {score.coverage:.0%}")

figure = Figure(figsize=(9, 6.5), layout="constrained")
relevance_axes, imputation_axes, search_axes, prediction_axes = figure.subplots(2, 2).ravel()
names = sorted(relevance, key=relevance.get)
bars = relevance_axes.barh(names, [relevance[name] for name in names])
relevance_axes.bar_label(
    bars, ["" if name in selected_features else "dropped" for name in names], padding=4
)
relevance_axes.set(title="Relevance")

is_missing = is_masked[:test_count]
true_lengths = complete[MASKED_FEATURE].to_numpy()[:test_count][is_missing]
imputed_lengths = imputation.X[MASKED_FEATURE][is_missing]
imputation_axes.errorbar(
    true_lengths,
    imputed_lengths,
    1.96 * np.sqrt(imputation.variance[MASKED_FEATURE][is_missing]),
    fmt="C1.",
    lw=0.5,
)
imputation_axes.axline([true_lengths.mean()] * 2, slope=1, color="black", linewidth=0.6)
imputation_axes.set(title="Flipper length (mm)", xlabel="hidden", ylabel="imputed")

# The scores are nested as kernel, lengthscale, noise. Show each lengthscale at its best noise.
first_round = summary.search.rounds[0]
for name, scores in zip(first_round.grid.kernel, np.array(first_round.scores, float), strict=True):
    search_axes.loglog(first_round.grid.lengthscale, np.nanmin(scores, axis=1), ".-", label=name)
search_axes.set(title="10-fold search", xlabel="lengthscale (standardised)", ylabel="RMSE (g)")
search_axes.set_yscale("linear")
search_axes.legend(frameon=False)

mass, half_width = test[TARGET].to_numpy(), (prediction.upper - prediction.lower) / 2
for rows, style, label in (
    (~is_missing, "C0.", "flipper known"),
    (is_missing, "C1.", "flipper missing"),
):
    prediction_axes.errorbar(
        mass[rows], prediction.mean[rows], half_width[rows], fmt=style, lw=0.4, label=label
    )
prediction_axes.axline([mass.mean()] * 2, slope=1, color="black", linewidth=0.6)
prediction_axes.set(title="Body mass of the test set (g)", xlabel="observed", ylabel="predicted")
prediction_axes.legend(frameon=False)
figure.savefig(arguments.figure, dpi=90)
