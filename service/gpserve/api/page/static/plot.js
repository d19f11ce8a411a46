// A wrapper around Plotly that applies the page's theme.

import { createElement } from "./dom.js";
import { ConnectionError } from "./errors.js";
import { escapeMarkup, fitAxisLabels } from "./plot-labels.js";

/** The z-score of a normal distribution's central 95% interval. */
export const Z_95 = 1.96;

let plotlyPromise;

/** Plotly is large and blocks the main thread while it initialises, so it is loaded on demand. */
export function loadPlotly() {
  return (plotlyPromise ??= new Promise((onload, reject) => {
    const onerror = () => {
      plotlyPromise = null;
      reject(
        new ConnectionError("The plotting library did not load. Check that the server is running."),
      );
    };
    const src = new URL("plotly.min.js", import.meta.url);
    document.head.append(createElement("script", { src, onload, onerror }));
  }));
}

/** The value of a custom property of theme.css. */
export const getColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** Trace properties for hover labels. Plotly's own formats show a price as 1.573e+5. */
export const createHoverLabels = (hovertext) => ({ hovertext, hoverinfo: "text" });

/** "location: result suffix", with the result in bold. The arguments are plain text. */
export const formatHoverLabel = (location, result, suffix = "") =>
  `${escapeMarkup(location)}: <b>${escapeMarkup(result)}</b>${escapeMarkup(suffix)}`;

export const createLineStyle = (colourName, width = 2, dash = "solid") => ({
  mode: "lines",
  line: { color: getColour(colourName), width, dash },
});

export const createMarkerStyle = (size, overrides = {}) => ({
  mode: "markers",
  marker: { color: getColour("data"), size, opacity: 0.55, ...overrides },
});

export const createOutlierStyle = () =>
  createMarkerStyle(9, { symbol: "x", color: getColour("danger"), opacity: 1 });

/** One thin line for each sample, or markers on a categorical axis, with one legend entry. */
export function createSampleTraces(axis, x, samples, name, getColourName = () => "sample") {
  return samples.map((y, index) => ({
    x,
    y,
    name,
    legendgroup: name,
    showlegend: index === 0,
    hoverinfo: "skip",
    ...(axis.isCategorical
      ? createMarkerStyle(5, { color: getColour(getColourName(index)), opacity: 1 })
      : createLineStyle(getColourName(index), 1.2)),
  }));
}

/** `scaleName` is a custom property that lists colours from low to high. */
export function createHeatmapTrace(scaleName, overrides) {
  const colours = getColour(scaleName).trim().split(/\s+/);
  return {
    type: "heatmap",
    colorscale: colours.map((colour, index) => [index / (colours.length - 1), colour]),
    colorbar: { thickness: 10, outlinewidth: 0, xpad: 6, ypad: 0, exponentformat: "SI" },
    ...overrides,
  };
}

export const createFigure = (className = "") =>
  createElement("div", { className: `plot ${className}` });

/** The arguments of each figure's last `renderFigure` call. */
const figureSpecs = new WeakMap();

const resizeObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const isStale = Math.abs(target.clientWidth - target.layout.width) > 1;
    if (isStale && target.clientWidth) drawFigure(target);
  }
});

/**
 * `description` is the figure's accessible name. In the layout's `xaxis` and `yaxis`, `title` and
 * `ticktext` are plain text, and `onRangeChange` is called with the range that the user has dragged
 * to, or with null after a double click.
 */
export async function renderFigure(figure, description, traces, layout) {
  await loadPlotly();
  if (!figure.isConnected) return;
  const isNew = !figureSpecs.has(figure);
  figureSpecs.set(figure, { description, traces, layout });
  Object.assign(figure, { role: "img", ariaLabel: description });
  await drawFigure(figure);
  if (!isNew || !figure.isConnected) return;
  figure.on("plotly_relayout", (changes) => handleRelayout(figure, changes));
  resizeObserver.observe(figure);
}

function handleRelayout(figure, changes) {
  const { layout } = figureSpecs.get(figure);
  // Both ranges are read first, since a handler may redraw the figure.
  const ranges = ["xaxis", "yaxis"]
    .filter((name) => Object.keys(changes).some((key) => key.startsWith(name)))
    .map((name) => [name, changes[`${name}.autorange`] ? null : [...figure.layout[name].range]]);
  for (const [name, range] of ranges) layout[name].onRangeChange?.(range);
}

function drawFigure(figure) {
  const { description, traces, layout } = figureSpecs.get(figure);
  const size = { width: figure.clientWidth, height: figure.clientHeight };
  const buildAxisLayout = ({ onRangeChange, ...axisLayout }, isHorizontal) => ({
    automargin: true,
    gridcolor: getColour("grid"),
    zeroline: false,
    ticks: "",
    ticklabelstandoff: 5,
    exponentformat: "SI",
    ...(onRangeChange && { uirevision: 0 }), // its range is the caller's state, not Plotly's
    ...fitAxisLabels(structuredClone(axisLayout), size, isHorizontal),
  });
  const themedLayout = {
    ...size,
    margin: { l: 8, r: 8, t: 8, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(figure).fontFamily, size: 12, color: getColour("muted") },
    hoverlabel: {
      bgcolor: getColour("surface"),
      bordercolor: getColour("border"),
      font: { color: getColour("text") },
    },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    showlegend: false,
    uirevision: description, // keeps the zoom until the description changes
    // On a touch screen, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    ...layout,
    xaxis: buildAxisLayout(layout.xaxis, true),
    yaxis: buildAxisLayout(layout.yaxis, false),
  };
  const config = { displayModeBar: false, showTips: false, doubleClick: "autosize" };
  return Plotly.react(figure, traces, themedLayout, config);
}

/** Frees the figures inside an element that is about to be removed. */
export function disposeFigures(container) {
  for (const figure of container.querySelectorAll(".js-plotly-plot")) {
    resizeObserver.unobserve(figure);
    Plotly.purge(figure);
  }
}
