// The model's choices in plain words, with the comparisons that led to them.

import { createDisclosure, createElement, createTable } from "../dom.js";
import { formatNumber, formatPercent, pluralise } from "../format.js";
import { listKernels } from "../view-state.js";
import { formatDuration } from "./backtest.js";

const listFormat = new Intl.ListFormat("en-GB");
const quoteNames = (names) => listFormat.format(names.map((name) => `“${name}”`));

const SCALES = {
  none: "as it is",
  nonnegative: "as it is, but never below zero",
  log: "on a log scale, so effects multiply and predictions are positive",
  log1p: "on a log scale that allows zero",
  sqrt: "on a square-root scale, so larger values vary more",
  cbrt: "on a cube-root scale, so larger values vary more",
  logit: "as a proportion, between 0 and 1",
};
const STRUCTURES = {
  stationary: "One function of all the features together.",
  linear: "A linear trend, plus a smooth function of all the features.",
  additive: "A curve for each feature, plus a term for their interactions.",
};

/** A sentence on the options that lost the comparison for `choice`, if there was one. */
function describeReason({ selection }, choice) {
  const losers = (selection ?? []).filter((entry) => entry.choice === choice && !entry.chosen);
  if (!losers.length) return "";
  const names = quoteNames(losers.map(({ option }) => option));
  return ` On held-out rows this scored better than ${names}.`;
}

function describeTarget({ target, classes }) {
  const { type, dispersion } = target.likelihood ?? {};
  if (classes)
    return `Two classes. The model predicts the probability of “${classes[1]}”, as opposed to “${classes[0]}”.`;
  const reason = describeReason(target, "likelihood");
  if (type === "poisson") return `Counts, whose variance equals their mean (Poisson).${reason}`;
  if (type === "negative_binomial")
    return `Counts that vary more than Poisson counts (negative binomial, dispersion ${formatNumber(dispersion)}).${reason}`;
  const scale = SCALES[target.transform] ?? `on the ${target.transform} scale`;
  return `Modelled ${scale}.${describeReason(target, "transform")}`;
}

function describeStructure({ target }) {
  const chosen = target.selection?.find(({ choice, chosen }) => choice === "structure" && chosen);
  return (
    chosen &&
    (STRUCTURES[chosen.option] ?? `${chosen.option}.`) + describeReason(target, "structure")
  );
}

function describeTime({ target, summary, forecastAxis: axis }) {
  if (!axis) return null;
  const periods = listKernels(target.kernel).flatMap(
    ({ period, features }) => period?.[(features ?? summary.features).indexOf(axis.name)] ?? [],
  );
  const lengths = periods.toSorted((a, b) => a - b).map((period) => formatDuration(period, axis));
  const seasons = lengths.length ? `seasons of ${listFormat.format(lengths)}` : "no season";
  return `“${axis.name}” is time, with ${seasons}.`;
}

function describeLogFeatures({ summary }) {
  const names = summary.columns.flatMap(({ name, transform }) => (transform === "log" ? name : []));
  return (
    names.length && `${quoteNames(names)}: a doubling counts the same at small and large values.`
  );
}

function describeCurvature({ target, summary }) {
  const term = listKernels(target.kernel).find(({ type }) => type === "curvature");
  return (
    term &&
    `${quoteNames(term.features ?? summary.features)} took only two values, so the intervals allow for a curve between them.`
  );
}

function describeComponents({ summary: { targets, explained_variance: fractions } }) {
  if (!fractions) return null;
  const total = formatPercent(fractions.reduce((sum, fraction) => sum + fraction, 0));
  return `The ${targets.length} targets are correlated, and are modelled through ${pluralise(fractions.length, "principal component")} with ${total} of their variance.`;
}

/** By heading. Each returns a false value if it does not apply to the model. */
const DESCRIBERS = {
  Target: describeTarget,
  Structure: describeStructure,
  Time: describeTime,
  "Log scale": describeLogFeatures,
  Coordinates: ({ summary: { coordinates } }) =>
    coordinates?.length && `${quoteNames(coordinates)} are a longitude and a latitude.`,
  Fidelity: ({ summary: { fidelity } }) =>
    fidelity &&
    `The largest “${fidelity}” is the true simulator, and the other runs approximate it.`,
  Components: describeComponents,
  Curvature: describeCurvature,
  Noise: ({ target }) =>
    target.noise.type === "heteroskedastic" &&
    "It varies with the features, and so do the intervals.",
  Outliers: ({ outliers }) =>
    outliers.size &&
    `${pluralise(outliers.size, "row")} lay far from what the other rows predict, and got little weight. Outliers are crosses in the figures, and come first under “Data”.`,
  Solver: ({ target: { solver, neighbours } }) =>
    solver === "vecchia" &&
    `An approximation for large tables, from each point's ${neighbours} nearest rows.`,
};

function createComparisonTable(selection) {
  const rows = selection.map(({ choice, option, loss, chosen }) => [
    choice,
    chosen ? createElement("strong", {}, `${option} (chosen)`) : option,
    loss.toFixed(3),
  ]);
  const table = createTable(
    ["choice", "option", "loss per row (lower is better)"],
    rows,
    "wrapping",
  );
  return createDisclosure("Options compared", table);
}

export function createChoicesView(viewState) {
  const items = Object.entries(DESCRIBERS).flatMap(([heading, describeChoice]) => {
    const text = describeChoice(viewState);
    return text ? [createElement("dt", {}, heading), createElement("dd", {}, text)] : [];
  });
  const { selection } = viewState.target;
  return {
    title: "Choices",
    description:
      "How the data is modelled. To override a choice, train again with it set under “Options”.",
    isWide: true,
    body: [
      createElement("dl", { className: "choices" }, items),
      selection?.length ? createComparisonTable(selection) : null,
    ],
    planUpdate: () => ({ requests: [], renderResponses() {} }),
  };
}
