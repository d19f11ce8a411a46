// Maps a feature's values to numeric positions: a number to itself or to its logarithm, a date to
// its milliseconds since 1970, and a category to its index. "Bounds" are a pair of positions.

import { formatNumber } from "./format.js";

const MS_PER_DAY = 86_400_000;
const MAX_CATEGORIES = 100;
const MAX_LOG_TICKS = 8;
/** The API accepts numbers up to 1e100. */
const MAX_EXPONENT = 99;
/** How far a curve extends past each end of the training range, as a fraction of that range. */
const PADDING_FRACTION = 0.1;

export const createRange = (count) => Array.from({ length: count }, (_, index) => index);

export function createAxis(column) {
  if (column.transform === "log") return new LogAxis(column);
  const AxisClass = { number: NumberAxis, date: DateAxis, category: CategoryAxis }[column.type];
  return new AxisClass(column);
}

class Axis {
  isCategorical = false;
  /** The length in positions of the unit in which the API states a period or a horizon. */
  unit = 1;

  constructor(column) {
    this.column = column;
    this.name = column.name;
    [this.min, this.max] = this.getTrainingBounds();
    this.span = this.max - this.min;
  }

  getTrainingBounds() {
    return [this.toPosition(this.column.min), this.toPosition(this.column.max)];
  }

  getPaddedBounds() {
    return [this.min - PADDING_FRACTION * this.span, this.max + PADDING_FRACTION * this.span];
  }

  /** Plotly's coordinate for a value from the API. */
  toCoordinate(value) {
    return value;
  }

  /** The value that the kernel reads. */
  toKernelInput(value) {
    return value;
  }

  /** The bounds of a Plotly axis range. */
  parseRange(plotRange) {
    return plotRange;
  }

  /** At most `count` values, evenly spaced within `bounds`. */
  createGrid(count, [lower, upper] = this.getTrainingBounds()) {
    const span = upper - lower;
    if (!span) return [this.column.typical];
    const getPosition = (index) =>
      index === count - 1 ? upper : lower + (span * index) / (count - 1);
    return [...new Set(createRange(count).map((index) => this.toValue(getPosition(index), span)))];
  }
}

class NumberAxis extends Axis {
  toPosition(value) {
    return value;
  }

  /** The value to send for a position, rounded to the resolution of a plot that covers `span`. */
  toValue(position, span) {
    if (position === this.min || position === this.max) return position;
    const digits = 5 + Math.ceil(Math.log10(Math.abs(position) / span || 1));
    return Number(position.toPrecision(Math.min(17, Math.max(1, digits))));
  }

  /** The padding keeps the sign of a feature, such as a mass, whose values all have one sign. */
  getPaddedBounds() {
    const [lower, upper] = super.getPaddedBounds();
    return [
      this.min >= 0 ? Math.max(lower, this.min / 2) : lower,
      this.max <= 0 ? Math.min(upper, this.max / 2) : upper,
    ];
  }

  /** With at least `digits` digits that vary over the training range. */
  formatValue(value, digits = 3) {
    const extraDigits = this.span && Math.floor(Math.log10(Math.abs(value) / this.span || 1));
    return formatNumber(value, Math.min(17, digits + Math.max(0, extraDigits)));
  }

  getLayout(bounds = this.getTrainingBounds()) {
    return {
      title: this.name,
      type: "linear",
      ...(bounds[0] < bounds[1] && { range: [...bounds] }),
    };
  }
}

/** For a feature that is modelled as log(x + offset). A position is that logarithm, in base 10. */
class LogAxis extends Axis {
  get offset() {
    return this.column.transform_offset ?? 0;
  }

  /** Rows that were appended later may be outside the logarithm's domain. */
  getTrainingBounds() {
    const { min, max, typical } = this.column;
    const lower = min + this.offset > 0 ? min : (typical + this.offset) / 1000 - this.offset;
    return [this.toPosition(lower), this.toPosition(max)];
  }

  toPosition(value) {
    return Math.log10(value + this.offset);
  }

  toValue(position, span) {
    const exactValue = [this.column.min, this.column.max].find(
      (value) => this.toPosition(value) === position,
    );
    const digits = Math.min(17, 5 + Math.max(0, Math.ceil(-Math.log10(span))));
    const value = 10 ** Math.min(position, MAX_EXPONENT) - this.offset;
    return exactValue ?? Number(value.toPrecision(digits));
  }

  toCoordinate(value) {
    return value + this.offset;
  }

  toKernelInput(value) {
    return Math.log(value + this.offset);
  }

  /** A feature with zeros is not padded into negative values. */
  getPaddedBounds() {
    const [lower, upper] = super.getPaddedBounds();
    return [this.offset ? this.min : lower, upper];
  }

