// The training options that name a column: the time, the fidelity and the coordinates.

import { getElement } from "./dom.js";

const COLUMN_TYPES = {
  time: ["number", "date"],
  fidelity: ["number"],
  longitude: ["number"],
  latitude: ["number"],
};

/** Lists the suitable columns after each menu's own entries, and keeps a choice that still exists. */
export function showColumnOptions({ columns }) {
  for (const [id, types] of Object.entries(COLUMN_TYPES)) {
    const select = getElement(`${id}-column`);
    const selectedValue = select.value;
    const suitableColumns = columns.filter(({ type }) => types.includes(type));
    select
      .querySelector("optgroup")
      .replaceChildren(
        ...suitableColumns.map(({ name }) => new Option(name, JSON.stringify(name))),
      );
    select.value = selectedValue;
    if (select.selectedIndex < 0) select.selectedIndex = 0;
  }
}

/** Throws if only one of the coordinates is chosen. */
export function readCoordinateOptions() {
  const values = ["longitude", "latitude"].map((id) => getElement(`${id}-column`).value);
  const names = values.filter((value) => value.startsWith('"')).map((value) => JSON.parse(value));
  if (names.length === 1)
    throw new Error(
      "Choose a column for both “Longitude” and “Latitude” (under “Options”), or for neither.",
    );
  return values.some(Boolean) ? { coordinates: names } : {};
}
