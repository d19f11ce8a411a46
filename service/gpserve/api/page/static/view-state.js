// The state that the views of one target share: the plotted feature, the fixed values of the
// other features and the plotted ranges. It dispatches a "change" event after each update.

import { createAxis, LevelAxis } from "./axis.js";

const MAX_PLOTTED_ROWS = 1000;
const CURVE_POINT_COUNT = 300;
/** A response has values for every target, so beyond this many a view requests fewer points. */
const FULL_DETAIL_TARGETS = 50;
const MIN_DETAIL_FRACTION = 0.1;
/** A series that a curve cannot resolve opens on its last few forecast horizons. */
const SHOWN_HORIZONS = 6;

/** A kernel and all that are nested in it. */
export const listKernels = (kernel) => [kernel, ...(kernel.of ?? []).flatMap(listKernels)];

export class ViewState extends EventTarget {
  /** The bounds that the user has chosen, by axis. */
  chosenBounds = new Map();
  /** Incremented to discard the zoom of the vertical axis too. */
  zoomRevision = 0;

  /** `signal` aborts when the dashboard is removed. */
  constructor(summary, targetIndex, signal) {
    super();
    this.signal = signal;
    this.summary = summary;
    this.targetIndex = targetIndex;
    this.target = summary.targets[targetIndex];
    this.model = `${summary.name}@${summary.version}`;
    const { levels } = listKernels(this.target.kernel).find(({ levels }) => levels) ?? {};
    this.axes = summary.columns.map((column) =>
      levels && column.name === summary.fidelity
        ? new LevelAxis(column, levels)
        : createAxis(column),
    );
    /** For a target with two classes: their labels, the positive one last. */
    this.classes = this.target.likelihood?.classes?.map(String);
    /** What a predicted mean is. */
    this.targetLabel = this.classes
      ? `P(${this.target.name} = ${this.classes[1]})`
      : this.target.name;
    this.outliers = new Set(this.target.outliers);
    /** The time feature, if the model forecasts along it. */
    this.forecastAxis = this.target.backtest ? this.findAxis(summary.time) : null;
    const getPriority = (axis) => this.getRelevance(axis) + (axis.span > 0 && !axis.isCategorical);
    /** By descending relevance, with categorical and constant features last. */
    this.rankedAxes = this.axes.toSorted((a, b) => getPriority(b) - getPriority(a));
    this.plottedAxis = this.forecastAxis ?? this.rankedAxes[0];
    this.fixedValues = new Map(this.axes.map((axis) => [axis, axis.column.typical]));
    this.plottedRowCount = this.reduceCount(MAX_PLOTTED_ROWS);
  }

  findAxis(name) {
    return this.axes.find((axis) => axis.name === name);
  }

  /** How many points to request in place of `count`, given the number of targets. */
  reduceCount(count) {
    const fraction = Math.max(
      FULL_DETAIL_TARGETS / this.summary.targets.length,
      MIN_DETAIL_FRACTION,
    );
    return Math.ceil(count * Math.min(1, fraction));
  }

  getRelevance(axis) {
    return this.target.relevance[axis.name];
  }

  applyChange(mutate) {
    mutate();
    this.dispatchEvent(new Event("change"));
  }

  /** The bounds of a curve along `axis`, which by default extends past the training range. */
  getCurveBounds(axis) {
    if (this.chosenBounds.has(axis)) return this.chosenBounds.get(axis);
    const [lower, upper] = axis.getPaddedBounds();
    if (axis !== this.forecastAxis) return [lower, upper];
    const horizon = this.target.backtest.horizon * axis.unit;
    if (this.summary.rows <= 2 * CURVE_POINT_COUNT)
      return [axis.min, Math.max(upper, axis.max + horizon)];
    return [Math.max(axis.min, axis.max - SHOWN_HORIZONS * horizon), axis.max + horizon];
  }

  /** Null restores the default bounds. */
  setBounds(axis, bounds) {
    this.applyChange(() => {
      if (bounds?.every(Number.isFinite)) return this.chosenBounds.set(axis, bounds);
      this.chosenBounds.delete(axis);
      this.zoomRevision++;
    });
  }

  /** The layout of a plot axis whose range, when dragged, is fetched again by every view. */
  createLinkedAxis(axis, bounds) {
    const onRangeChange = (range) => this.setBounds(axis, range && axis.parseRange(range));
    return { ...axis.getLayout(bounds), onRangeChange };
  }

  createRequest(operation, options = {}, X = undefined) {
    return { operation, model: this.model, options, X };
  }

  /** A request for a sample of the training rows. `data` and `residuals` sample the same rows. */
  createRowsRequest(operation, { isOptional } = {}) {
    return { ...this.createRequest(operation, { limit: this.plottedRowCount }), isOptional };
  }

  /** A sentence for a view's description, if the view shows only a sample of the rows. */
  describeSample(maxRows = this.plottedRowCount) {
    return this.summary.rows > maxRows ? ` A sample of ${maxRows} rows is shown.` : "";
  }

  /** Query columns from [axis, values] pairs, with every other feature at its fixed value. */
  createPoints(...axisValues) {
    const valuesByAxis = new Map(axisValues);
    const getColumn = (axis) =>
      valuesByAxis.get(axis) ?? axisValues[0][1].map(() => this.fixedValues.get(axis));
    return Object.fromEntries(this.axes.map((axis) => [axis.name, getColumn(axis)]));
  }

  /** Points along the plotted feature, as query columns `X` and as plot coordinates `x`. */
  createCurve(
    pointCount = this.reduceCount(CURVE_POINT_COUNT),
    bounds = this.getCurveBounds(this.plottedAxis),
  ) {
    const axis = this.plottedAxis;
    const values = axis.createGrid(pointCount, bounds);
    return {
      axis,
      bounds,
      values,
      X: this.createPoints([axis, values]),
      x: values.map((value) => axis.toCoordinate(value)),
    };
  }

  /** One target's values, from a response array of shape [point] or [point][target]. */
  selectTargetValues(values, targetIndex = this.targetIndex) {
    return values.map((value) => (Array.isArray(value) ? value[targetIndex] : value));
  }

  /** An observed value of a target as the user wrote it: a class has its label. */
  decodeTarget(value, targetIndex = this.targetIndex) {
    return this.summary.targets[targetIndex].likelihood?.classes?.[value] ?? value;
  }

  /** The training rows' coordinates on an axis; null where the value is missing. */
  getCoordinates(data, axis) {
    return data.X[axis.name].map((value) => (value === null ? null : axis.toCoordinate(value)));
  }
}
