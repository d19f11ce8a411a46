// The training form. Its values persist while the same file is parsed with other options.

import { showCodeDialog } from "./code-dialog.js";
import { readCoordinateOptions, showColumnOptions } from "./column-options.js";
import {
  countFeatures,
  readRoleOptions,
  resetColumnRoles,
  showColumnRoles,
} from "./column-roles.js";
import { createElement, createHint, getElement } from "./dom.js";
import { reportErrors } from "./errors.js";
import { confirmModelName, resetModelName, updateModelName } from "./model-name.js";
import { cancelTraining, showTrainingError, startTraining } from "./training-job.js";

const form = getElement("training");
let isExample = false;

/** Discards the choices, and the job, of the previous file. */
export function resetTrainingForm(file, example) {
  cancelTraining();
  form.reset();
  isExample = Boolean(example);
  for (const [key, value] of Object.entries(example?.options ?? {})) form[key].value = value;
  resetColumnRoles(example?.targets);
  resetModelName(file, example && `example-${example.name}`);
}

export function hideTrainingForm() {
  form.hidden = true;
  showTrainingError("");
}

/** `upload` is {file, fileOptions}, and `report` the response of `columns` for it. */
export function showTrainingForm(upload, report) {
  form.hidden = false;
  const updateName = () => updateModelName(readRoleOptions().target);
  showColumnRoles(report, updateName);
  showColumnOptions(report);
  updateName();
  if (!getElement("target").length) {
    showTrainingError(
      "No column contains only numbers or two labels, so there is nothing to predict.",
    );
  }

  const createRequest = () => ({
    operation: "train",
    ...upload,
    options: { ...readFormOptions(), ...readCoordinateOptions(), ...readRoleOptions() },
  });
  const showCode = () =>
    showCodeDialog("Training", [createRequest()], createDirectoryHint(upload.file));
  getElement("training-code").onclick = () => reportErrors(getElement("training-error"), showCode);
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (!countFeatures()) {
      return showTrainingError("No feature is selected. Tick one under “Other columns”.");
    }
    startTraining(async () => (await confirmModelName()) && createRequest());
  };
}

function readFormOptions() {
  const entries = [...new FormData(form)].filter(([, text]) => text);
  // An option's value is either a keyword or JSON.
  const options = entries.map(([key, text]) => [
    key,
    /^[a-z]/.test(text) ? text : JSON.parse(text),
  ]);
  const name = getElement("name").value;
  return { ...(name && { name }), ...Object.fromEntries(options) };
}

function createDirectoryHint(file) {
  const createLink = () =>
    createElement("a", { href: URL.createObjectURL(file), download: file.name }, file.name);
  return createHint(
    "Run it in the directory that contains ",
    isExample ? createLink() : file.name,
    ".",
  );
}
