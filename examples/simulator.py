"""A simulator, from its first runs to sensitivity, calibration and constrained optimisation.

python examples/simulator.py figure.png [--url http://127.0.0.1:8000]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

from gpserve import Client

parser = argparse.ArgumentParser(description="Design, optimise, analyse and calibrate a simulator.")
parser.add_argument("figure", help="where to save the figure")
parser.add_argument("--url", default="http://127.0.0.1:8000")
arguments = parser.parse_args()


def simulate_throw(X):
    """Return a ball's range in metres, for rows of angle (°), speed (m/s) and drag (1/m)."""
    angle, speed, drag = np.radians(X[:, 0]), X[:, 1], X[:, 2]
    position, step = np.zeros((2, len(X))), 0.002
    velocity = speed * np.array([np.cos(angle), np.sin(angle)])
    while (is_airborne := position[1] >= 0).any():
        velocity -= step * (drag * np.hypot(*velocity) * velocity + [[0], [9.81]]) * is_airborne
        position += step * velocity * is_airborne
    return position[0] - position[1] * velocity[0] / velocity[1]


client = Client(arguments.url)
bounds = {"angle": [10, 80], "speed": [15, 35], "drag": [0.005, 0.05]}

# An initial design, and then three batches where the predictive variance is highest.
initial_design = client.design(bounds, n=30).X
model = client.train(
    initial_design,
    simulate_throw(initial_design),
    name="ball",
    features=list(bounds),
    transform="log",
)
batches = []
for _ in range(3):
    batches.append(model.suggest(goal="explore", n=10, bounds=bounds).X)
    model.observe(batches[-1], simulate_throw(batches[-1]))

indices = model.sensitivity(bounds=bounds)

# Calibrate speed and drag on twelve observed throws, with a noise std of 0.5 m.
true_values, angles = {"speed": 27.0, "drag": 0.02}, np.linspace(15, 75, 12)
throws = simulate_throw(np.array([[angle, *true_values.values()] for angle in angles]))
throws += np.random.default_rng(0).normal(0, 0.5, len(angles))
calibration = model.calibrate(
    {"angle": angles}, throws, parameters=list(true_values), bounds=bounds
)
for name, posterior in calibration.parameters.items():
    print(f"{name}: {posterior.lower:.3g} to {posterior.upper:.3g}, truly {true_values[name]:g}")

# With speed and drag fixed, three more runs find the angle that maximises the range.
fixed_bounds = bounds | {
    name: [posterior.mean] * 2 for name, posterior in calibration.parameters.items()
}
suggestions = []
for _ in range(3):
    suggestions.append(model.suggest(goal="maximize", bounds=fixed_bounds).X)
    model.observe(suggestions[-1], simulate_throw(suggestions[-1]))
suggestions = np.vstack(suggestions)
best_run = suggestions[simulate_throw(suggestions).argmax()]
print(f"best angle: {best_run[0]:.1f}")


def simulate_indoor_throw(X):
    """For rows of angle and speed. A ball that would hit the 14 m ceiling gives no result."""
    distance = simulate_throw(np.column_stack([X, np.full(len(X), true_values["drag"])]))
    rise = X[:, 1] * np.sin(np.radians(X[:, 0]))
    outputs = {"distance": distance, "energy": 0.2 * X[:, 1] ** 2, "airtime": 2 * rise / 9.81}
    return {name: np.where(rise**2 / (2 * 9.81) > 14, np.nan, y) for name, y in outputs.items()}


# Trade distance against energy, for throws of at least 2 s, with two asynchronous workers.
indoor_bounds = {name: bounds[name] for name in ("angle", "speed")}
indoor_runs = client.design(indoor_bounds, n=16).X
indoor_model = client.train(
    indoor_runs, simulate_indoor_throw(indoor_runs), name="indoor", features=list(indoor_bounds)
)
search = {
    "bounds": indoor_bounds,
    "objectives": {"distance": "maximize", "energy": "minimize"},
    "constraints": {"airtime": {"min": 2}},
}
running = indoor_model.suggest(**search).X
for _ in range(12):
    next_run = indoor_model.suggest(pending=running, **search).X
    indoor_model.observe(running, simulate_indoor_throw(running))
    indoor_runs, running = np.vstack([indoor_runs, running]), next_run
pareto_rows = indoor_model.suggest(**search).best_rows
indoor_outputs = simulate_indoor_throw(indoor_runs)
has_failed = np.isnan(indoor_outputs["distance"])
print(f"{len(pareto_rows)} Pareto-optimal throws; {has_failed.sum()} runs hit the ceiling")

figure = Figure(figsize=(13, 6.5), layout="constrained")
top_axes, bottom_axes = figure.subplots(2, 3)
runs_axes, indices_axes, indoor_axes = top_axes
posterior_axes, distance_axes, front_axes = bottom_axes
runs_axes.scatter(*initial_design[:, :2].T, label="design")
runs_axes.scatter(*np.vstack(batches)[:, :2].T, marker="s", label="explore")
runs_axes.set(title="Runs", xlabel="angle (°)", ylabel="speed (m/s)", ylim=(14, 39))

for offset, order in ((-0.2, "first_order"), (0.2, "total")):
    value, lower, upper = (getattr(indices, order + suffix) for suffix in ("", "_lower", "_upper"))
    error, label = [value - lower, upper - value], order.replace("_", " ")
    indices_axes.bar(np.arange(3) + offset, value, 0.4, yerr=error, label=label)
indices_axes.set(
    title="Sobol indices", xticks=range(3), xticklabels=indices.features, ylim=(0, 0.6)
)

posterior_axes.scatter(
    calibration.samples["speed"], calibration.samples["drag"], s=4, alpha=0.4, label="posterior"
)
posterior_axes.scatter(*true_values.values(), marker="*", s=150, label="truth")
posterior_axes.set(title="Calibration", xlabel="speed (m/s)", ylabel="drag (1/m)")

grid = np.array([[angle, *best_run[1:]] for angle in np.linspace(10, 80, 100)])
distance_axes.plot(grid[:, 0], model.predict(grid).mean, label="calibrated")
distance_axes.scatter(angles, throws, color="black", s=12, label="throws")
distance_axes.scatter(
    suggestions[:, 0],
    simulate_throw(suggestions),
    color="C1",
    marker="s",
    zorder=3,
    label="maximize",
)
distance_axes.set(title="The longest throw", xlabel="angle (°)", ylabel="distance (m)")

indoor_axes.scatter(*indoor_runs[~has_failed].T, label="run")
indoor_axes.scatter(*indoor_runs[pareto_rows].T, marker="s", label="Pareto set")
indoor_axes.scatter(*indoor_runs[has_failed].T, color="black", marker="x", label="failed")
indoor_axes.set(title="Indoor throws", xlabel="angle (°)", ylabel="speed (m/s)", ylim=(14, 39))

outcomes = np.column_stack([indoor_outputs["energy"], indoor_outputs["distance"]])
front_axes.scatter(*outcomes.T, label="run")
front_axes.scatter(*outcomes[pareto_rows].T, marker="s", label="Pareto front")
front_axes.set(title="Distance against energy", xlabel="energy (J)", ylabel="distance (m)")
for axes in figure.axes:
    axes.legend(frameon=False, ncols=3 if axes in (runs_axes, indoor_axes) else 1)
figure.savefig(arguments.figure, dpi=100)
