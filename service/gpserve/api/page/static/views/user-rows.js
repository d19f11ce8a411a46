// Predictions for the user's own rows, typed in or read from a file.

import { sendRequest } from "../api.js";
import { createRange } from "../axis.js";
import {
  createElement,
  createErrorBox,
  createHint,
  createNoteList,
  createSelect,
  createTable,
} from "../dom.js";
import { createCsvFile, createDownloadButton } from "../download.js";
import { FilePicker } from "../file-picker.js";
import { formatCell, formatInterval, pluralise } from "../format.js";
import { TypedRows } from "../typed-rows.js";
import { getMaxShownRows } from "./data.js";

/** By summary, so that the rows persist when another target of the same model is shown. */
const inputsBySummary = new WeakMap();

function createInputs({ axes }) {
  const picker = new FilePicker();
  picker.acceptDrops(picker.element);
  picker.addEventListener("filechange", () => listSheets(picker));
  return { typedRows: new TypedRows(axes), picker, usesFile: false };
}

/** An error is ignored here, since the prediction from the same file reports it. */
async function listSheets(picker) {
  const { file } = picker;
  if (!/\.xlsx$/i.test(file.name)) return;
  const report = await sendRequest({ operation: "columns", file }).catch(() => null);
  if (picker.file === file) picker.showSheets(report?.sheets ?? []);
}

export function createUserRowsView(viewState) {
  const { summary, signal } = viewState;
  if (!inputsBySummary.has(summary)) inputsBySummary.set(summary, createInputs(viewState));
  const inputs = inputsBySummary.get(summary);
  const { typedRows, picker } = inputs;
  const heading = `${viewState.targetLabel} (95% interval)`;
  const [resultBox, errorBox] = [createElement("div", { className: "stack" }), createErrorBox()];
  let [result, revision] = [null, 0];

  const createFile = () =>
    createCsvFile(`${summary.name}-${summary.version}-predictions.csv`, [
      ...result.columns,
      ...listOutputColumns(viewState, result.prediction),
    ]);
  const downloadButton = createDownloadButton("Download predictions", errorBox, createFile);

  /** Results are removed at once, so that they never appear beside other inputs than their own. */
  function clearResult() {
    revision++;
    downloadButton.disabled = true;
    typedRows.showOutputs(heading, []);
    resultBox.replaceChildren();
    typedRows.element.hidden = inputs.usesFile;
    picker.element.hidden = !inputs.usesFile;
  }

  function showResult(columns, prediction, ...content) {
    result = { columns, prediction };
    downloadButton.disabled = false;
    resultBox.replaceChildren(...content, createNoteList(prediction.notes));
  }

  function createOutputCells(prediction, rowCount) {
    const [mean, lower, upper] = ["mean", "lower", "upper"].map((key) =>
      viewState.selectTargetValues(prediction[key].slice(0, rowCount)),
    );
    return mean.map((value, index) => {
      const [meanText, intervalText] = formatInterval(value, lower[index], upper[index]);
      return [createElement("strong", {}, meanText), " ", createElement("small", {}, intervalText)];
    });
  }

  function planTypedUpdate() {
    const X = typedRows.readColumns();
    const renderResponses = (prediction) => {
      typedRows.showOutputs(heading, createOutputCells(prediction));
      showResult(
        summary.features.map((name) => [name, X[name]]),
        prediction,
      );
    };
    return { requests: [viewState.createRequest("predict", {}, X)], renderResponses };
  }

  function planFileUpdate() {
    if (!picker.file) return { requests: [], renderResponses() {} };
    const upload = { file: picker.file, fileOptions: picker.readOptions() };
    // `impute` returns every column of the file, including identifiers that the model does not use.
    const requests = ["predict", "impute"].map((operation) => ({
      ...viewState.createRequest(operation),
      ...upload,
    }));
    const renderResponses = (prediction, imputation) => {
      const columns = removeImputedValues(imputation);
      const rowCount = prediction.mean.length;
      const shownCount = Math.min(rowCount, getMaxShownRows(columns.length));
      const outputs = createOutputCells(prediction, shownCount);
      const rows = createRange(shownCount).map((row) => [
        ...columns.map(([, values]) => formatCell(values[row])),
        outputs[row],
      ]);
      const table = createTable([...columns.map(([name]) => name), heading], rows, "predictions");
      const caption =
        shownCount < rowCount ? `The first ${shownCount} rows. The download has all.` : "";
      picker.showStatus(pluralise(rowCount, "row"));
      showResult(columns, prediction, table, caption && createHint(caption));
    };
    const onError = (error) => {
      picker.showStatus("Could not be used");
      picker.revealOptionsFor(error);
    };
    return { requests, renderResponses, onError };
  }

  const handleInput = () => viewState.applyChange(clearResult);
  const handleUpload = () => {
    picker.showStatus("Predicting…");
    handleInput();
  };
  typedRows.addEventListener("change", handleInput, { signal });
  picker.addEventListener("filechange", handleUpload, { signal });
  picker.addEventListener("optionschange", handleUpload, { signal });
  const selectSource = (index) => {
    inputs.usesFile = index === 1;
    handleInput();
  };
  clearResult();

  return {
    title: "Your rows",
    description:
      "Type rows, or choose a file that has a column for each feature. An empty cell is a missing value.",
    isWide: true,
    controls: [
      createSelect("Source", ["typed", "file"], Number(inputs.usesFile), selectSource),
      downloadButton,
    ],
    body: [errorBox, typedRows.element, picker.element, resultBox],
    planUpdate: () => ({
      ...(inputs.usesFile ? planFileUpdate() : planTypedUpdate()),
      state: revision,
    }),
  };
}

/** The file's columns as [name, values]. An imputed value has a variance above 0. */
function removeImputedValues({ X, variance }) {
  return Object.entries(X).map(([name, values]) => [
    name,
    values.map((value, row) => (variance[name][row] > 0 ? null : value)),
  ]);
}

function listOutputColumns(viewState, { mean, lower, upper, variance }) {
  return viewState.summary.targets.flatMap(({ name }, targetIndex) => {
    const selectValues = (values) => viewState.selectTargetValues(values, targetIndex);
    return [
      [`${name}_mean`, selectValues(mean)],
      [`${name}_lower`, selectValues(lower)],
      [`${name}_upper`, selectValues(upper)],
      [`${name}_std`, selectValues(variance).map(Math.sqrt)],
    ];
  });
}
