// The dialog that confirms an action which cannot be undone, or which affects a model's callers.

import { getElement } from "./dom.js";

/** Resolves to whether the user pressed the button labelled `actionLabel`. */
export function confirmAction(title, consequence, actionLabel) {
  const dialog = getElement("confirm-dialog");
  getElement("confirm-title").textContent = title;
  getElement("confirm-consequence").textContent = consequence;
  getElement("confirm").textContent = actionLabel;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise(
    (resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "confirm")),
  );
}
