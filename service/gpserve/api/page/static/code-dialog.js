// The dialog that shows requests as curl and Python code.

import { createElement, getElement } from "./dom.js";
import { formatAsCurl, formatAsPython } from "./snippets.js";

export function showCodeDialog(title, requests, ...hints) {
  getElement("code-title").textContent = title;
  getElement("code").replaceChildren(
    ...hints,
    createListing("curl", formatAsCurl(requests)),
    createListing("Python", formatAsPython(requests)),
  );
  getElement("code-dialog").showModal();
}

function createListing(language, code) {
  const codeBlock = createElement("pre", { tabIndex: 0, "data-language": language }, `${code}\n`);
  const status = createElement("span", { className: "hint", role: "status" });
  const copyCode = async () => {
    try {
      await navigator.clipboard.writeText(codeBlock.textContent);
      status.textContent = "Copied";
    } catch {
      // The clipboard API needs a secure context: HTTPS or localhost.
      getSelection().selectAllChildren(codeBlock);
      status.textContent = "Selected: press Ctrl+C or ⌘C";
    }
  };
  const copyButton = createElement("button", { onclick: copyCode }, `Copy ${language}`);
  const header = createElement("header", {}, createElement("h3", {}, language), status, copyButton);
  return createElement("section", { className: "listing" }, header, codeBlock);
}
