// Rewrites the API's messages, which name its options, so that they name the page's controls.

const FILE_PANEL = "How to read the file";
const COLUMNS_PANEL = "Other columns";

/** For each API option: the label of its control, and the title of the panel that contains it. */
const CONTROLS = new Map([
  ["sheet", ["Sheet"]],
  ["separator", ["Separator", FILE_PANEL]],
  ["decimal", ["Decimal mark", FILE_PANEL]],
  ["header", ["Header row", FILE_PANEL]],
  ["skip_rows", ["Lines to skip", FILE_PANEL]],
  ["encoding", ["Encoding", FILE_PANEL]],
  ["date_format", ["Date format", FILE_PANEL]],
  ["missing", ["Marks for a missing value", FILE_PANEL]],
  ["target", ["Target"]],
  ["name", ["Name"]],
  ["features", [COLUMNS_PANEL]],
  ["kernel", ["Kernel", "Options"]],
  ["noise", ["Noise", "Options"]],
  ["mean", ["Mean", "Options"]],
  ["transform", ["Transform", "Options"]],
  ["likelihood", ["Likelihood", "Options"]],
  ["log_features", ["Log features", "Options"]],
  ["outliers", ["Outliers", "Options"]],
  ["time", ["Time", "Options"]],
  ["fidelity", ["Fidelity", "Options"]],
  ["coordinates", ["Longitude” and “Latitude", "Options"]],
  ["target_model", ["Several targets", "Options"]],
  ["duplicates", ["Duplicate rows", "Options"]],
  ["solver", ["Solver", "Options"]],
  ["search", ["Hyperparameters", "Options"]],
]);

const describeRole = (role) => `the role “${role}” under “${COLUMNS_PANEL}”`;
const OPTION = [...CONTROLS.keys()].join("|");
const QUOTED = String.raw`"(?:[^"\\]|\\.)*"`;

/** Each alternative has a named group, which `translateMessage` dispatches on. */
const PATTERN = new RegExp(
  [
    String.raw`\bX\[(?<column>${QUOTED})\]\[(?<index>\d+)\]`,
    `(?<userText>${QUOTED})`,
    "(?:name|list) (?<subject>it|them|the column) in `categorical`",
    "(?<participle>named|listed) in `categorical`",
    "(?<outlierList>listed in `outliers`)",
    "`(?<role>categorical|ignore)`",
    `(?:(?:the )?options? )?\`(?<marked>${OPTION})\``,
    // Without backticks, a word is an option only at the start or before a quoted value.
    String.raw`(?<bare>^(?:${OPTION})(?= (?:is|has|must|tries) )|\b(?:${OPTION})(?= (?:is |to )")|\b(?:transform|mean|solver)(?= "))`,
  ].join("|"),
  "g",
);

export function translateMessage(message) {
  const namedPanels = new Set();
  return message.replace(PATTERN, (...match) => {
    const { column, index, userText, subject, participle, outlierList, role, marked, bare } =
      match.at(-1);
    if (userText) return userText;
    if (column) return `Row ${Number(index) + 1} of column ${column}`;
    if (subject) return `give ${subject} ${describeRole("category")}`;
    if (participle) return `given ${describeRole("category")}`;
    if (outlierList) return "marked under “Data”";
    if (role) return describeRole(role === "ignore" ? role : "category");
    const [label, panel] = CONTROLS.get(marked ?? bare);
    if (!panel || namedPanels.has(panel)) return `“${label}”`;
    namedPanels.add(panel);
    return `“${label}” (under “${panel}”)`;
  });
}
