// The role of each column in training: target, feature (plain, on a log scale or categorical) or
// ignored. The user's choices are kept by column name, so they persist when the file is parsed
// with other options.

import { createElement, createHint, getElement } from "./dom.js";
import { translateMessage } from "./messages.js";

const ROLE_LABELS = {
  feature: "feature",
  log: "log scale",
  categorical: "category",
  target: "target",
  ignore: "ignore",
};
/** The first role is the default. */
const ROLES_BY_TYPE = {
  number: Object.keys(ROLE_LABELS),
  category: ["feature", "categorical", "ignore"],
  date: ["feature", "ignore"],
  unusable: ["ignore", "categorical"],
};

const targetSelect = getElement("target");
const filterInput = getElement("column-filter");
let [chosenTarget, chosenRoles, rows] = [undefined, new Map(), []];

const listRoles = ({ type, categories }) => [
  ...ROLES_BY_TYPE[type],
  ...(categories?.length === 2 ? ["target"] : []),
];
const canBeTarget = (column) => listRoles(column).includes("target");
const getOtherRows = () => rows.filter(({ name }) => name !== targetSelect.value);
const getNames = (role) =>
  getOtherRows().flatMap(({ name, select }) => (select.value === role ? name : []));
const matchesFilter = ({ name }) =>
  name.toLowerCase().includes(filterInput.value.trim().toLowerCase());

export const countFeatures = () => ["feature", "log", "categorical"].flatMap(getNames).length;

export function resetColumnRoles([target, ...otherTargets] = []) {
  chosenTarget = target;
  chosenRoles = new Map(otherTargets.map((name) => [name, "target"]));
  getElement("columns-panel").open = false;
}

/** Populates the form from a `columns` report. `onChange` is called when a role changes. */
export function showColumnRoles({ columns, unusable }, onChange) {
  const targetNames = columns.filter(canBeTarget).map(({ name }) => name);
  targetSelect.replaceChildren(...targetNames.map((name) => new Option(name, name)));
  targetSelect.value = targetNames.includes(chosenTarget) ? chosenTarget : targetNames.at(-1);

  const handleChange = () => {
    updateColumnList();
    onChange();
  };
  const unusableColumns = Object.entries(unusable).map(([name, reason]) => ({
    name,
    type: "unusable",
    reason,
  }));
  rows = [...unusableColumns, ...columns].map((column) => createRoleRow(column, handleChange));
  getElement("columns").replaceChildren(...rows.map(({ item }) => item));
  if (unusableColumns.length || !targetNames.length) getElement("columns-panel").open = true;

  // The target's own row is included, so that it is not a feature after the target changes.
  const setMatchingRoles = (getRole) => {
    for (const row of rows.filter(matchesFilter)) row.setRole(getRole(row));
    handleChange();
  };
  getElement("use-none").onclick = () => setMatchingRoles(() => "ignore");
  getElement("use-all").onclick = () =>
    setMatchingRoles(({ type, select }) =>
      select.value === "ignore" ? ROLES_BY_TYPE[type][0] : select.value,
    );
  targetSelect.onchange = () => {
    chosenTarget = targetSelect.value;
    handleChange();
  };
  filterInput.oninput = updateColumnList;
  filterInput.onkeydown = (event) => event.key !== "Enter"; // Enter must not submit the form
  updateColumnList();
}

/** The selected roles as training options. */
export function readRoleOptions() {
  const namesByOption = {
    target: [targetSelect.value, ...getNames("target")],
    ignore: getNames("ignore"),
    categorical: getNames("categorical"),
    log_features: getNames("log"),
  };
  return Object.fromEntries(Object.entries(namesByOption).filter(([, names]) => names.length));
}

function updateColumnList() {
  for (const row of rows) row.item.hidden = row.name === targetSelect.value || !matchesFilter(row);
  const otherCount = getOtherRows().length;
  getElement("column-count").textContent =
    `${otherCount - getNames("ignore").length} of ${otherCount} used`;
}

function createRoleRow(column, onChange) {
  const { name, type, missing, reason } = column;
  const roles = listRoles(column);
  const options = roles.map((role) => new Option(ROLE_LABELS[role], role));
  const select = createElement("select", { ariaLabel: `Role of ${name}` }, options);
  const checkbox = createElement("input", { type: "checkbox", ariaLabel: `Use ${name}` });
  const showRole = (role) => {
    select.value = role;
    checkbox.checked = role !== "ignore";
  };
  const setRole = (role) => {
    chosenRoles.set(name, role);
    showRole(role);
  };
  showRole(roles.includes(chosenRoles.get(name)) ? chosenRoles.get(name) : roles[0]);
  select.onchange = () => {
    setRole(select.value);
    onChange();
  };
  checkbox.onchange = () => {
    setRole(checkbox.checked ? roles.find((role) => role !== "ignore") : "ignore");
    onChange();
  };
  const details = createElement("small", {}, missing ? `${type}, ${missing} missing` : type);
  const label = createElement("label", {}, checkbox, createElement("span", {}, name, details));
  const item = createElement(
    "li",
    {},
    label,
    select,
    reason && createHint(translateMessage(reason)),
  );
  return { name, type, select, item, setRole };
}
