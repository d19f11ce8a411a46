// Trains, promotes and predicts through the types that openapi-typescript generated.
// Arguments: the server's URL, and the request as JSON. Prints the predicted means as JSON.

import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import type { components, paths } from "./schema.d.ts";

const [baseUrl, json] = process.argv.slice(2);
const inputs: { training: components["schemas"]["TrainRequest"]; points: number[][] } =
  JSON.parse(json);
const client = createClient<paths>({ baseUrl });

const { data: summary, error } = await client.POST("/v1/models", { body: inputs.training });
assert(summary && "targets" in summary, error?.detail);
await client.PUT("/v1/models/{name}/aliases/{alias}", {
  params: { path: { name: summary.name, alias: "production" } },
  body: { version: summary.version },
});
const { data: prediction } = await client.POST("/v1/models/{name}/predict", {
  params: { path: { name: `${summary.name}@production` } },
  body: { X: inputs.points },
});
assert(prediction && typeof prediction === "object" && "mean" in prediction);
console.log(JSON.stringify(prediction.mean));

// Only the table is required, and a misspelt value is a type error.
({ X: [[0]], y: [1], kernel: { type: "se" } }) satisfies components["schemas"]["TrainRequest"];
// @ts-expect-error
({ X: [[0]], y: [1], kernel: { type: "es" } }) satisfies components["schemas"]["TrainRequest"];
