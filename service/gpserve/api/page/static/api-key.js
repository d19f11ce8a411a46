// The API key: requested after a 401 response, and kept in the tab's session storage.

import { getElement } from "./dom.js";
import { recoverFromErrors } from "./errors.js";
import { getSessionItem, setSessionItem } from "./storage.js";

let pendingPrompt = null;

export const getApiKey = () => getSessionItem("key");

/** Resolves to whether a key was entered. Concurrent callers share one dialog. */
export function promptForApiKey({ wasRejected = false } = {}) {
  pendingPrompt ??= new Promise((resolve) => {
    const dialog = getElement("key-dialog");
    getElement("key-error").textContent = wasRejected ? "That key is not this server's." : "";
    getElement("change-key").hidden = false;
    dialog.returnValue = "";
    dialog.onclose = () => {
      const isSubmitted = dialog.returnValue === "use";
      // A header value is bytes, which the server compares with its key in UTF-8.
      const bytes = new TextEncoder().encode(getElement("key").value.trim());
      getElement("key").value = "";
      pendingPrompt = null;
      if (isSubmitted) {
        setSessionItem("key", String.fromCharCode(...bytes));
        recoverFromErrors();
      }
      resolve(isSubmitted);
    };
    dialog.showModal();
  });
  return pendingPrompt;
}

/** Lets a user enter a key after dismissing the dialog, or replace the predict-only key. */
export function initKeyButton(onKeyChange) {
  getElement("change-key").hidden = !getApiKey();
  getElement("change-key").onclick = async () => (await promptForApiKey()) && onKeyChange();
}
