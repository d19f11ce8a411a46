// One model: its overview, and a card for each view that applies to it.

import { createCachedSender, createCard } from "./card.js";
import { createElement, getElement } from "./dom.js";
import { createOverview } from "./overview.js";
import { disposeFigures } from "./plot.js";
import { ViewState } from "./view-state.js";
import { createBacktestView } from "./views/backtest.js";
import { createChoicesView } from "./views/choices.js";
import { createDataView } from "./views/data.js";
import { createGridSearchView } from "./views/grid-search.js";
import { createKernelView } from "./views/kernel.js";
import { createMapView } from "./views/map.js";
import { createNoiseView } from "./views/noise.js";
import { createPredictionView } from "./views/prediction.js";
import { createReliabilityView, createSeparationView } from "./views/probabilities.js";
import { createRelevanceView } from "./views/relevance.js";
import { createCalibrationView, createLeaveOneOutView } from "./views/residuals.js";
import { createUserRowsView } from "./views/user-rows.js";

/** In display order. A factory returns null if its view does not apply to the model. */
const VIEW_FACTORIES = [
  createPredictionView,
  createBacktestView,
  createChoicesView,
  createUserRowsView,
  createMapView,
  createLeaveOneOutView,
  createCalibrationView,
  createSeparationView,
  createReliabilityView,
  createNoiseView,
  createRelevanceView,
  createGridSearchView,
  createKernelView,
  createDataView,
];
let abortController = null;

export function clearDashboard() {
  abortController?.abort();
  disposeFigures(getElement("model"));
  getElement("model").replaceChildren();
}

export function showDashboard(summary, targetIndex = 0) {
  clearDashboard();
  const { signal } = (abortController = new AbortController());
  const viewState = new ViewState(summary, targetIndex, signal);
  const sendCached = createCachedSender(signal);
  const views = VIEW_FACTORIES.map((createView) => createView(viewState)).filter(Boolean);
  const cards = views.map((view) => createCard(view, viewState, sendCached));
  const selectTarget = (index) => {
    showDashboard(summary, index);
    getElement("model").querySelector("select").focus();
  };
  const overview = createOverview(viewState, selectTarget, signal);
  getElement("model").append(overview, createElement("div", { className: "cards" }, cards));
  // On a phone the dashboard is below the form.
  overview.scrollIntoView({ block: "nearest" });
}
