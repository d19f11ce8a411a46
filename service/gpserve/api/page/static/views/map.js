// The posterior mean and standard deviation over two features.

import { createElement, createSelect } from "../dom.js";
import { formatNumber } from "../format.js";
import {
  createFigure,
  createHoverLabels,
  formatHoverLabel,
  createHeatmapTrace,
  createMarkerStyle,
  renderFigure,
} from "../plot.js";

const MAX_GRID_SIZE = 48;
const MAX_QUERY_CELLS = 100_000;
const STD_TITLE = "Standard deviation of the function";

const addCaption = (caption, figure) =>
  createElement("figure", {}, createElement("figcaption", {}, caption), figure);

export function createMapView(viewState) {
  const axes = viewState.axes.filter((axis) => axis.span);
  if (axes.length < 2) return null;
  const topAxes = viewState.rankedAxes.filter((axis) => axis.span).slice(0, 2);
  const coordinateAxes = (viewState.summary.coordinates ?? [])
    .map((name) => viewState.findAxis(name))
    .filter((axis) => axis?.span);
  const selectedAxes =
    coordinateAxes.length === 2 ? coordinateAxes : axes.filter((axis) => topAxes.includes(axis));
  const [meanFigure, stdFigure] = [createFigure(), createFigure()];
  const meanTitle = viewState.classes ? viewState.targetLabel : `Mean of ${viewState.target.name}`;
  const pointCount = Math.min(
    viewState.reduceCount(MAX_GRID_SIZE ** 2),
    MAX_QUERY_CELLS / viewState.axes.length,
  );
  const gridSize = Math.floor(Math.sqrt(pointCount));

  /** Selecting the feature of the other dimension swaps the two. */
  function selectAxis(dimension, axis) {
    if (axis === selectedAxes[1 - dimension]) {
      selectedAxes[1 - dimension] = selectedAxes[dimension];
      controls[1 - dimension].control.selectedIndex = axes.indexOf(selectedAxes[dimension]);
    }
    viewState.applyChange(() => (selectedAxes[dimension] = axis));
  }
  const names = axes.map(({ name }) => name);
  const controls = ["Across", "Up"].map((label, dimension) =>
    createSelect(label, names, axes.indexOf(selectedAxes[dimension]), (index) =>
      selectAxis(dimension, axes[index]),
    ),
  );

  function planUpdate() {
    const [xAxis, yAxis] = selectedAxes;
    const bounds = selectedAxes.map((axis) => viewState.chosenBounds.get(axis));
    const [xValues, yValues] = selectedAxes.map((axis, index) =>
      axis.createGrid(gridSize, bounds[index]),
    );
    const X = viewState.createPoints(
      [xAxis, yValues.flatMap(() => xValues)],
      [yAxis, yValues.flatMap((value) => xValues.map(() => value))],
    );
    const requests = [
      viewState.createRequest("predict", { outputs: ["mean", "latent_variance"] }, X),
      viewState.createRowsRequest("data", { isOptional: true }),
    ];
    const renderSurface = (figure, title, scaleName, values, ...overlays) => {
      const z = yValues.map((_, row) =>
        values.slice(row * xValues.length, (row + 1) * xValues.length),
      );
      const formatLocation = (x, y) =>
        `${xAxis.formatValue(xValues[x])}, ${yAxis.formatValue(yValues[y])}`;
      const formatRow = (row, y) =>
        row.map((value, x) => formatHoverLabel(formatLocation(x, y), formatNumber(value, 4)));
      const trace = createHeatmapTrace(scaleName, {
        x: xValues.map((value) => xAxis.toCoordinate(value)),
        y: yValues.map((value) => yAxis.toCoordinate(value)),
        z,
        zsmooth: xAxis.isCategorical || yAxis.isCategorical ? false : "best",
        ...createHoverLabels(z.map(formatRow)),
      });
      const [xaxis, yaxis] = [xAxis, yAxis].map((axis, index) => ({
        ...viewState.createLinkedAxis(axis, bounds[index]),
        showgrid: false,
      }));
      const description = `${title}, over ${xAxis.name} and ${yAxis.name}`;
      return renderFigure(figure, description, [trace, ...overlays], { xaxis, yaxis });
    };
    const renderResponses = async (prediction, data) => {
      const observed = data && viewState.selectTargetValues(data.y);
      const [x, y] = [xAxis, yAxis].map((axis) =>
        data ? viewState.getCoordinates(data, axis).filter((_, row) => observed[row] !== null) : [],
      );
      const trainingPoints = {
        x,
        y,
        hoverinfo: "skip",
        ...createMarkerStyle(x.length > 300 ? 2 : 3.5),
      };
      const mean = viewState.selectTargetValues(prediction.mean);
      const std = viewState.selectTargetValues(prediction.latent_variance).map(Math.sqrt);
      await renderSurface(meanFigure, meanTitle, "scale-mean", mean);
      await renderSurface(stdFigure, STD_TITLE, "scale-std", std, trainingPoints);
    };
    return { requests, renderResponses, state: [bounds, viewState.zoomRevision] };
  }

  return {
    title: "Map",
    description:
      "Dots mark the training rows." +
      (axes.length > 2 ? " The other features are fixed at their sliders' values." : "") +
      viewState.describeSample(),
    isWide: true,
    controls,
    body: createElement(
      "div",
      { className: "two-columns" },
      addCaption(meanTitle, meanFigure),
      addCaption(STD_TITLE, stdFigure),
    ),
    planUpdate,
  };
}
