// Saves files from the browser.

import { createElement } from "./dom.js";
import { reportErrors } from "./errors.js";

// The same rule as in the CSV that the server writes: text that a spreadsheet would evaluate as a
// formula gets a leading apostrophe, unless the whole cell is a number.
const FORMULA = /^(?:\s*[=+\-@＝＋－＠]|[\t\r])/;
const NUMBER = /^[+-]?[\d.,]+(?:[eE][+-]?\d+)?$/;
// Without it, Excel reads UTF-8 as the system's code page.
const BYTE_ORDER_MARK = "\uFEFF";
const BLOB_LIFETIME_MS = 60_000;

function formatCsvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = FORMULA.test(value) && !NUMBER.test(value) ? `'${value}` : value;
  // Semicolons and tabs are quoted too, since some locales' spreadsheets split cells at them.
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** `columns` is a list of [name, values]. A name that is already taken gets a "_" suffix. */
export function createCsvFile(fileName, columns) {
  const names = new Set();
  for (let [name] of columns) {
    while (names.has(name)) name += "_";
    names.add(name);
  }
  const formatLine = (cells) => `${cells.map(formatCsvCell).join(",")}\r\n`;
  const lines = columns[0][1].map((_, row) => formatLine(columns.map(([, values]) => values[row])));
  return new File([BYTE_ORDER_MARK, formatLine([...names]), lines.join("")], fileName, {
    type: "text/csv",
  });
}

/** A button that saves the File to which `createFile()` resolves. Errors appear in `errorBox`. */
export function createDownloadButton(label, errorBox, createFile) {
  const saveFile = async () => {
    button.ariaBusy = true;
    try {
      const file = await createFile();
      const href = URL.createObjectURL(file);
      createElement("a", { href, download: file.name }).click();
      setTimeout(() => URL.revokeObjectURL(href), BLOB_LIFETIME_MS);
    } finally {
      button.ariaBusy = false;
    }
  };
  const onclick = () =>
    button.ariaBusy === "true" || reportErrors(errorBox, saveFile, { autoRetry: false });
  const button = createElement("button", { onclick }, label);
  return button;
}
