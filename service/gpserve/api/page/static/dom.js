// DOM helpers. Strings become text nodes, never markup.

import { translateMessage } from "./messages.js";

export const getElement = (id) => document.getElementById(id);

/** Properties with a hyphen, such as "data-language", are set as attributes. */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

/** A labelled select element. `onChange` is called with the selected index. */
export function createSelect(label, optionLabels, selectedIndex, onChange) {
  const options = optionLabels.map(
    (text, index) => new Option(text, index, false, index === selectedIndex),
  );
  const select = createElement(
    "select",
    { onchange: () => onChange(select.selectedIndex) },
    options,
  );
  return createElement("label", { className: "inline" }, createElement("span", {}, label), select);
}

export function createTable(headings, rows, className = "") {
  const headerCells = headings.map((text) => createElement("th", { scope: "col" }, text));
  const createCell = (content) => createElement("td", {}, content);
  const bodyRows = rows.map((cells) => createElement("tr", {}, cells.map(createCell)));
  const head = createElement("thead", {}, createElement("tr", {}, headerCells));
  const table = createElement("table", { className }, head, createElement("tbody", {}, bodyRows));
  return createElement("div", { className: "scrollable", tabIndex: 0 }, table);
}

export const createDisclosure = (title, content) =>
  createElement("details", {}, createElement("summary", {}, title), content);

export const createHint = (...content) => createElement("p", { className: "hint" }, content);

export const createErrorBox = () => createElement("p", { className: "error", role: "alert" });

/** The `notes` of an API response. The list is hidden while it is empty. */
export function createNoteList(notes) {
  const items = notes.map((note) => createElement("li", {}, translateMessage(note)));
  return createElement("ul", { className: "notes", ariaLabel: "Notes" }, items);
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
