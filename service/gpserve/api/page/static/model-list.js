// The list of stored models. Each is a link, so the URL's fragment identifies the open model.

import { sendRequest } from "./api.js";
import { createElement, createHint, getElement } from "./dom.js";
import { reportErrors } from "./errors.js";
import { formatNames, pluralise } from "./format.js";

const PAGE_SIZE = 30;
const events = new EventTarget();

export const getModelHash = ({ name, version }) => `#${name}@${version}`;

/** Called after this page has trained or deleted a version. */
export const notifyModelsChanged = () => events.dispatchEvent(new Event("change"));

export const onModelsChanged = (listener) => events.addEventListener("change", () => listener());

export function loadModelList(after) {
  return reportErrors(getElement("models-error"), async () => {
    const options = { limit: PAGE_SIZE, ...(after && { after }) };
    const { models, next } = await sendRequest({ operation: "models", options });
    const list = getElement("models");
    if (!after) list.replaceChildren();
    list.append(...models.map(createListItem));
    if (!list.children.length) list.append(createElement("li", {}, createHint("None yet.")));
    getElement("more-models").hidden = !next;
    getElement("more-models").onclick = () => loadModelList(next);
    highlightOpenModel({ scroll: !after });
  });
}

export function highlightOpenModel({ scroll = true } = {}) {
  const list = getElement("models");
  const removeVersion = (hash) => hash.split("@")[0];
  for (const link of list.querySelectorAll("a")) {
    link.ariaCurrent = removeVersion(link.hash) === removeVersion(location.hash) ? "page" : null;
    if (scroll && link.ariaCurrent) scrollWithinList(list, link);
  }
}

/** `scrollIntoView` would also scroll the page, away from the model. */
function scrollWithinList(list, item) {
  const [outer, inner] = [list, item].map((element) => element.getBoundingClientRect());
  list.scrollTop += Math.min(inner.top - outer.top, 0) + Math.max(inner.bottom - outer.bottom, 0);
}

function createListItem(model) {
  const details =
    model.error ??
    `${formatNames(model.targets)} · ${pluralise(model.rows, "row")} · version ${model.version}`;
  const link = createElement(
    "a",
    { href: getModelHash(model) },
    model.name,
    createElement("small", {}, details),
  );
  return createElement("li", {}, link);
}
