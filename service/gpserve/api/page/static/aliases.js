// The controls that show, set and remove a model's aliases.

import { sendRequest } from "./api.js";
import { confirmAction } from "./confirm-dialog.js";
import { createElement } from "./dom.js";

const createAliasRequest = (method, model, alias, body) => ({
  operation: `aliases/${encodeURIComponent(alias)}`,
  method,
  model,
  body,
});

/** Resolves to a Map from each alias to its version. */
export async function fetchAliases(name, signal) {
  const { aliases } = await sendRequest({ operation: "aliases", model: name }, { signal });
  return new Map(Object.entries(aliases));
}

/** `applyChange` runs a task that changes the aliases, and then shows them again. */
export function createAliasChip(name, alias, applyChange) {
  const removeAlias = async () => {
    const consequence = `Requests to ${name}@${alias} will fail. Its version stays.`;
    if (await confirmAction(`Remove the alias ${alias}?`, consequence, "Remove"))
      await sendRequest(createAliasRequest("DELETE", name, alias));
  };
  const properties = {
    onclick: () => applyChange(removeAlias),
    ariaLabel: `Remove alias ${alias}`,
  };
  return createElement(
    "span",
    { className: "chip" },
    alias,
    createElement("button", properties, "×"),
  );
}

export function createAliasForm({ name, version: openVersion }, versions, applyChange) {
  const input = createElement("input", {
    required: true,
    placeholder: "production",
    pattern: String.raw`[A-Za-z][\w.\-]{0,99}`,
    title: "A letter, then up to 99 letters, digits, dots, hyphens and underscores",
    size: 12,
  });
  const options = versions.map(
    (version) => new Option(version, version, false, version === openVersion),
  );
  const select = createElement("select", {}, options);
  const setAlias = async () => {
    const [alias, version] = [input.value, Number(select.value)];
    // Read again, since another user may have set it since the list was shown.
    const previous = (await fetchAliases(name)).get(alias) ?? version;
    const consequence = `Callers of ${name}@${alias} will get version ${version} in place of version ${previous}, at once.`;
    if (
      previous === version ||
      (await confirmAction(`Move the alias ${alias}?`, consequence, "Move"))
    )
      await sendRequest(createAliasRequest("PUT", name, alias, { version }));
  };
  const onsubmit = (event) => {
    event.preventDefault();
    applyChange(setAlias);
  };
  const addLabel = (text, control) =>
    createElement("label", { className: "inline" }, text, control);
  return createElement(
    "form",
    { className: "toolbar", onsubmit },
    addLabel("Alias", input),
    addLabel("for version", select),
    createElement("button", {}, "Set alias"),
  );
}
