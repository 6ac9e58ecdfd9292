// What the scenes about client tools share. desk.py is their application.
import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";

const { API, OPERATOR, RESTART } = process.env;

// A message that has the model make these calls at once. It then answers with their results.
export const doing = (...calls) => JSON.stringify(calls.map((call) => (Array.isArray(call) ? call : [call, {}])));
export const delegating = (message) => ["delegate", { domain: "billing", message }];

export async function until(condition, seconds = 30) {
  const deadline = Date.now() + seconds * 1000;
  while (!condition()) {
    assert.ok(Date.now() < deadline, `Never true: ${condition}`);
    await setTimeout(10);
  }
}

// test_npm_clients.py kills the server, starts another, and removes the file.
export async function restart() {
  writeFileSync(RESTART, "");
  await until(() => !existsSync(RESTART), 120);
}

export async function resolve(operationId, toolCallId, result) {
  const response = await fetch(`${API}/operations/${operationId}/results/${toolCallId}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${OPERATOR}`, "Content-Type": "application/json" },
    body: JSON.stringify({ result }),
  });
  assert.equal((await response.json()).resolved, true);
}
