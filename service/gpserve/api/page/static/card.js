// The frame around a view. It sends requests only while it is visible, and one batch at a time:
// of the state changes made meanwhile, only the last is sent. An `isLive` view updates while a
// slider moves; the others are debounced, and discard responses that are out of date.
//
// A view is {title, description, isWide?, isLive?, controls?, body, planUpdate}. `planUpdate()`
// returns {requests, renderResponses, state?, onError?}, and `renderResponses` is called whenever
// the requests or the state differ from those last rendered. The response to an `isOptional`
// request is null if the API key does not permit it.

import { sendRequest } from "./api.js";
import { showCodeDialog } from "./code-dialog.js";
import { createElement, createErrorBox, createHint, sleep } from "./dom.js";
import { reportErrors } from "./errors.js";

const THROTTLE_MS = 50;
const DEBOUNCE_MS = 150;
const CACHE_SIZE = 24;
const darkModeQuery = matchMedia("(prefers-color-scheme: dark)");

const fileIds = new WeakMap();
let fileCount = 0;

/** JSON in which each File object has a number of its own. */
function createCacheKey(value) {
  return JSON.stringify(value, (_, item) => {
    if (!(item instanceof File)) return item;
    if (!fileIds.has(item)) fileIds.set(item, fileCount++);
    return fileIds.get(item);
  });
}

/** `sendRequest` with an LRU cache, shared by the cards of one model. `signal` aborts all. */
export function createCachedSender(signal) {
  const responses = new Map();
  return async ({ isOptional, ...request }) => {
    const key = createCacheKey(request);
    const response = responses.get(key) ?? sendRequest(request, { signal });
    responses.delete(key);
    responses.set(key, response);
    if (responses.size > CACHE_SIZE) responses.delete(responses.keys().next().value);
    try {
      return await response;
    } catch (error) {
      if (error.status !== 403) responses.delete(key);
      else if (isOptional) return null;
      throw error;
    }
  };
}

export function createCard(view, viewState, sendCached) {
  const { signal } = viewState;
  const errorBox = createErrorBox();
  const showCode = () => {
    const { requests } = view.planUpdate();
    showCodeDialog(view.title, requests.length ? requests : [viewState.createRequest("summary")]);
  };
  const codeButton = createElement(
    "button",
    {
      onclick: () => reportErrors(errorBox, showCode).then(invalidateView),
      ariaLabel: `Code for ${view.title}`,
    },
    "Code",
  );
  const heading = createElement(
    "div",
    {},
    createElement("h3", {}, view.title),
    createHint(view.description),
  );
  const toolbar = createElement("div", { className: "toolbar" }, view.controls ?? [], codeButton);
  const card = createElement(
    "section",
    { className: `card ${view.isWide ? "wide" : ""}`, ariaLabel: view.title },
    createElement("header", {}, heading, toolbar),
    errorBox,
    view.body,
  );
  let [isStale, isVisible, isUpdating, renderedKey] = [true, false, false, null];

  async function updateView() {
    const { requests, renderResponses, state, onError } = view.planUpdate();
    const key = createCacheKey([requests, state, darkModeQuery.matches]);
    if (key === renderedKey) return;
    renderedKey = null;
    card.classList.add("loading");
    const responses = await Promise.all(requests.map(sendCached)).catch((error) => {
      onError?.(error);
      throw error;
    });
    if (isStale && !view.isLive) return;
    await renderResponses(...responses);
    card.classList.remove("loading");
    renderedKey = key;
  }

  async function runUpdateLoop() {
    if (isUpdating) return;
    card.ariaBusy = isUpdating = true;
    while (isStale && isVisible && !signal.aborted) {
      isStale = false;
      if (!view.isLive) await sleep(DEBOUNCE_MS);
      if (!isStale) await reportErrors(errorBox, updateView, { retry: invalidateView });
      if (view.isLive) await sleep(THROTTLE_MS);
    }
    card.ariaBusy = isUpdating = false;
  }

  function invalidateView() {
    isStale = true;
    runUpdateLoop();
  }

  const visibilityObserver = new IntersectionObserver(
    (entries) => {
      isVisible = entries.at(-1).isIntersecting;
      runUpdateLoop();
    },
    { rootMargin: "200px" },
  );
  visibilityObserver.observe(card);
  signal.addEventListener("abort", () => visibilityObserver.disconnect());
  viewState.addEventListener("change", invalidateView);
  darkModeQuery.addEventListener("change", invalidateView, { signal });
  return card;
}
