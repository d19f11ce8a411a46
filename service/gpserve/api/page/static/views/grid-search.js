// The scores of a grid search, over two of its dimensions at a time.

import { createRange } from "../axis.js";
import { createSelect } from "../dom.js";
import { formatNumber } from "../format.js";
import {
  createFigure,
  createHoverLabels,
  formatHoverLabel,
  createHeatmapTrace,
  createMarkerStyle,
  getColour,
  renderFigure,
} from "../plot.js";

/** The nesting order of a round's `scores`. */
const DIMENSIONS = ["kernel", "lengthscale", "variance", "noise"];

export function createGridSearchView(viewState) {
  if (!viewState.target.search) return null;
  const { score, rounds } = viewState.target.search;
  const [metric, sign] = score === "likelihood" ? ["log likelihood", 1] : ["RMSE", -1];
  const dimensions = DIMENSIONS.filter((name) => rounds[0].grid[name]);
  const pairs = dimensions.flatMap((first, index) =>
    dimensions.slice(index + 1).map((second) => [first, second]),
  );
  if (!pairs.length) pairs.push(dimensions);
  const figure = createFigure("tall");
  const defaultPairIndex = pairs.findIndex((pair) => `${pair}` === "lengthscale,noise");
  const state = { roundIndex: 0, pairIndex: Math.max(0, defaultPairIndex) };

  function renderResponses() {
    const { grid, scores } = rounds[state.roundIndex];
    const [xName, yName] = pairs[state.pairIndex];
    const [xaxis, yaxis] = [createGridAxis(grid, xName), createGridAxis(grid, yName)];
    const matrix = profileScores(
      scores,
      dimensions.indexOf(xName),
      dimensions.indexOf(yName),
      sign,
    );
    // Colour by rank: the worst scores differ by orders of magnitude, and would fill the scale.
    const sortedScores = matrix
      .flat()
      .filter((value) => value !== null)
      .sort((a, b) => sign * (a - b));
    const tickRanks = createRange(5).map((index) =>
      Math.round((index * (sortedScores.length - 1)) / 4),
    );
    const heatmap = createHeatmapTrace("scale-mean", {
      z: matrix.map((row) =>
        row.map((value) => (value === null ? null : sortedScores.lastIndexOf(value))),
      ),
      customdata: matrix,
      xgap: 2,
      ygap: 2,
      hoverongaps: false,
      ...createHoverLabels(
        matrix.map((row, y) =>
          row.map((value, x) =>
            formatHoverLabel(
              [xaxis.ticktext[x], yaxis.ticktext?.[y], metric].filter(Boolean).join(", "),
              formatNumber(value ?? NaN, 5),
            ),
          ),
        ),
      ),
    });
    Object.assign(heatmap.colorbar, {
      tickvals: tickRanks,
      ticktext: tickRanks.map((rank) => formatNumber(sortedScores[rank])),
    });
    const bestScore = sortedScores.at(-1);
    const bestRow = matrix.findIndex((row) => row.includes(bestScore));
    const bestMarker = {
      x: [matrix[bestRow].indexOf(bestScore)],
      y: [bestRow],
      hoverinfo: "skip",
      ...createMarkerStyle(16, { symbol: "star", color: getColour("warning"), opacity: 1 }),
    };
    const description = `The ${metric} over ${pairs[state.pairIndex].join(" and ")}`;
    return renderFigure(figure, description, [heatmap, bestMarker], { xaxis, yaxis });
  }

  const createControl = (label, key, optionLabels) =>
    optionLabels.length > 1 &&
    createSelect(label, optionLabels, state[key], (index) =>
      viewState.applyChange(() => (state[key] = index)),
    );
  const roundLabels = rounds.map((_, index) => index + 1);
  const pairLabels = pairs.map((pair) => pair.join(" × "));
  return {
    title: "Grid search",
    description: `The best ${metric} of each cell over the other axes. The star marks the optimum.`,
    isWide: true,
    controls: [
      createControl("Round", "roundIndex", roundLabels),
      createControl("Axes", "pairIndex", pairLabels),
    ],
    body: figure,
    planUpdate: () => ({ requests: [], renderResponses, state }),
  };
}

/** The best score over all other dimensions, as a matrix [y][x]; one row if `yDimension` is −1. */
function profileScores(scores, xDimension, yDimension, sign) {
  const matrix = [];
  const visitNode = (node, indices) => {
    if (Array.isArray(node))
      return node.forEach((child, index) => visitNode(child, [...indices, index]));
    const row = (matrix[indices[yDimension] ?? 0] ??= []);
    const best = (row[indices[xDimension]] ??= null);
    if (node !== null && (best === null || sign * node > sign * best))
      row[indices[xDimension]] = node;
  };
  visitNode(scores, []);
  return matrix;
}

function createGridAxis(grid, name) {
  if (!name) return { visible: false };
  const ticktext = grid[name].map((value) => (name === "kernel" ? value : formatNumber(value)));
  const unit = name === "lengthscale" && grid.standardised ? " (standard deviations)" : "";
  return { title: name + unit, tickvals: createRange(ticktext.length), ticktext, showgrid: false };
}
