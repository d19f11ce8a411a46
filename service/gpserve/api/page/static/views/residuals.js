// Views of the leave-one-out residuals.

import { formatCell, formatNumber } from "../format.js";
import {
  createFigure,
  createHoverLabels,
  formatHoverLabel,
  createLineStyle,
  createMarkerStyle,
  createOutlierStyle,
  getColour,
  renderFigure,
  Z_95,
} from "../plot.js";

// The central intervals of a normal distribution: [confidence level in percent, z-score].
const NORMAL_INTERVALS = [
  [10, 0.1257],
  [20, 0.2533],
  [30, 0.3853],
  [40, 0.5244],
  [50, 0.6745],
  [60, 0.8416],
  [70, 1.0364],
  [80, 1.2816],
  [90, 1.6449],
  [95, 1.96],
  [99, 2.5758],
];

export const createPercentAxis = (title) => ({
  title,
  range: [-2, 104],
  dtick: 20,
  ticksuffix: "%",
});

export const createDiagonalTrace = (bounds) => ({
  x: bounds,
  y: bounds,
  hoverinfo: "skip",
  ...createLineStyle("muted", 1, "dot"),
});

/** `renderRows` gets the figure, and each predicted row as {y, mean, zScore, isOutlier}. */
export function createResidualView(viewState, title, description, renderRows) {
  const figure = createFigure();
  const renderResponses = (residuals) => {
    const [y, mean, variance] = ["y", "mean", "variance"].map((key) =>
      viewState.selectTargetValues(residuals[key]),
    );
    const getRow = (index) => ({
      y: y[index],
      mean: mean[index],
      isOutlier: viewState.outliers.has(residuals.row[index]),
      zScore: Math.abs(y[index] - mean[index]) / Math.sqrt(variance[index]) || 0,
    });
    const rows = y.flatMap((value, index) =>
      value === null || mean[index] === null ? [] : getRow(index),
    );
    return renderRows(figure, rows);
  };
  const planUpdate = () => ({
    requests: [viewState.createRowsRequest("residuals")],
    renderResponses,
  });
  return { title, description, body: figure, planUpdate };
}

export function createLeaveOneOutView(viewState) {
  if (viewState.classes) return null;
  const description =
    "Each row, predicted from the others. Orange marks an error over 1.96 standard deviations." +
    viewState.describeSample();
  return createResidualView(viewState, "Leave-one-out", description, (figure, rows) => {
    const observed = rows.map(({ y }) => y);
    const color = rows.map(({ zScore }) => getColour(zScore > Z_95 ? "warning" : "accent"));
    const points = {
      x: observed,
      y: rows.map(({ mean }) => mean),
      ...createHoverLabels(
        rows.map(({ y, mean }) =>
          formatHoverLabel(`observed ${formatCell(y)}, predicted`, formatNumber(mean, 4)),
        ),
      ),
      ...createMarkerStyle(6, { color }),
    };
    const outlierRows = rows.filter(({ isOutlier }) => isOutlier);
    const outliers = {
      x: outlierRows.map(({ y }) => y),
      y: outlierRows.map(({ mean }) => mean),
      hoverinfo: "skip",
      ...createOutlierStyle(),
    };
    const diagonal = createDiagonalTrace([Math.min(...observed), Math.max(...observed)]);
    const traces = [diagonal, points, outliers];
    const layout = {
      xaxis: { title: `observed ${viewState.target.name}` },
      yaxis: { title: "predicted" },
    };
    return renderFigure(figure, "Predicted against observed", traces, layout);
  });
}

export function createCalibrationView(viewState) {
  if (viewState.classes) return null;
  const description =
    "The fraction of held-out rows in each interval. Below the diagonal, the model is overconfident." +
    (viewState.target.transform === "none" && viewState.target.noise.type !== "none"
      ? ""
      : " These intervals are normal, without the skew of the model's own.");
  return createResidualView(viewState, "Calibration", description, (figure, rows) => {
    const countInside = (maxZScore) => rows.filter(({ zScore }) => zScore <= maxZScore).length;
    const coverage = {
      x: NORMAL_INTERVALS.map(([level]) => level),
      y: NORMAL_INTERVALS.map(([, zScore]) => (100 * countInside(zScore)) / rows.length),
      hovertemplate: "The %{x} interval covers %{y:.1f}<extra></extra>",
      ...createLineStyle("accent"),
      mode: "lines+markers",
    };
    const layout = {
      xaxis: createPercentAxis("interval"),
      yaxis: createPercentAxis("rows inside"),
    };
    const traces = [createDiagonalTrace([0, 100]), coverage];
    return renderFigure(figure, "Coverage against confidence level", traces, layout);
  });
}
