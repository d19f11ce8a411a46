// Synthetic data sets, generated from a fixed seed.

const { cos, exp, log, PI, sin, sqrt } = Math;

/** A Lehmer generator, with normal variates by the Box–Muller transform. */
function createRandomGenerator(state = 20270105) {
  const drawUniform = (low = 0, high = 1) => {
    state = (state * 48271) % 2147483647;
    return low + ((high - low) * state) / 2147483647;
  };
  return {
    drawUniform,
    drawNormal: () => sqrt(-2 * log(drawUniform())) * cos(2 * PI * drawUniform()),
  };
}

export const EXAMPLES = [
  {
    name: "ringdown",
    description: "One feature, with noise that grows and an interval without data",
    rowCount: 160,
    generateRow({ drawUniform, drawNormal }) {
      const position = drawUniform(0, 8.4);
      const time = position > 4.2 ? position + 1.6 : position;
      const signal =
        3 * exp(-time / 6) * sin(1.7 * time) + (0.08 + 0.006 * time ** 2) * drawNormal();
      return { time, signal };
    },
  },
  {
    name: "terrain",
    description: "A surface, surveyed at scattered points",
    rowCount: 110,
    generateRow({ drawUniform, drawNormal }) {
      const [east, north] = [drawUniform(0, 10), drawUniform(0, 10)];
      const computeBump = (x, y, width) => exp(-((east - x) ** 2 + (north - y) ** 2) / width);
      const elevation =
        300 +
        220 * computeBump(3, 6.5, 5) +
        150 * computeBump(7.5, 3, 3) -
        90 * computeBump(7.5, 8, 4);
      return { east, north, height: elevation + 6 * drawNormal() };
    },
  },
  {
    name: "reactor",
    description:
      "Several features, one categorical and one irrelevant, with missing values and two targets",
    rowCount: 220,
    targets: ["yield", "purity"],
    generateRow({ drawUniform, drawNormal }) {
      const [temperature, pressure, stirring] = [
        drawUniform(40, 140),
        drawUniform(1, 9),
        drawUniform(100, 600),
      ];
      const catalystIndex = Math.floor(drawUniform(0, 3));
      const flow = 2 + 0.9 * pressure + 0.02 * temperature + 0.25 * drawNormal();
      const peak = exp(-(((temperature - 72 - 4 * pressure) / 26) ** 2));
      const maskAtRandom = (value) => (drawUniform() < 0.05 ? "" : value);
      return {
        temperature,
        pressure: maskAtRandom(pressure),
        flow: maskAtRandom(flow),
        stirring,
        catalyst: ["nickel", "palladium", "platinum"][catalystIndex],
        yield: 20 + (40 + 7 * catalystIndex) * peak + 1.5 * pressure + 2.5 * drawNormal(),
        purity: 98 - 0.0009 * (temperature - 50) ** 2 + 0.6 * catalystIndex + 0.4 * drawNormal(),
      };
    },
  },
  {
    name: "seasons",
    description: "A forecast of a yearly cycle on a trend, with its backtest",
    rowCount: 156,
    generateRow({ drawNormal }, week) {
      const date = new Date(Date.UTC(2023, 0, 2 + 7 * week)).toISOString().slice(0, 10);
      const phase = (2 * PI * week) / 52.18;
      return {
        date,
        demand: 80 + 0.1 * week + 18 * cos(phase) + 7 * sin(2 * phase) + 3 * drawNormal(),
      };
    },
  },
  {
    name: "welds",
    description: "Pass or fail, predicted as a probability",
    rowCount: 240,
    generateRow({ drawUniform }) {
      const [current, speed] = [drawUniform(80, 220), drawUniform(2, 9)];
      const logOdds = 3 - ((current - 95 - 10 * speed) / 22) ** 2;
      return { current, speed, result: drawUniform() < 1 / (1 + exp(-logOdds)) ? "pass" : "fail" };
    },
  },
  {
    name: "grid-search",
    description: "Hyperparameters by grid search, to show the score surface",
    rowCount: 40,
    options: { kernel: "se", search: '{"score": "likelihood"}' },
    generateRow({ drawUniform, drawNormal }) {
      const x = drawUniform(-5, 5);
      return { x, y: sin(x) + 0.4 * sin(2.3 * x) + 0.15 * drawNormal() };
    },
  },
];

export function createExampleFile({ name, rowCount, generateRow }) {
  const random = createRandomGenerator();
  const records = Array.from({ length: rowCount }, (_, index) => generateRow(random, index));
  const formatCell = (value) => (typeof value === "number" ? value.toFixed(3) : value);
  const rows = records.map((record) => Object.values(record).map(formatCell));
  const lines = [Object.keys(records[0]), ...rows];
  return new File([`${lines.join("\n")}\n`], `${name}.csv`, { type: "text/csv" });
}
