// Formats requests as curl and Python code, which reads the API key from the environment.

import { getApiKey } from "./api-key.js";
import { encodeRequest } from "./api.js";

const quoteForShell = (text) => `'${String(text).replaceAll("'", `'\\''`)}'`;

function formatCurlCommand(request) {
  const { url, json, file, fields = [] } = encodeRequest(request);
  const lines = [`curl ${quoteForShell(url)}`];
  if (getApiKey()) lines.push('-H "Authorization: Bearer $GPSERVE_API_KEY"');
  lines.push(...fields.map(([key, value]) => `--form-string ${quoteForShell(`${key}=${value}`)}`));
  // curl interprets commas and semicolons in a file name, unless the name is in double quotes.
  if (file) lines.push(`-F ${quoteForShell(`file=@"./${file.name.replace(/["\\]/g, "\\$&")}"`)}`);
  // A grid is too long for an argument. The JSON is one line, so it cannot end the here-document.
  if (json) lines.push(`-H 'Content-Type: application/json' -d @- <<'JSON'\n${json}\nJSON`);
  return lines.join(" \\\n  ");
}

export const formatAsCurl = (requests) => requests.map(formatCurlCommand).join("\n\n");

function formatLiteral(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value);
  if (!Array.isArray(value)) return `{${Object.entries(value).map(formatDictItem).join(", ")}}`;
  if (value.length > 3 && value.every((item) => item === value[0])) {
    return `[${formatLiteral(value[0])}] * ${value.length}`;
  }
  return `[${value.map(formatLiteral).join(", ")}]`;
}

const formatDictItem = ([key, value]) => `${formatLiteral(key)}: ${formatLiteral(value)}`;

const formatKeywordArguments = (options = {}) =>
  Object.entries(options).map(([key, value]) => `${key}=${formatLiteral(value)}`);

function formatPythonStatement({ operation, model, options, X, file, fileOptions }) {
  const receiver = model ? `gp.model(${formatLiteral(model)})` : "gp";
  if (operation === "summary") return `print(${receiver}.summary)`;
  const fileArguments = file && [formatLiteral(file.name), ...formatKeywordArguments(fileOptions)];
  const table = file ? `File(${fileArguments.join(", ")})` : X && "X";
  const methodArguments = [table, ...formatKeywordArguments(options)].filter(Boolean);
  const attribute = operation === "train" ? ".summary" : "";
  return `print(${receiver}.${operation}(${methodArguments.join(", ")})${attribute})`;
}

export function formatAsPython(requests) {
  const baseUrl = new URL(".", document.baseURI).href.slice(0, -1);
  const keyComment = getApiKey() ? "  # reads the key from GPSERVE_API_KEY" : "";
  const lines = [
    `from gpserve import Client${requests.some(({ file }) => file) ? ", File" : ""}`,
    "",
    `gp = Client(${formatLiteral(baseUrl)})${keyComment}`,
  ];
  const { X } = requests.find((request) => request.X) ?? {}; // a view's requests share one X
  if (X)
    lines.push(
      "X = {",
      ...Object.entries(X).map((column) => `    ${formatDictItem(column)},`),
      "}",
    );
  return [...lines, ...requests.map(formatPythonStatement)].join("\n");
}
