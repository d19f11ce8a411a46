// The noise standard deviation along the plotted feature.

import { formatNumber, formatScale } from "../format.js";
import {
  createFigure,
  createHoverLabels,
  formatHoverLabel,
  createLineStyle,
  createMarkerStyle,
  getColour,
  renderFigure,
} from "../plot.js";

export function createNoiseView(viewState) {
  if (viewState.target.noise.type === "none") return null;
  const figure = createFigure();

  function planUpdate() {
    const { axis, bounds, values, X, x } = viewState.createCurve();
    const rowRequests = ["data", "residuals"].map((operation) =>
      viewState.createRowsRequest(operation, { isOptional: true }),
    );
    const renderResponses = (prediction, data, residuals) => {
      const variance = viewState.selectTargetValues(prediction.variance);
      const latentVariance = viewState.selectTargetValues(prediction.latent_variance);
      const std = variance.map((total, index) =>
        Math.sqrt(Math.max(0, total - latentVariance[index])),
      );
      const noiseTrace = {
        x,
        y: std,
        name: "Standard deviation of the noise",
        ...createHoverLabels(
          values.map((value, index) =>
            formatHoverLabel(axis.formatValue(value), formatNumber(std[index])),
          ),
        ),
        ...(axis.isCategorical
          ? createMarkerStyle(11, { color: getColour("warning"), opacity: 1 })
          : createLineStyle("warning", 2.5)),
      };
      const errorTrace = residuals && {
        x: viewState.getCoordinates(data, axis),
        y: viewState
          .selectTargetValues(residuals.residual)
          .map((error, index) =>
            viewState.outliers.has(residuals.row[index]) ? null : error && Math.abs(error),
          ),
        name: "Absolute leave-one-out error",
        hoverinfo: "skip",
        ...createMarkerStyle(4, { opacity: 0.3 }),
      };
      const yaxis = { title: viewState.target.name, rangemode: "tozero" };
      const layout = { xaxis: viewState.createLinkedAxis(axis, bounds), yaxis, showlegend: true };
      const traces = [errorTrace, noiseTrace].filter(Boolean);
      return renderFigure(figure, `Noise along ${axis.name}`, traces, layout);
    };
    return {
      requests: [viewState.createRequest("predict", {}, X), ...rowRequests],
      renderResponses,
      state: [bounds, viewState.zoomRevision],
    };
  }

  const { noise } = viewState.target;
  const scale = formatScale(viewState.target);
  const description = {
    constant: `The model assumes constant noise${scale}.`,
    heteroskedastic: "The model has learned how the noise varies.",
    known: "The noise was given for each row. New points get its median.",
  }[noise.type];
  // With one feature there is no relevance card to fill the other column.
  return {
    title: "Noise",
    description,
    isWide: viewState.axes.length === 1,
    body: figure,
    planUpdate,
  };
}
