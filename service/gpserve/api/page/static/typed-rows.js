// An editable table of query rows, with an output cell for each row's prediction. It dispatches
// "change" after each edit.

import { createElement, createTable } from "./dom.js";

export class TypedRows extends EventTarget {
  /** Each is {inputs, output, numberLabel, removeButton, element}. */
  #rows = [];

  constructor(axes) {
    super();
    this.axes = axes;
    const table = createTable(["row", ...axes.map(({ name }) => name), ""], [], "predictions");
    this.outputHeading = table.querySelector("th:last-child");
    this.tableBody = table.querySelector("tbody");
    const onclick = () =>
      this.#addRow(this.#rows.at(-1).inputs.map(({ value }) => value)).inputs[0].focus();
    const addButton = createElement("button", { onclick }, "Add row");
    this.element = createElement("div", { className: "stack" }, table, addButton);
    this.#addRow(axes.map(({ column }) => column.typical));
  }

  /** The rows as query columns, with null for an empty cell. Throws if a cell is invalid. */
  readColumns() {
    const readColumn = (axis, column) =>
      this.#rows.map(({ inputs }, row) => parseInput(inputs[column], axis, row));
    return Object.fromEntries(
      this.axes.map((axis, column) => [axis.name, readColumn(axis, column)]),
    );
  }

  showOutputs(heading, contents) {
    this.outputHeading.textContent = heading;
    this.#rows.forEach(({ output }, index) => output.replaceChildren(...(contents[index] ?? [])));
  }

  #addRow(values) {
    const inputs = this.axes.map((axis, column) => createInput(axis, values[column]));
    const [numberLabel, output] = [createElement("span"), createElement("output")];
    const onclick = () => {
      this.#rows.splice(this.#rows.indexOf(row), 1);
      row.element.remove();
      this.#renumberRows();
    };
    const removeButton = createElement("button", { className: "remove", onclick }, "×");
    const cells = [[removeButton, numberLabel], ...inputs, output].map((content) =>
      createElement("td", {}, content),
    );
    const oninput = () => this.dispatchEvent(new Event("change"));
    const row = {
      inputs,
      output,
      numberLabel,
      removeButton,
      element: createElement("tr", { oninput }, cells),
    };
    this.#rows.push(row);
    this.tableBody.append(row.element);
    this.#renumberRows();
    return row;
  }

  #renumberRows() {
    this.#rows.forEach(({ inputs, numberLabel, removeButton }, index) => {
      numberLabel.textContent = index + 1;
      Object.assign(removeButton, {
        ariaLabel: `Remove row ${index + 1}`,
        disabled: this.#rows.length === 1,
      });
      inputs.forEach(
        (input, column) => (input.ariaLabel = `${this.axes[column].name} in row ${index + 1}`),
      );
    });
    this.dispatchEvent(new Event("change"));
  }
}

function createInput(axis, value) {
  const { type, categories } = axis.column;
  if (type === "category") {
    const options = categories.map((label) => new Option(label, label, false, label === value));
    return createElement("select", {}, options, new Option("(missing)", "", false, value === ""));
  }
  if (type === "date") {
    const inputType = axis.isDateOnly ? "date" : "datetime-local";
    const text = value && axis.toValue(axis.toPosition(value)).slice(0, 19);
    return createElement("input", { type: inputType, step: 1, value: text });
  }
  // A number input would report invalid text as empty, which here means a missing value.
  const text =
    typeof value === "number"
      ? axis.toValue(axis.toPosition(value), axis.span || Math.abs(value))
      : value;
  return createElement("input", { value: text, placeholder: "missing", size: 8 });
}

function parseInput(input, { name, column }, rowIndex) {
  const text = column.type === "category" ? input.value : input.value.trim();
  const cell = `Row ${rowIndex + 1} of column ${JSON.stringify(name)}`;
  if (input.validity.badInput)
    throw new Error(`${cell} is an incomplete date. Complete it or clear it.`);
  if (!text) return null;
  if (column.type !== "number") return text;
  if (Number.isFinite(Number(text))) return Number(text);
  throw new Error(
    `${cell} is ${JSON.stringify(text)}, but must be a number such as 1.5. Correct it, or clear it if the value is missing.`,
  );
}
