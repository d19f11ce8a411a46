// The posterior mean, the predictive interval and posterior samples along one feature, with the data.

import { createElement, createSelect } from "../dom.js";
import { formatCell, formatInterval } from "../format.js";
import {
  createFigure,
  createHoverLabels,
  formatHoverLabel,
  createLineStyle,
  createMarkerStyle,
  createOutlierStyle,
  createSampleTraces,
  getColour,
  renderFigure,
} from "../plot.js";
import { createSliders } from "../sliders.js";

const SAMPLE_COUNT = 4;
const MAX_LARGE_MARKERS = 24;
const INTERVAL_TRACE = { name: "95% interval", hoverinfo: "skip" };

export function createPredictionView(viewState) {
  const figure = createFigure("tall");
  const { axes, target } = viewState;
  const isMultivariate = axes.length > 1;

  function planUpdate() {
    const { axis, bounds, values, X, x } = viewState.createCurve();
    const rowOperations = isMultivariate ? ["data", "residuals"] : ["data"];
    const requests = [
      viewState.createRequest("predict", {}, X),
      viewState.createRequest("sample", { n_samples: SAMPLE_COUNT, seed: 1 }, X),
      ...rowOperations.map((operation) =>
        viewState.createRowsRequest(operation, { isOptional: true }),
      ),
    ];
    const renderResponses = (prediction, { samples }, data, residuals) => {
      const [mean, lower, upper] = ["mean", "lower", "upper"].map((key) =>
        viewState.selectTargetValues(prediction[key]),
      );
      const curve = { axis, values, x, mean, lower, upper };
      const isDiscrete = axis.isCategorical || x.length === 1;
      const targetSamples = samples.map((sample) => viewState.selectTargetValues(sample));
      const traces = [
        isDiscrete ? createIntervalBars(curve) : createIntervalBand(curve),
        ...(data ? createDataTraces(viewState, curve, data, residuals) : []),
        ...createSampleTraces(axis, x, targetSamples, "Draws"),
        createMeanTrace(curve, isDiscrete),
      ];
      const description = `${target.name} along ${axis.name}`;
      return renderFigure(figure, description, traces, {
        xaxis: viewState.createLinkedAxis(axis, bounds),
        yaxis: { title: viewState.targetLabel },
        shapes: isDiscrete ? [] : createExtrapolationShapes(axis, bounds),
        showlegend: true,
        uirevision: `${description} ${viewState.zoomRevision}`,
      });
    };
    return { requests, renderResponses, state: [bounds, viewState.zoomRevision] };
  }

  const names = axes.map(({ name }) => name);
  const selectAxis = (index) => viewState.applyChange(() => (viewState.plottedAxis = axes[index]));
  return {
    title: "Prediction",
    description:
      (viewState.forecastAxis
        ? `Along “${viewState.forecastAxis.name}”, the shaded part is the forecast. `
        : "") +
      (viewState.classes
        ? "The band is a 95% interval for the probability."
        : "The band should contain 95% of new observations.") +
      " Drag the axis to go further past the data." +
      (isMultivariate ? " Faint rows are expected elsewhere, given their other features." : "") +
      viewState.describeSample(),
    isWide: true,
    isLive: true,
    controls: [
      isMultivariate &&
        createSelect("Along", names, axes.indexOf(viewState.plottedAxis), selectAxis),
      ...createRangeButtons(viewState),
    ],
    body: createElement("div", { className: "with-sidebar" }, figure, createSliders(viewState)),
    planUpdate,
  };
}

/** For keyboards and touch screens, which cannot drag an axis. */
function createRangeButtons(viewState) {
  const doubleRange = () => {
    const axis = viewState.plottedAxis;
    const [lower, upper] = viewState.getCurveBounds(axis);
    const margin = (upper - lower) / 2;
    viewState.setBounds(axis, axis.isCategorical ? null : [lower - margin, upper + margin]);
  };
  const resetRange = () => viewState.setBounds(viewState.plottedAxis, null);
  return [
    createElement("button", { onclick: doubleRange }, "Zoom out"),
    createElement("button", { onclick: resetRange }, "Reset"),
  ];
}

/** Shades the parts of `bounds` that are outside the training range. */
function createExtrapolationShapes(axis, [lower, upper]) {
  const intervals = [
    [lower, axis.min],
    [axis.max, upper],
  ].filter(([start, end]) => start < end);
  return intervals.map((interval) => {
    const [x0, x1] = interval.map((position) =>
      axis.toCoordinate(axis.toValue(position, upper - lower)),
    );
    const style = { fillcolor: getColour("shade"), line: { width: 0 }, layer: "below" };
    return { type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, ...style };
  });
}

function createMeanTrace({ axis, values, x, mean, lower, upper }, isDiscrete) {
  const labels = values.map((value, index) => {
    const [meanText, intervalText] = formatInterval(mean[index], lower[index], upper[index]);
    return formatHoverLabel(axis.formatValue(value, 4), meanText, ` (${intervalText})`);
  });
  return {
    x,
    y: mean,
    name: "Mean",
    ...createHoverLabels(labels),
    ...createLineStyle("accent", 2.5),
    ...(isDiscrete &&
      createMarkerStyle(x.length > MAX_LARGE_MARKERS ? 5 : 11, {
        color: getColour("accent"),
        opacity: 1,
      })),
  };
}

function createIntervalBand({ x, lower, upper }) {
  const outline = { x: [...x, ...x.toReversed()], y: [...upper, ...lower.toReversed()] };
  return {
    ...INTERVAL_TRACE,
    ...outline,
    mode: "none",
    fill: "toself",
    fillcolor: getColour("band"),
  };
}

function createIntervalBars({ x, lower, upper }) {
  const segments = {
    x: x.flatMap((coordinate) => [coordinate, coordinate, null]),
    y: x.flatMap((_, index) => [lower[index], upper[index], null]),
  };
  return {
    ...INTERVAL_TRACE,
    ...segments,
    ...createLineStyle("band", Math.min(28, 300 / x.length)),
  };
}

/** With `residuals`, a row's opacity falls as its leave-one-out mean departs from the curve. */
function createDataTraces(viewState, { axis, values, mean, lower, upper }, data, residuals) {
  const positions = values.map((value) => axis.toPosition(value));
  const looMean = residuals && viewState.selectTargetValues(residuals.mean);
  const opacity = data.X[axis.name].map((value, row) => {
    if (!looMean || value === null) return 0.7;
    const rowPosition = axis.toPosition(value);
    const index = positions.findLastIndex((position) => position <= rowPosition);
    const halfWidth = (looMean[row] > mean[index] ? upper[index] : lower[index]) - mean[index];
    return 0.14 + 0.56 * (Math.exp(-4 * ((looMean[row] - mean[index]) / halfWidth) ** 2) || 0);
  });
  const y = viewState.selectTargetValues(data.y);
  const labels = data.X[axis.name].map((value, row) =>
    formatHoverLabel(formatCell(value), formatCell(viewState.decodeTarget(y[row]))),
  );
  const x = viewState.getCoordinates(data, axis);
  const rows = {
    x,
    y,
    name: "Data",
    ...createHoverLabels(labels),
    ...createMarkerStyle(6, { opacity }),
  };
  const selectOutliers = (items) =>
    items.filter((_, index) => viewState.outliers.has(data.row[index]));
  const outliers = {
    x: selectOutliers(x),
    y: selectOutliers(y),
    name: "Outliers",
    hoverinfo: "skip",
    ...createOutlierStyle(),
  };
  return outliers.x.length ? [rows, outliers] : [rows];
}
