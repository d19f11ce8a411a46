"""A prior, a posterior, and what each hyperparameter does to it.

python examples/first_steps.py figure.png [--url http://127.0.0.1:8000]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

from gpserve import Client

parser = argparse.ArgumentParser(description="Draw a prior, and posteriors of sin(0.9x).")
parser.add_argument("figure", help="where to save the figure")
parser.add_argument("--url", default="http://127.0.0.1:8000")
arguments = parser.parse_args()

client = Client(arguments.url)
figure = Figure(figsize=(11, 5.2), layout="constrained")
covariance_axes, prior_axes, *posterior_axes = figure.subplots(2, 4).ravel()

# Before any data, the kernel gives the covariance of the function at any two points.
grid, kernel = np.linspace(-6, 6, 150), {"type": "se", "lengthscale": 1.5, "variance": 1.0}
prior = client.prior(grid, kernel=kernel, n_samples=3, seed=1)
covariance_axes.imshow(prior.covariance, extent=(-6, 6, 6, -6), cmap="Blues", aspect="auto")
covariance_axes.set_title("Prior covariance")
prior_axes.fill_between(grid, -2, 2, alpha=0.2, linewidth=0)
prior_axes.plot(grid, prior.samples.T, color="C1", linewidth=0.8)
prior_axes.set(title="Prior draws", xlim=(-6, 6), ylim=(-3, 3))

rng = np.random.default_rng(3)
x = rng.uniform(-5, 5, 10)
y_exact = np.sin(0.9 * x)
y_noisy = y_exact + rng.normal(0, 0.2, len(x))

# A hyperparameter given as a number is fixed. One that is omitted is learned.
cases = {
    "Noise-free": (y_exact, kernel, 0),
    "Noisy": (y_noisy, kernel, 0.04),
    "Lengthscale 0.3, not 1.5": (y_noisy, kernel | {"lengthscale": 0.3}, 0.04),
    "Variance 10, not 1": (y_noisy, kernel | {"variance": 10}, 0.04),
    "Noise 1, not 0.04": (y_noisy, kernel, 1),
    "All three learned": (y_noisy, "se", "constant"),
}
predictions = {}
for axes, (title, (y, case_kernel, noise)) in zip(posterior_axes, cases.items(), strict=True):
    model = client.train(x, y, name="sine", kernel=case_kernel, noise=noise, mean="zero")
    prediction = predictions[title] = model.predict(grid)
    half_width = 2 * np.sqrt(prediction.latent_variance)
    axes.plot(grid, prediction.mean, zorder=3, label="mean")
    axes.fill_between(
        grid, prediction.mean - half_width, prediction.mean + half_width, alpha=0.2, label="±2σ"
    )
    lines = axes.plot(grid, model.sample(grid, n_samples=3, seed=1).samples.T, "C1", linewidth=0.6)
    lines[0].set_label("draws")
    axes.plot(grid, np.sin(0.9 * grid), "k:", linewidth=1, label="sin(0.9x)")
    axes.scatter(x, y, color="black", s=14, zorder=4, label="data")
    axes.set(title=title, xlim=(-6, 6), ylim=(-3, 3))

(summary,) = model.summary.targets
print(f"learned: lengthscale {summary.kernel.lengthscale[0]:.2f}, ", end="")
print(f"variance {summary.kernel.variance:.2f}, noise {summary.noise.variance:.3f}")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
figure.savefig(arguments.figure, dpi=90)
