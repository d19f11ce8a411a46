// Fits users' text into a figure: escapes it, wraps titles, and shortens and thins tick labels.

const TITLE_FONT_SIZE = 13;
const TICK_FONT_SIZE = 12;
const MAX_TITLE_LINES = 3;
/** The distance along an axis that one line of tick text needs. */
const TICK_SPACING_PX = 16;
/** The part of the figure, across an axis, that its tick labels may take. */
const MAX_TICK_FRACTION = 0.3;
/** An estimate of the length, along an axis, that the other axis and the legend take. */
const MARGIN_PX = 90;

const context = document.createElement("canvas").getContext("2d");

/** Plotly interprets tags, entities and %{templates}. */
export const escapeMarkup = (text) =>
  String(text).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);

function measureText(text, fontSize) {
  context.font = `${fontSize}px ${getComputedStyle(document.body).fontFamily}`;
  return context.measureText(text).width;
}

/** Removes the middle, since similar names tend to differ at their ends. */
function truncateText(text, maxWidth, fontSize) {
  const width = measureText(text, fontSize);
  if (width <= maxWidth) return text;
  const characters = [...text];
  const half = Math.max(1, Math.floor((characters.length * maxWidth) / width / 2) - 1);
  return [...characters.slice(0, half), "…", ...characters.slice(-half)].join("");
}

/** Breaks after spaces, underscores and hyphens. The last line holds the remainder. */
function wrapTitle(text, maxWidth) {
  const lines = [""];
  for (const word of text.split(/(?<=[\s_-])/)) {
    const overflows = lines.at(-1) && measureText(lines.at(-1) + word, TITLE_FONT_SIZE) > maxWidth;
    if (overflows && lines.length < MAX_TITLE_LINES) lines.push(word);
    else lines[lines.length - 1] += word;
  }
  return lines
    .map((line) => escapeMarkup(truncateText(line, maxWidth, TITLE_FONT_SIZE)))
    .join("<br>");
}

function fitTicks({ tickvals, ticktext }, axisLength, crossLength, isHorizontal) {
  const step = Math.ceil((tickvals.length * TICK_SPACING_PX) / axisLength);
  const selectTicks = (items) => items.filter((_, index) => index % step === 0);
  const labels = selectTicks(ticktext).map(String);
  const slotWidth = axisLength / labels.length - 8;
  const maxCrossWidth = MAX_TICK_FRACTION * crossLength;
  const maxWidth = isHorizontal ? Math.max(slotWidth, maxCrossWidth) : maxCrossWidth;
  const shortLabels = labels.map((label) => truncateText(label, maxWidth, TICK_FONT_SIZE));
  const isRotated =
    isHorizontal &&
    maxWidth > slotWidth &&
    shortLabels.some((label) => measureText(label, TICK_FONT_SIZE) > slotWidth);
  return {
    tickvals: selectTicks(tickvals),
    ticktext: shortLabels.map(escapeMarkup),
    tickangle: isRotated ? -90 : 0,
  };
}

/** An axis layout whose `title` and `ticktext` are plain text, as Plotly takes it. */
export function fitAxisLabels(axisLayout, { width, height }, isHorizontal) {
  const [length, crossLength] = isHorizontal ? [width, height] : [height, width];
  const axisLength = Math.max(length - MARGIN_PX, MARGIN_PX);
  const text = wrapTitle(axisLayout.title ?? "", axisLength);
  return {
    ...axisLayout,
    ...(axisLayout.ticktext && fitTicks(axisLayout, axisLength, crossLength, isHorizontal)),
    title: { text, standoff: 8, font: { size: TITLE_FONT_SIZE } },
  };
}
