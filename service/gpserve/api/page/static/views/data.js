// The training table, with imputed values and outliers highlighted.

import { sendRequest } from "../api.js";
import { createRange } from "../axis.js";
import { createElement, createErrorBox, createHint, createTable } from "../dom.js";
import { createCsvFile, createDownloadButton } from "../download.js";
import { formatCell, formatNumber, formatPercent, pluralise } from "../format.js";
import { getUpload } from "../training-uploads.js";

const MAX_SHOWN_ROWS = 100;
const MAX_SHOWN_CELLS = 4000;
const MAX_SEARCHED_CELLS = 300_000;

export const getMaxShownRows = (columnCount) =>
  Math.min(MAX_SHOWN_ROWS, Math.ceil(MAX_SHOWN_CELLS / columnCount));

export function createDataView(viewState) {
  const { axes, summary, outliers } = viewState;
  const [body, errorBox] = [createElement("div"), createErrorBox()];
  const missingCount = summary.columns.reduce((sum, { missing }) => sum + missing, 0);
  const columnCount = axes.length + summary.targets.length;
  const maxRows = getMaxShownRows(columnCount);
  const dataRequest = viewState.createRequest("data", {
    limit: missingCount || outliers.size ? Math.ceil(MAX_SEARCHED_CELLS / columnCount) : maxRows,
  });
  // The rows to impute are known only from the response to `dataRequest`.
  let imputeRequest = null;

  function renderResponses(data, imputation) {
    const isIncomplete = findIncompleteRows(data);
    const isOutlier = data.row.map((row) => outliers.has(row));
    const indices = createRange(data.row.length)
      .sort((a, b) => isOutlier[b] - isOutlier[a] || isIncomplete[b] - isIncomplete[a])
      .slice(0, maxRows);
    if (missingCount && !imputation) {
      return viewState.applyChange(
        () => (imputeRequest = createImputeRequest(viewState, data, indices)),
      );
    }
    const [numberHeading, rowNumbers] = getRowNumbers(data);
    const rows = indices.map((index, position) => [
      formatCell(rowNumbers[index]),
      ...axes.map((axis) => {
        const { name } = axis;
        if (data.X[name][index] !== null) return formatCell(data.X[name][index]);
        return createImputedCell(
          axis,
          imputation.X[name][position],
          imputation.variance[name][position],
        );
      }),
      ...[data.y[index]].flat().map((value, targetIndex) => {
        const text = formatCell(viewState.decodeTarget(value, targetIndex));
        const isMarked = isOutlier[index] && targetIndex === viewState.targetIndex;
        return isMarked ? createMarkedCell(text, "outlier") : text;
      }),
    ]);
    const headings = [
      numberHeading,
      ...summary.features,
      ...summary.targets.map(({ name }) => name),
    ];
    const total = pluralise(summary.rows, "row");
    const count = rows.length < summary.rows ? `${rows.length} of the ${total}` : total;
    const numbering = data.file_row ? ", numbered as in the file" : "";
    const scope = getUpload(viewState.model)
      ? "The download has every row and column of your file."
      : "The download has every row. Columns that training ignored are not stored.";
    body.replaceChildren(createTable(headings, rows), createHint(`${count}${numbering}. ${scope}`));
  }

  return {
    title: "Data",
    description: missingCount
      ? `The model imputed ${pluralise(missingCount, "value")}, shown ± one standard deviation. Their rows come first.`
      : `No feature has a missing value.${viewState.describeSample(maxRows)}`,
    isWide: true,
    controls: createDownloadButton("Download table", errorBox, () => createImputedFile(viewState)),
    body: [errorBox, body],
    planUpdate: () => ({ requests: [dataRequest, imputeRequest].filter(Boolean), renderResponses }),
  };
}

/** [heading, numbers], as error messages count: by the file's rows or, for JSON, by index. */
const getRowNumbers = ({ row, file_row }) =>
  file_row ? ["row", file_row.map((number) => number || null)] : ["index", row];

function findIncompleteRows({ row, X }) {
  const columns = Object.values(X);
  return row.map((_, index) => columns.some((values) => values[index] === null));
}

function createImputeRequest(viewState, data, indices) {
  const columns = Object.entries(data.X).map(([name, values]) => [
    name,
    indices.map((index) => values[index]),
  ]);
  return viewState.createRequest("impute", {}, Object.fromEntries(columns));
}

/** The imputed table, with a NAME_variance column for each feature that had missing values. */
async function createImputedFile(viewState) {
  const { name, version } = viewState.summary;
  const upload = getUpload(viewState.model);
  const columns = await (upload ? imputeUpload(viewState, upload) : imputeStoredRows(viewState));
  return createCsvFile(`${name}-${version}-table.csv`, columns);
}

async function imputeUpload(viewState, upload) {
  const { X, variance } = await sendRequest({ ...viewState.createRequest("impute"), ...upload });
  const varianceColumns = Object.entries(variance)
    .filter(([, variances]) => variances.some(Boolean))
    .map(([name, variances]) => [`${name}_variance`, variances]);
  return [...Object.entries(X), ...varianceColumns];
}

async function imputeStoredRows(viewState) {
  const { features, columns, targets } = viewState.summary;
  const data = await sendRequest(viewState.createRequest("data"));
  const indices = findIncompleteRows(data).flatMap((isIncomplete, index) =>
    isIncomplete ? index : [],
  );
  const imputation =
    indices.length && (await sendRequest(createImputeRequest(viewState, data, indices)));
  const varianceColumns = columns
    .filter(({ missing }) => missing)
    .map((column) => {
      const variances = data.row.map(() => 0);
      indices.forEach((index, position) => {
        data.X[column.name][index] ??= imputation.X[column.name][position];
        variances[index] = imputation.variance[column.name][position];
      });
      return [`${column.name}_variance`, variances];
    });
  const [numberHeading, rowNumbers] = getRowNumbers(data);
  const decodeColumn = (index) =>
    viewState
      .selectTargetValues(data.y, index)
      .map((value) => viewState.decodeTarget(value, index));
  return [
    ...features.map((feature) => [feature, data.X[feature]]),
    ...targets.map((target, index) => [target.name, decodeColumn(index)]),
    ...varianceColumns,
    [numberHeading, rowNumbers],
  ];
}

/** `variance` is the probability of error for a category, and in days² for a date. */
function createImputedCell(axis, value, variance) {
  const unit = axis.column.type === "date" ? " days" : "";
  const uncertainty = axis.isCategorical
    ? `${formatPercent(1 - variance)} likely`
    : `± ${formatNumber(Math.sqrt(variance), 2)}${unit}`;
  return createMarkedCell(axis.formatValue(value), uncertainty);
}

const createMarkedCell = (text, remark) =>
  createElement("mark", {}, text, " ", createElement("small", {}, remark));
