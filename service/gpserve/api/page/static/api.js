// The HTTP API. A request is plain data, so that it can also be formatted as code:
//   {operation, model?: "name@3", options?: {…}, X?: {name: […]}, file?: File, fileOptions?: {…}}
// A request that changes an alias or deletes has a `method`, and may have a JSON `body`.
// Every URL is relative to the page, which therefore works under any path prefix.

import { getApiKey, promptForApiKey } from "./api-key.js";
import { sleep } from "./dom.js";
import { ApiError, ConnectionError, isTransient } from "./errors.js";

const POLL_INTERVAL_MS = 150;
const RECONNECT_INTERVAL_MS = 1000;

/** The operations whose route is not their name. */
const ROUTES = { train: "models", summary: "", delete: "" };

/** An option's value as a query parameter or a form field. */
const serialiseOption = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** The request's `url`, with a `json` body, a `file` and its form `fields`, or neither. */
export function encodeRequest({ operation, model, options, X, file, fileOptions, body }) {
  const modelPath = model && `models/${encodeURIComponent(model).replace("%40", "@")}`;
  const path = ["v1", modelPath, ROUTES[operation] ?? operation].filter(Boolean).join("/");
  const url = new URL(path, document.baseURI);
  const fields = Object.entries({ ...options, ...fileOptions }).map(([key, value]) => [
    key,
    serialiseOption(value),
  ]);
  if (file) return { url, file, fields };
  if (body) return { url, json: JSON.stringify(body) };
  if (X) return { url, json: JSON.stringify({ ...options, X }) };
  url.search = new URLSearchParams(fields);
  return { url };
}

/** Resolves to the parsed JSON response, to a Blob for a file, or to null for a 204. */
export function sendRequest(request, { headers = {}, signal } = {}) {
  const { url, json, file, fields } = encodeRequest(request);
  let body = json;
  if (json) headers = { ...headers, "Content-Type": "application/json" };
  if (file) {
    body = new FormData();
    for (const field of fields) body.append(...field);
    body.append("file", file);
  }
  const method = request.method ?? (body ? "POST" : "GET");
  return fetchBody(url, { method, body, headers, signal });
}

/** Resolves to the job's id. It cannot be aborted, or a job might start that nothing can cancel. */
export async function submitJob(request) {
  const job = await sendRequest(request, { headers: { Prefer: "respond-async" } });
  return job.id;
}

/** Polls through transient errors, and resolves to the job once it has ended. `signal` cancels it. */
export async function waitForJob(id, signal, onProgress) {
  while (true) {
    const method = signal.aborted ? "DELETE" : "GET";
    try {
      const job = await fetchBody(`v1/jobs/${id}`, { method });
      if (job.status !== "queued" && job.status !== "running") return job;
      onProgress(job);
      await sleep(POLL_INTERVAL_MS);
    } catch (error) {
      if (!isTransient(error) || method === "DELETE") throw error;
      onProgress({ stage: "reconnecting to the server" });
      await sleep(RECONNECT_INTERVAL_MS);
    }
  }
}

export const getJobResult = async (job) => job.result ?? fetchBody(`v1/jobs/${job.id}/result`, {});

async function fetchBody(url, init) {
  const key = getApiKey();
  const headers = { ...init.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const throwConnectionError = (error) => {
    if (error.name === "AbortError") throw error;
    const hint = init.body instanceof FormData ? ", and choose the file again if it changed" : "";
    throw new ConnectionError(`The server did not respond. Check that it is running${hint}.`);
  };
  const response = await fetch(url, { ...init, headers }).catch(throwConnectionError);
  const { status, statusText } = response;
  if (status === 204) return null;
  if (response.ok) {
    const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
    return (isJson ? response.json() : response.blob()).catch(throwConnectionError);
  }
  // A proxy's error response is not a problem document.
  const { detail = `The server returned ${status} ${statusText}.` } = await response
    .json()
    .catch(() => ({}));
  if (status === 401) {
    if (key !== getApiKey() || (await promptForApiKey({ wasRejected: Boolean(key) })))
      return fetchBody(url, init);
    throw new ApiError(status, "This server needs a key. Enter it under “Key…”.");
  }
  throw new ApiError(status, status === 403 && key ? `${detail} Enter it under “Key…”.` : detail);
}
