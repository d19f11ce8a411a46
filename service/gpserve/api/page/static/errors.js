// Shows errors, and retries or clears them once their cause is gone.

import { createElement, sleep } from "./dom.js";
import { translateMessage } from "./messages.js";

const HEALTH_POLL_INTERVAL_MS = 1000;

export class ApiError extends Error {
  constructor(status, detail) {
    super(translateMessage(detail));
    this.status = status;
  }
}

/** No response arrived. */
export class ConnectionError extends Error {}

/** Whether the same request may succeed later: the server is unreachable, restarting or busy. */
export const isTransient = (error) =>
  error instanceof ConnectionError || [429, 502, 503, 504].includes(error.status);

const isKeyError = (error) => error.status === 401 || error.status === 403;

/** For each error box that shows a recoverable error, the function that handles the recovery. */
const recoveryHandlers = new Map();
let isPollingHealth = false;

export function clearError(errorBox) {
  recoveryHandlers.delete(errorBox);
  errorBox.replaceChildren();
}

/**
 * Runs `task`, and shows any error that it throws in `errorBox`. A transient or API key error gets
 * a Retry button. On recovery the task is retried or, if `autoRetry` is false because it has side
 * effects, its error is cleared. `retry` replaces the default of running `task` again.
 */
export async function reportErrors(errorBox, task, options = {}) {
  const { autoRetry = true, retry = () => reportErrors(errorBox, task, options) } = options;
  clearError(errorBox);
  try {
    await task();
  } catch (error) {
    if (error.name === "AbortError") return;
    errorBox.replaceChildren(createElement("span", {}, error.message));
    if (!isTransient(error) && !isKeyError(error)) return;
    errorBox.append(createElement("button", { type: "button", onclick: () => retry() }, "Retry"));
    recoveryHandlers.set(errorBox, autoRetry ? retry : () => clearError(errorBox));
    if (isTransient(error)) pollHealth();
  }
}

/** Called when the server is reachable again, or the API key has changed. */
export function recoverFromErrors() {
  const entries = [...recoveryHandlers];
  recoveryHandlers.clear();
  for (const [errorBox, handleRecovery] of entries) if (errorBox.isConnected) handleRecovery();
}

/** Only a change from unhealthy to healthy is a recovery, or a failing request could loop. */
async function pollHealth() {
  if (isPollingHealth) return;
  isPollingHealth = true;
  let wasUnhealthy = false;
  while (recoveryHandlers.size && !(await fetch("healthz").catch(() => null))?.ok) {
    wasUnhealthy = true;
    await sleep(HEALTH_POLL_INTERVAL_MS);
  }
  isPollingHealth = false;
  if (wasUnhealthy) recoverFromErrors();
}