  formatValue(value, digits = 3) {
    return formatNumber(value, digits);
  }

  /** Round values: Plotly's own ticks would be those of x + offset. */
  #listTicks([lower, upper]) {
    const [first, last] = [lower, upper].map((position) =>
      Math.floor(Math.min(position, MAX_EXPONENT)),
    );
    const mantissas = upper - lower > 3 ? [1] : [1, 2, 5];
    const roundValues = createRange(Math.min(last - first, 2 * MAX_EXPONENT) + 1)
      .flatMap((step) => mantissas.map((mantissa) => mantissa * 10 ** (first + step)))
      .filter((value) => value > this.offset / 2);
    const isInside = (value) => this.toPosition(value) >= lower && this.toPosition(value) <= upper;
    const values = [0, ...roundValues].filter(isInside);
    const stride = Math.ceil(values.length / MAX_LOG_TICKS);
    return values.length < 3
      ? this.createGrid(4, [lower, upper])
      : values.filter((_, index) => index % stride === 0);
  }

  getLayout(bounds = this.getTrainingBounds()) {
    const ticks = this.#listTicks(bounds);
    return {
      title: this.name,
      type: "log",
      ...(bounds[0] < bounds[1] && { range: [...bounds] }),
      tickvals: ticks.map((value) => this.toCoordinate(value)),
      ticktext: ticks.map((value) => this.formatValue(value)),
    };
  }
}

class DateAxis extends Axis {
  unit = MS_PER_DAY;
  isDateOnly = !this.column.min.includes("T") && !this.column.max.includes("T");

  toPosition(value) {
    // The API's times are UTC, but Date.parse reads a time without a zone as local.
    return Date.parse(value.includes("T") ? `${value}Z` : value);
  }

  toValue(position) {
    if (!this.isDateOnly) return formatTimestamp(position);
    return formatTimestamp(Math.round(position / MS_PER_DAY) * MS_PER_DAY).slice(0, 10);
  }

  parseRange(plotRange) {
    return plotRange.map((text) => this.toPosition(text.replace(" ", "T")));
  }

  formatValue(value) {
    return value.replace("T", " ").slice(0, 19);
  }

  getLayout(bounds = this.getTrainingBounds()) {
    return {
      title: this.name,
      type: "date",
      ...(bounds[0] < bounds[1] && { range: bounds.map(formatTimestamp) }),
    };
  }
}

const formatTimestamp = (position) => new Date(position).toISOString().slice(0, -1);

class CategoryAxis extends Axis {
  isCategorical = true;
  #indexByLabel = new Map(this.column.categories.map((label, index) => [label, index]));

  getTrainingBounds() {
    return [0, this.column.categories.length - 1];
  }

  getPaddedBounds() {
    return this.getTrainingBounds();
  }

  toPosition(value) {
    // `data` returns numeric codes as numbers, but the summary lists them as strings.
    const { categories } = this.column;
    return (
      this.#indexByLabel.get(String(value)) ??
      categories.findIndex((label) => Number(label) === value)
    );
  }

  toCoordinate(value) {
    return this.toPosition(value);
  }

  /** `prior` has no model's encoding, so it would read a category such as "3" as a number. */
  toKernelInput(value) {
    return `is ${value}`;
  }

  parseRange([lower, upper]) {
    return [lower + 0.5, upper - 0.5].map(Math.round);
  }

  formatValue(value) {
    return String(value);
  }

  /** The indices of the first MAX_CATEGORIES categories within `bounds`; at least one. */
  #listIndices([lower, upper] = this.getTrainingBounds()) {
    const first = Math.min(Math.max(lower, 0), this.max);
    const last = Math.max(first, Math.min(upper, this.max, first + MAX_CATEGORIES - 1));
    return createRange(last - first + 1).map((offset) => first + offset);
  }

  createGrid(_count, bounds) {
    return this.#listIndices(bounds).map((index) => this.column.categories[index]);
  }

  getLayout(bounds) {
    const indices = this.#listIndices(bounds);
    const [first, last] = [indices[0], indices.at(-1)];
    const subset =
      last - first < this.span ? ` (${first + 1} to ${last + 1} of ${this.span + 1})` : "";
    return {
      title: this.name + subset,
      type: "linear",
      range: [first - 0.5, last + 0.5],
      tickvals: indices,
      ticktext: indices.map((index) => this.column.categories[index]),
      showgrid: false,
    };
  }
}

/** A numeric feature that takes only the values `levels`, of which the last is the default. */
export class LevelAxis extends CategoryAxis {
  constructor(column, levels) {
    const categories = levels.map(String);
    super({ ...column, type: "category", categories, typical: categories.at(-1) });
  }

  toKernelInput(value) {
    return Number(value);
  }
}
