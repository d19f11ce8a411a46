// A model's versions with their aliases, and the deletion of one or all of them.

import { createAliasChip, createAliasForm, fetchAliases } from "./aliases.js";
import { sendRequest } from "./api.js";
import { confirmAction } from "./confirm-dialog.js";
import { createElement, createErrorBox, createTable } from "./dom.js";
import { reportErrors } from "./errors.js";
import { formatNames, formatNumber, pluralise } from "./format.js";
import { getModelHash, notifyModelsChanged } from "./model-list.js";

const PAGE_SIZE = 100;
const dateFormat = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });

export function createVersionsPanel(summary, signal) {
  const { name } = summary;
  const title = createElement("summary", {}, "Versions");
  const [body, errorBox] = [createElement("div", { className: "stack" }), createErrorBox()];
  const panel = createElement("details", { className: "versions" }, title, body);
  const applyAliasChange = (changeAliases) => {
    const runTask = () => changeAliases().then(() => loadVersions([], shownCount));
    return reportErrors(errorBox, runTask, { autoRetry: false });
  };
  let shownCount = 0;

  /** Fetches the page that follows `loadedEntries`, and further ones up to `minCount` entries. */
  async function loadVersions(loadedEntries = [], minCount = 0) {
    const options = { limit: PAGE_SIZE, after: loadedEntries.at(-1)?.version ?? 0 };
    const page = await sendRequest({ operation: "versions", model: name, options }, { signal });
    const entries = [...loadedEntries, ...page.versions];
    if (page.next && entries.length < minCount) return loadVersions(entries, minCount);
    shownCount = entries.length;
    const aliases = await fetchAliases(name, signal);
    const count = `${page.next ? "Over " : ""}${pluralise(entries.length, "version")}`;
    const isSuperseded = page.version > summary.version;
    const aliasList = [...aliases].map(([alias, version]) => ` · ${alias} is ${version}`).join("");
    const warning = isSuperseded
      ? `. This is not the newest: callers get version ${page.version}.`
      : "";
    title.textContent = count + aliasList + warning;
    const isOnlyVersion = entries.length === 1 && !page.next;
    const rows = entries.map((entry) =>
      createVersionRow(entry, aliases, page.version, isOnlyVersion),
    );
    const onclick = () => reportErrors(errorBox, () => loadVersions(entries));
    body.replaceChildren(
      createTable(["version", "created", "targets", "features", "rows", "aliases", ""], rows),
      createAliasForm(
        summary,
        entries.map(({ version }) => version),
        applyAliasChange,
      ),
    );
    if (page.next) body.append(createElement("button", { onclick }, "Newer versions"));
  }

  function createVersionRow(entry, aliases, newestVersion, isOnlyVersion) {
    const { version, created, targets, features, rows, error } = entry;
    const isOpen = version === summary.version;
    const linkProperties = { href: getModelHash(entry), ariaCurrent: isOpen ? "page" : null };
    const link = createElement("a", linkProperties, `version ${version}`);
    const deleteVersion = async () => {
      if (isOnlyVersion) return deleteModel(name);
      const effect =
        version === newestVersion
          ? `Callers of ${name} will get the version before it.`
          : "The other versions stay.";
      const question = `Delete version ${version} of ${name}?`;
      if (!(await confirmAction(question, `${effect} This cannot be undone.`, "Delete"))) return;
      await sendRequest({ operation: "delete", method: "DELETE", model: `${name}@${version}` });
      notifyModelsChanged();
      if (isOpen || !summary.version) replaceHash(`#${name}`);
      else await loadVersions();
    };
    const onclick = () => reportErrors(errorBox, deleteVersion, { autoRetry: false });
    const button = createElement(
      "button",
      { onclick, ariaLabel: `Delete version ${version}` },
      "Delete…",
    );
    const chips = [...aliases.keys()]
      .filter((alias) => aliases.get(alias) === version)
      .map((alias) => createAliasChip(name, alias, applyAliasChange));
    if (error)
      return [link, "", createElement("span", { title: error }, "damaged"), "", "", chips, button];
    const featureCount = createElement("span", { title: features.join(", ") }, features.length);
    return [
      link,
      dateFormat.format(new Date(created)),
      formatNames(targets),
      featureCount,
      formatNumber(rows),
      chips,
      button,
    ];
  }

  reportErrors(errorBox, loadVersions);
  return [panel, errorBox];
}

export function createDeleteButton(name, errorBox) {
  const onclick = () => reportErrors(errorBox, () => deleteModel(name), { autoRetry: false });
  return createElement("button", { onclick }, "Delete model…");
}

async function deleteModel(name) {
  const consequence =
    "Every version and its training rows are removed, and requests to this name will fail. This cannot be undone.";
  if (!(await confirmAction(`Delete the model ${name}?`, consequence, "Delete"))) return;
  await sendRequest({ operation: "delete", method: "DELETE", model: name });
  notifyModelsChanged();
  replaceHash("#");
}

/** Replaces the history entry of a deleted version, and reloads the model even at the same URL. */
function replaceHash(hash) {
  history.replaceState(null, "", hash);
  dispatchEvent(new HashChangeEvent("hashchange"));
}
