// Forecasts of the last training rows, each from an origin before it.

import { createRange } from "../axis.js";
import { createElement } from "../dom.js";
import { formatCell, formatNumber, formatPercent, pluralise } from "../format.js";
import {
  createFigure,
  createHoverLabels,
  createLineStyle,
  createMarkerStyle,
  formatHoverLabel,
  getColour,
  renderFigure,
  Z_95,
} from "../plot.js";

/** Such as "364 days", or "12 in month" for a number. */
export function formatDuration(length, { column, name }) {
  return column.type === "date" ? pluralise(length, "day") : `${formatNumber(length)} in “${name}”`;
}

function describeScores({ horizon, rmse, naive_rmse, coverage, origins }, axis) {
  const comparison = rmse < naive_rmse ? "better than" : "no better than";
  return (
    `Forecasting up to ${formatDuration(horizon, axis)} ahead from ${pluralise(origins, "origin")}, ` +
    `the RMSE was ${formatNumber(rmse)}: ${comparison} the ${formatNumber(naive_rmse)} of repeating ` +
    `the last season or value. ${formatPercent(coverage)} of the rows were inside their 95% interval.`
  );
}

/** The rows of the selected series, in order of time. A series is one value of each category. */
function listRows(viewState, residuals) {
  const { forecastAxis: axis, axes, fixedValues } = viewState;
  const [y, mean, variance] = ["y", "mean", "variance"].map((key) =>
    viewState.selectTargetValues(residuals[key]),
  );
  const isSelected = (other, index) =>
    !other.isCategorical ||
    other.toPosition(residuals.X[other.name][index]) === other.toPosition(fixedValues.get(other));
  return createRange(y.length)
    .map((index) => ({
      index,
      time: residuals.X[axis.name][index],
      fold: residuals.fold[index],
      y: y[index],
      mean: mean[index],
      halfWidth: Z_95 * Math.sqrt(variance[index]),
    }))
    .filter(
      ({ time, mean, index }) =>
        time !== null && mean !== null && axes.every((other) => isSelected(other, index)),
    )
    .sort((a, b) => axis.toPosition(a.time) - axis.toPosition(b.time));
}

export function createBacktestView(viewState) {
  const { forecastAxis: axis, target } = viewState;
  if (!axis) return null;
  const figure = createFigure();
  const { horizon, origins } = target.backtest;
  const categoricalAxes = viewState.axes.filter(({ isCategorical }) => isCategorical);

  function renderResponses(residuals) {
    figure.hidden = !residuals;
    if (!residuals) return;
    const rows = listRows(viewState, residuals);
    const getX = ({ time }) => axis.toCoordinate(time);
    const folds = [...Map.groupBy(rows, ({ fold }) => fold).values()];
    // A null after each fold breaks the line at the next origin.
    const joinFolds = (getValues) => folds.flatMap((fold) => [...getValues(fold), null]);
    const traceOutline = (getValue) =>
      joinFolds((fold) => [
        ...fold.map((row) => getValue(row, 1)),
        ...fold.toReversed().map((row) => getValue(row, -1)),
      ]);
    const createLabel = (key) => (row) =>
      formatHoverLabel(
        axis.formatValue(row.time, 4),
        key === "y" ? formatCell(row.y) : formatNumber(row.mean, 4),
      );
    const band = {
      x: traceOutline(getX),
      y: traceOutline(({ mean, halfWidth }, sign) => mean + sign * halfWidth),
      name: `± ${Z_95} standard deviations`,
      hoverinfo: "skip",
      mode: "none",
      fill: "toself",
      fillcolor: getColour("band"),
    };
    const observed = {
      x: rows.map(getX),
      y: rows.map(({ y }) => y),
      name: "Observed",
      ...createHoverLabels(rows.map(createLabel("y"))),
      ...createMarkerStyle(6),
    };
    const forecast = {
      x: joinFolds((fold) => fold.map(getX)),
      y: joinFolds((fold) => fold.map(({ mean }) => mean)),
      name: "Forecast",
      ...createHoverLabels(joinFolds((fold) => fold.map(createLabel("mean")))),
      ...createLineStyle("accent", 2.5),
      ...(folds.some(({ length }) => length === 1) && { mode: "lines+markers" }),
    };
    const layout = {
      xaxis: { ...axis.getLayout(), range: undefined },
      yaxis: { title: viewState.targetLabel },
      showlegend: true,
    };
    const traces = [...(viewState.classes ? [] : [band]), observed, forecast];
    return renderFigure(figure, `Backtest of ${target.name}`, traces, layout);
  }

  const rowsRequest = viewState.createRowsRequest("residuals", { isOptional: true });
  const options = { ...rowsRequest.options, split: "time", horizon, folds: origins };
  return {
    title: "Backtest",
    description:
      "The scores come from a model learned before the first origin. The figure repeats those forecasts with the final hyperparameters" +
      (categoricalAxes.length ? ", for the categories chosen in Prediction." : "."),
    isWide: true,
    body: [createElement("p", {}, describeScores(target.backtest, axis)), figure],
    planUpdate: () => ({
      requests: [{ ...rowsRequest, options }],
      renderResponses,
      state: categoricalAxes.map((other) => viewState.fixedValues.get(other)),
    }),
  };
}
