// Views of the held-out probabilities of a target with two classes.

import { createRange } from "../axis.js";
import { formatPercent, pluralise } from "../format.js";
import {
  createHoverLabels,
  createLineStyle,
  formatHoverLabel,
  getColour,
  renderFigure,
  Z_95,
} from "../plot.js";
import { escapeMarkup } from "../plot-labels.js";
import { createDiagonalTrace, createPercentAxis, createResidualView } from "./residuals.js";

const MAX_BIN_COUNT = 10;
const MIN_BIN_ROWS = 15;
const HISTOGRAM_BINS = { start: 0, end: 100.001, size: 5.0001 };

const computeMean = (rows, key) => rows.reduce((sum, row) => sum + row[key], 0) / rows.length;

/** Wilson's 95% interval for a fraction that was observed in `count` rows. */
function computeWilsonInterval(fraction, count) {
  const weight = Z_95 ** 2 / count;
  const halfWidth = Math.sqrt(weight * fraction * (1 - fraction) + weight ** 2 / 4);
  return [-halfWidth, halfWidth].map((offset) => (fraction + weight / 2 + offset) / (1 + weight));
}

/** Bins of equal size, in order of probability. Equal probabilities share a bin. */
function groupByProbability(rows) {
  const probabilities = rows.map(({ mean }) => mean).sort((a, b) => a - b);
  const binCount = Math.max(1, Math.min(MAX_BIN_COUNT, Math.floor(rows.length / MIN_BIN_ROWS)));
  const edges = createRange(binCount).map(
    (bin) => probabilities[Math.floor((bin * rows.length) / binCount)],
  );
  const bins = Map.groupBy(rows, ({ mean }) => edges.findLast((edge) => edge <= mean));
  return [...bins].sort(([a], [b]) => a - b).map(([, members]) => members);
}

export function createReliabilityView(viewState) {
  const { classes } = viewState;
  if (!classes) return null;
  const description = `Held-out rows, grouped by their probability of “${classes[1]}”. If the probabilities are right, most bars (95% intervals) cross the diagonal.`;
  return createResidualView(viewState, "Calibration", description, (figure, rows) => {
    const bins = groupByProbability(rows).map((members) => {
      const [predicted, observed] = ["mean", "y"].map((key) => computeMean(members, key));
      const [lower, upper] = computeWilsonInterval(observed, members.length);
      return { predicted, observed, lower, upper, count: members.length };
    });
    const mapToPercent = (getFraction) => bins.map((bin) => 100 * getFraction(bin));
    const formatLabel = ({ predicted, observed, count }) =>
      formatHoverLabel(
        `predicted ${formatPercent(predicted)}, observed`,
        formatPercent(observed),
        ` of ${pluralise(count, "row")}`,
      );
    const reliability = {
      x: mapToPercent(({ predicted }) => predicted),
      y: mapToPercent(({ observed }) => observed),
      error_y: {
        array: mapToPercent(({ observed, upper }) => upper - observed),
        arrayminus: mapToPercent(({ observed, lower }) => observed - lower),
        color: getColour("accent"),
        thickness: 1,
        width: 0,
      },
      ...createHoverLabels(bins.map(formatLabel)),
      ...createLineStyle("accent"),
      mode: "lines+markers",
    };
    const layout = {
      xaxis: createPercentAxis("predicted probability"),
      yaxis: createPercentAxis("observed frequency"),
    };
    const traces = [createDiagonalTrace([0, 100]), reliability];
    return renderFigure(figure, "Observed frequency against predicted probability", traces, layout);
  });
}

export function createSeparationView(viewState) {
  const { classes } = viewState;
  if (!classes) return null;
  const description =
    "Each row's probability, predicted from the others. The less the classes overlap, the better." +
    viewState.describeSample();
  return createResidualView(viewState, "Leave-one-out", description, (figure, rows) => {
    const traces = classes.map((label, code) => ({
      type: "histogram",
      name: escapeMarkup(label),
      x: rows.flatMap(({ y, mean }) => (y === code ? 100 * mean : [])),
      xbins: HISTOGRAM_BINS,
      hoverinfo: "y+name",
      marker: { color: getColour(code ? "accent" : "warning"), opacity: 0.6 },
    }));
    const layout = {
      xaxis: createPercentAxis(viewState.targetLabel),
      yaxis: { title: "rows" },
      barmode: "overlay",
      showlegend: true,
    };
    return renderFigure(figure, "Held-out probabilities of each class", traces, layout);
  });
}
