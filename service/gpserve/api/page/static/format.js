// Formats numbers and kernels for display.

/** `Intl.NumberFormat` is slow to construct, and a heat map formats thousands of numbers. */
const formatters = new Map();

/** With `digits` significant digits, but a whole part is never rounded: 157,342 and not 1.57e+5. */
export function formatNumber(value, digits = 3) {
  const magnitude = Math.abs(value);
  if (magnitude !== 0 && (magnitude < 1e-4 || magnitude >= 1e15))
    return value.toExponential(digits - 1);
  const key = magnitude >= 10 ** digits ? 0 : digits;
  if (!formatters.has(key)) {
    const precision = key ? { maximumSignificantDigits: key } : { maximumFractionDigits: 0 };
    formatters.set(key, new Intl.NumberFormat("en", { ...precision, useGrouping: "min2" }));
  }
  return formatters.get(key).format(value);
}

/** [mean, "lower to upper"], with enough digits to resolve the width of the interval. */
export function formatInterval(mean, lower, upper) {
  const resolvingDigits = 2 + Math.ceil(Math.log10(Math.abs(mean) / (upper - lower)) || 0);
  const digits = Math.min(10, Math.max(4, resolvingDigits));
  return [
    formatNumber(mean, digits),
    `${formatNumber(lower, digits)} to ${formatNumber(upper, digits)}`,
  ];
}

/** A table's value as it was sent, without binary rounding noise; a dash if it is missing. */
export function formatCell(value) {
  const isFractional = typeof value === "number" && !Number.isInteger(value);
  return String(isFractional ? Number(value.toPrecision(12)) : (value ?? "–"));
}

export const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

/** " on the log scale", or "" if the target is modelled in its own units. */
export const formatScale = ({ transform }) =>
  ["none", "nonnegative"].includes(transform) ? "" : ` on the ${transform} scale`;

export const pluralise = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

const MAX_LISTED_NAMES = 3;

/** Such as "a, b, c and 97 more". */
export function formatNames(names) {
  const remainder = names.length - MAX_LISTED_NAMES;
  return (
    names.slice(0, MAX_LISTED_NAMES).join(", ") + (remainder > 0 ? ` and ${remainder} more` : "")
  );
}

/** Such as "(se + linear) × separable matern32". */
export function formatKernel({ type, separable, additive, of }, isNested = false) {
  if (!of) return `${separable ? "separable " : ""}${additive ? "additive " : ""}${type}`;
  if (type === "autoregressive")
    return `autoregressive(${of.map((term) => formatKernel(term)).join(", ")})`;
  const expression = of
    .map((term) => formatKernel(term, true))
    .join(type === "sum" ? " + " : " × ");
  return isNested && type === "sum" ? `(${expression})` : expression;
}
