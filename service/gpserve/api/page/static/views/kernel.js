// The fitted kernel: its covariance matrix, prior samples and hyperparameters.

import { createDisclosure, createElement, createTable } from "../dom.js";
import { formatKernel, formatNumber, formatScale } from "../format.js";
import {
  createFigure,
  createHoverLabels,
  formatHoverLabel,
  createHeatmapTrace,
  createSampleTraces,
  renderFigure,
} from "../plot.js";

const POINT_COUNT = 120;
const SAMPLE_COUNT = 4;

export function createKernelView(viewState) {
  const [matrixFigure, samplesFigure] = [createFigure(), createFigure()];
  const { summary, target } = viewState;

  function planUpdate() {
    const { axis, values, X, x } = viewState.createCurve(
      POINT_COUNT,
      viewState.plottedAxis.getTrainingBounds(),
    );
    for (const other of viewState.axes) {
      X[other.name] = X[other.name].map((value) => other.toKernelInput(value));
    }
    const options = {
      kernel: target.kernel,
      features: summary.features,
      n_samples: SAMPLE_COUNT,
      seed: 1,
    };
    const renderResponses = async ({ covariance, samples }) => {
      const [min, max] = [Math.min(...covariance.flat()), Math.max(...covariance.flat())];
      const labels = values.map((value) => axis.formatValue(value));
      const formatRow = (row, i) =>
        row.map((value, j) =>
          formatHoverLabel(`${labels[j]}, ${labels[i]}`, formatNumber(value, 4)),
        );
      const matrix = createHeatmapTrace("scale-covariance", {
        x,
        y: x,
        z: covariance,
        // Along an irrelevant feature, the colour scale must not magnify rounding errors.
        zmin: Math.min(min, 0.95 * max),
        zmax: max,
        ...createHoverLabels(covariance.map(formatRow)),
      });
      const createMatrixAxis = () => ({ ...axis.getLayout(), showgrid: false });
      await renderFigure(matrixFigure, `Covariance along ${axis.name}`, [matrix], {
        xaxis: createMatrixAxis(),
        yaxis: { ...createMatrixAxis(), range: undefined, autorange: "reversed" },
      });
      const traces = createSampleTraces(
        axis,
        x,
        samples,
        "Prior draws",
        (index) => `series-${index}`,
      );
      const layout = { xaxis: axis.getLayout(), yaxis: { title: "prior draws" } };
      await renderFigure(samplesFigure, `Prior draws along ${axis.name}`, traces, layout);
    };
    return { requests: [{ operation: "prior", options, X }], renderResponses };
  }

  return {
    title: "Kernel",
    description:
      "Its covariance matrix along the plotted feature, and draws from the prior." +
      describeScale(viewState),
    isWide: true,
    body: [
      createElement("div", { className: "two-columns" }, matrixFigure, samplesFigure),
      createHyperparameterTable(viewState),
      target.candidates && createCandidateTable(target),
    ],
    planUpdate,
  };
}

/** What the kernel is the covariance of, unless that is the target itself. */
function describeScale({ summary, target, classes }) {
  if (summary.target_model === "pca")
    return " It is that of the target's largest principal component.";
  if (target.noise.type === "none")
    return ` Both are of the ${classes ? "log-odds" : "log of the expected count"}.`;
  const scale = formatScale(target);
  return scale && ` Both are${scale}.`;
}

function createHyperparameterTable(viewState) {
  const formatFeature = (name) =>
    viewState.findAxis(name).column.transform === "log" ? `log(${name})` : name;
  const listRows = (term, path) => {
    if (term.of) {
      const createRhoRow = (rho, index) => [
        path + term.type,
        "rho",
        `${term.feature} ${term.levels[index + 1]}`,
        formatNumber(rho),
      ];
      return [
        ...term.of.flatMap((child, index) => listRows(child, `${path}${term.type} ${index + 1}: `)),
        ...(term.rho ?? []).map(createRhoRow),
      ];
    }
    const names = (term.features ?? viewState.summary.features).map(formatFeature);
    return ["variance", "lengthscale", "period", "alpha", "offset"].flatMap((key) => {
      const createRow = (value, feature = "") => [
        path + formatKernel(term),
        key,
        feature,
        formatNumber(value),
      ];
      if (Array.isArray(term[key]))
        return term[key].map((value, index) => createRow(value, names[index]));
      return term[key] ? [createRow(term[key])] : [];
    });
  };
  const table = createTable(
    ["kernel", "parameter", "feature", "value"],
    listRows(viewState.target.kernel, ""),
    "wrapping",
  );
  return createDisclosure("Hyperparameters", table);
}

function createCandidateTable({ candidates }) {
  const rows = candidates.map(({ kernel, noise, rows, log_marginal_likelihood, chosen }) => [
    chosen ? createElement("strong", {}, `${kernel} (chosen)`) : kernel,
    noise,
    formatNumber(rows),
    log_marginal_likelihood.toFixed(1),
  ]);
  const table = createTable(["kernel", "noise", "rows scored", "log likelihood"], rows, "wrapping");
  return createDisclosure("Models compared", table);
}
