// The relevance of each feature. The bars are HTML, in which a long name can wrap.

import { createElement } from "../dom.js";
import { formatPercent } from "../format.js";

const MAX_FEATURES = 15;

export function createRelevanceView(viewState) {
  if (viewState.axes.length < 2) return null;
  const topAxes = viewState.axes
    .toSorted((a, b) => viewState.getRelevance(b) - viewState.getRelevance(a))
    .slice(0, MAX_FEATURES);
  const items = topAxes.map((axis) => {
    const fraction = viewState.getRelevance(axis);
    const bar = createElement("div", { className: "bar" });
    bar.style.setProperty("--fraction", fraction);
    const labels = [
      createElement("span", {}, axis.name),
      createElement("strong", {}, formatPercent(fraction)),
    ];
    return createElement("li", {}, labels, bar);
  });
  const truncationNote =
    viewState.axes.length > MAX_FEATURES ? ` The largest ${MAX_FEATURES} are shown.` : "";
  return {
    title: "Feature relevance",
    description: `The fraction of the mean's variation that each feature explains.${truncationNote}`,
    // Classes and counts have no noise card to fill the other column.
    isWide: viewState.target.noise.type === "none",
    body: createElement("ul", { className: "bars", tabIndex: 0 }, items),
    planUpdate: () => ({ requests: [], renderResponses() {} }),
  };
}
