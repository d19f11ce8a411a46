// The controls that set the fixed values of the features that are not plotted.

import { createElement } from "./dom.js";

const STEP_COUNT = 101;

export function createSliders(viewState) {
  const controls = viewState.rankedAxes
    .filter((axis) => axis.span)
    .map((axis) => [axis, createControl(viewState, axis)]);
  if (controls.length < 2 && viewState.plottedAxis.span) return null;
  const hidePlottedControl = () => {
    for (const [axis, control] of controls) control.hidden = axis === viewState.plottedAxis;
  };
  hidePlottedControl();
  viewState.addEventListener("change", hidePlottedControl);
  return createElement(
    "div",
    { className: "sliders", role: "group", ariaLabel: "The other features" },
    controls.map(([, control]) => control),
  );
}

function createControl(viewState, axis) {
  const initialValue = viewState.fixedValues.get(axis);
  const name = createElement("span", {}, axis.name);
  const setFixedValue = (value) =>
    viewState.applyChange(() => viewState.fixedValues.set(axis, value));
  if (axis.isCategorical) {
    const options = axis.column.categories.map(
      (label) => new Option(label, label, false, label === initialValue),
    );
    const onchange = ({ target }) => setFixedValue(target.value);
    const select = createElement("select", { onchange, ariaLabel: axis.name }, options);
    return createElement("label", {}, name, select);
  }
  const values = axis.createGrid(STEP_COUNT);
  const lastIndex = values.length - 1;
  const output = createElement("span", { className: "value" });
  const input = createElement("input", { type: "range", max: lastIndex, ariaLabel: axis.name });
  const showValue = (value) => (output.textContent = input.ariaValueText = axis.formatValue(value));
  input.value = (lastIndex * (axis.toPosition(initialValue) - axis.min)) / axis.span;
  input.oninput = () => {
    showValue(values[input.value]);
    setFixedValue(values[input.value]);
  };
  showValue(initialValue);
  return createElement("label", {}, name, output, input);
}
