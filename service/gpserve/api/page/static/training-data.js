// Selects the training data: a chosen file, a dropped file or an example. The server parses it.

import { sendRequest } from "./api.js";
import { createElement, getElement } from "./dom.js";
import { reportErrors } from "./errors.js";
import { createExampleFile, EXAMPLES } from "./examples.js";
import { FilePicker } from "./file-picker.js";
import { pluralise } from "./format.js";
import { hideTrainingForm, resetTrainingForm, showTrainingForm } from "./training-form.js";

export function initTrainingData() {
  const picker = new FilePicker();
  const exampleByFile = new WeakMap();
  let abortController;

  async function parseFile(onParsed) {
    abortController?.abort();
    const { signal } = (abortController = new AbortController());
    const upload = { file: picker.file, fileOptions: picker.readOptions() };
    hideTrainingForm();
    picker.showStatus("Reading…");
    let report;
    try {
      report = await sendRequest({ operation: "columns", ...upload }, { signal });
    } catch (error) {
      if (!signal.aborted) picker.showStatus("Could not be read");
      picker.revealOptionsFor(error);
      throw error;
    }
    const columnCount = report.columns.length + Object.keys(report.unusable).length;
    picker.showStatus(`${pluralise(report.rows, "row")}, ${pluralise(columnCount, "column")}`);
    picker.showSheets(report.sheets ?? []);
    showTrainingForm(upload, report);
    onParsed?.();
  }
  const loadFile = (onParsed) => reportErrors(getElement("file-error"), () => parseFile(onParsed));

  picker.addEventListener("optionschange", () => loadFile());
  picker.addEventListener("filechange", () => {
    const example = exampleByFile.get(picker.file);
    resetTrainingForm(picker.file, example);
    loadFile(example && (() => getElement("training").requestSubmit()));
  });
  picker.acceptDrops(document);
  getElement("training-file").append(picker.element);

  for (const example of EXAMPLES) {
    const selectExample = () => {
      const file = createExampleFile(example);
      exampleByFile.set(file, example);
      picker.selectFile(file);
    };
    const properties = { title: example.description, onclick: selectExample };
    getElement("examples").append(createElement("button", properties, example.name));
  }
}
