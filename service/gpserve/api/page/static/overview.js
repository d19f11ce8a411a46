// The head of the dashboard: the model's name, actions, versions, scores and notes.

import { sendRequest } from "./api.js";
import { createElement, createErrorBox, createHint, createNoteList, createSelect } from "./dom.js";
import { createDownloadButton } from "./download.js";
import { formatKernel, formatNumber, formatPercent, pluralise } from "./format.js";
import { createDeleteButton, createVersionsPanel } from "./versions.js";

/** `onSelectTarget` is called with the index of the target to show. */
export function createOverview(viewState, onSelectTarget, signal) {
  const { summary, target, targetIndex } = viewState;
  const { name, version, rows, features, targets, metadata, notes } = summary;
  const errorBox = createErrorBox();
  const exportModel = async () => {
    const blob = await sendRequest(viewState.createRequest("export"));
    return new File([blob], `${name}-${version}.gpserve`, { type: blob.type });
  };
  const targetNames = targets.map(({ name }) => name);
  const toolbar = createElement(
    "div",
    { className: "toolbar" },
    targets.length > 1 && createSelect("Showing", targetNames, targetIndex, onSelectTarget),
    createDownloadButton("Download model", errorBox, exportModel),
    createDeleteButton(name, errorBox),
  );
  const title = createElement(
    "div",
    { className: "title" },
    createElement("h2", {}, name, createElement("small", {}, `version ${version}`)),
    createHint(
      `${target.name} from ${pluralise(features.length, "feature")} and ${pluralise(rows, "row")}`,
    ),
    Object.entries(metadata).map(([key, value]) =>
      createElement("span", { className: "chip" }, `${key}: ${value}`),
    ),
  );
  return createElement(
    "header",
    { className: "overview" },
    createElement("div", { className: "title-bar" }, title, toolbar),
    errorBox,
    createElement(
      "div",
      { className: "panel" },
      createStatistics(target),
      createVersionsPanel(summary, signal),
    ),
    createNoteList(notes),
  );
}

/** What remains of a model whose summary cannot be read: its versions, and their deletion. */
export function createDamagedOverview(name, signal) {
  const errorBox = createErrorBox();
  const title = createElement("div", { className: "title" }, createElement("h2", {}, name));
  return createElement(
    "header",
    { className: "overview" },
    createElement("div", { className: "title-bar" }, title, createDeleteButton(name, errorBox)),
    errorBox,
    createElement("div", { className: "panel" }, createVersionsPanel({ name }, signal)),
  );
}

function formatScores({ likelihood, loo }) {
  if (likelihood?.type === "bernoulli") {
    return {
      "Leave-one-out log loss": formatNumber(loo.nll),
      "Brier score": formatNumber(loo.brier),
      Accuracy: formatPercent(loo.accuracy),
    };
  }
  return {
    "Leave-one-out RMSE": formatNumber(loo.rmse),
    "Leave-one-out NLL": formatNumber(loo.nll),
    "In 95% interval": formatPercent(loo.coverage),
  };
}

function createStatistics(target) {
  const { kernel, noise, likelihood, solver } = target;
  const items = Object.entries({
    Kernel: formatKernel(kernel),
    ...(noise.type === "none"
      ? { Likelihood: likelihood.type.replace("_", " ") }
      : { Noise: noise.type }),
    Solver: solver,
    ...formatScores(target),
  }).map(([term, value]) =>
    createElement("div", {}, createElement("dt", {}, term), createElement("dd", {}, value)),
  );
  return createElement("dl", {}, items);
}
