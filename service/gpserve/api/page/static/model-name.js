// The Name field. A name in use gets a new version, which then serves every caller of that name.
// So the default is an unused name, except when the same targets of the same file are retrained.

import { sendRequest } from "./api.js";
import { confirmAction } from "./confirm-dialog.js";
import { getElement } from "./dom.js";
import { onModelsChanged } from "./model-list.js";

const MAX_STEM_LENGTH = 90;
const input = getElement("name");
/** {stem, exampleName, isEdited, targets, nameByTargets}, for the current file. */
let state = null;
let pendingUpdate = Promise.resolve();

const getTargetsKey = (targets) => JSON.stringify(targets.toSorted());
const getTargetNames = (summary) => summary.targets.map(({ name }) => name);

input.oninput = () => {
  state.isEdited = true;
  updateModelName(state.targets);
};
onModelsChanged(() => state?.targets && updateModelName(state.targets));

export function resetModelName(file, exampleName) {
  state = {
    stem: file.name.replace(/\.\w+$/, ""),
    exampleName,
    isEdited: false,
    nameByTargets: new Map(),
  };
  getElement("name-warning").textContent = "";
}

/** Updates the default name and the warning. Only `confirmModelName` reports errors. */
export function updateModelName(targets) {
  state.targets = targets;
  enqueueUpdate().catch(() => {});
}

/** Resolves to whether to train. Replacing a model of other targets needs a confirmation. */
export async function confirmModelName() {
  const summary = await enqueueUpdate();
  const key = getTargetsKey(state.targets);
  if (summary && getTargetsKey(getTargetNames(summary)) !== key) {
    const title = `Replace what ${summary.name} predicts?`;
    const consequence = `It predicts ${getTargetNames(summary).join(", ")}. Its callers would get ${state.targets.join(", ")} instead. To keep both models, change “Name”.`;
    if (!(await confirmAction(title, consequence, "Train a new version"))) return false;
  }
  state.nameByTargets.set(key, input.value);
  return true;
}

/** Updates run one at a time, so that the last one determines the field. */
function enqueueUpdate() {
  return (pendingUpdate = pendingUpdate.then(runUpdate, runUpdate));
}

/** Resolves to the summary of the stored model that has the field's name, if there is one. */
async function runUpdate() {
  if (!state.targets) return null;
  if (!state.isEdited) {
    const name = await getDefaultName(state);
    if (!state.isEdited) {
      input.value = name;
      // The user is about to type, and their text must replace the default, not extend it.
      if (document.activeElement === input) input.select();
    }
  }
  const isValid = input.value && input.validity.valid;
  const summary = isValid && (await sendUnlessAbsent({ operation: "summary", model: input.value }));
  getElement("name-warning").textContent = summary
    ? `This name is in use. Training adds a version, which replaces version ${summary.version} (${getTargetNames(summary).join(", ")}) for its callers.`
    : "";
  return summary;
}

async function getDefaultName({ stem, exampleName, targets, nameByTargets }) {
  const trainedName = nameByTargets.get(getTargetsKey(targets));
  if (trainedName) return trainedName;
  if (nameByTargets.size) return findUnusedName(`${exampleName ?? stem} ${targets[0]}`);
  return exampleName ?? findUnusedName(stem);
}

async function findUnusedName(text) {
  const words = text.match(/[A-Za-z0-9][\w.-]*/g) ?? ["model"];
  const stem = words.join("-").slice(0, MAX_STEM_LENGTH);
  for (let suffix = 1; ; suffix++) {
    const model = suffix === 1 ? stem : `${stem}-${suffix}`;
    if (!(await sendUnlessAbsent({ operation: "versions", model, options: { limit: 1 } })))
      return model;
  }
}

/** Resolves to null if the model does not exist (404) or cannot be read (409). */
function sendUnlessAbsent(request) {
  return sendRequest(request).catch((error) => {
    if (error.status !== 404 && error.status !== 409) throw error;
    return null;
  });
}
