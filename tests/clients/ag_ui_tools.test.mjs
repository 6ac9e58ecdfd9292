// @ag-ui/client runs the application's client tools.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { HttpAgent } from "@ag-ui/client";

import { delegating, doing, resolve, restart } from "./desk.mjs";

const { API, TOKEN } = process.env;
const connect = (options) => new HttpAgent({ url: `${API}/ag-ui`, headers: { Authorization: `Bearer ${TOKEN}` }, ...options });

// Gives the ids of the calls that are the client's to run.
async function run(agent, parameters) {
  let pending;
  await agent.runAgent(parameters, {
    onRunStartedEvent: ({ event }) => void (agent.turn = event.metadata.operationId),
    onRunFinishedEvent: ({ pendingToolCallIds, event }) => {
      pending = pendingToolCallIds ?? event.metadata?.pendingToolCallIds ?? [];
    },
  });
  return pending;
}

function say(agent, content) {
  agent.addMessage({ id: randomUUID(), role: "user", content });
  return run(agent);
}

const give = (agent, toolCallId, content, more) => agent.addMessage({ id: randomUUID(), role: "tool", toolCallId, content, ...more });
const approving = (agent) => ({
  resume: agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved: true } })),
});

function answers(agent, text) {
  const answer = agent.messages.slice(agent.messages.findLastIndex((message) => message.role === "user") + 1);
  assert.deepEqual(answer.flatMap((message) => (message.role === "assistant" && message.content) || []), [text]);
  const calls = answer.flatMap((message) => message.toolCalls ?? []).map((call) => call.id);
  assert.deepEqual(answer.flatMap((message) => message.toolCallId ?? []).sort(), calls.sort());
  assert.equal(new Set(calls).size, calls.length);
}

test("the server is killed between a call and its result", async () => {
  const agent = connect();
  const [call] = await say(agent, doing(["pick_date", { prompt: "When?" }]));
  const turn = agent.turn;
  assert.deepEqual(agent.messages.at(-1).toolCalls[0].function, { name: "pick_date", arguments: '{"prompt": "When?"}' });
  await restart();
  give(agent, call, "Friday");
  assert.deepEqual(await run(agent), []);
  answers(agent, "ok: Friday");
  assert.equal(agent.turn, turn);
});

test("one by one beside a slow call of the server's, the last with an error", async () => {
  const agent = connect();
  assert.deepEqual(await say(agent, doing("pick_date", "nap", "pick_date")), ["c0", "c2"]);
  give(agent, "c0", "Friday");
  assert.deepEqual(await run(agent), ["c2"]);
  give(agent, "c2", "", { error: "Closed." });
  await run(agent);
  answers(agent, "ok: Friday | ok: rested | error: Closed.");
});

test("beside an approval", async () => {
  const agent = connect();
  assert.deepEqual(await say(agent, doing("pick_date", "refund")), ["c0"]);
  give(agent, "c0", "Friday");
  await run(agent, approving(agent));
  answers(agent, "ok: Friday | ok: refunded");
});

test("one that needs approval is the client's only once it has it", async () => {
  const agent = connect();
  assert.deepEqual(await say(agent, doing("locate")), []);
  assert.deepEqual(await run(agent, approving(agent)), ["c0"]);
  give(agent, "c0", "Oslo");
  await run(agent);
  answers(agent, "ok: Oslo");
});

test("beside a deferred call, whose result comes between two runs", async () => {
  const agent = connect();
  assert.deepEqual(await say(agent, doing("pick_date", "export")), ["c0"]);
  await resolve(agent.turn, "c1", "done");
  give(agent, "c0", "Friday");
  await run(agent);
  answers(agent, "ok: Friday | ok: done");
});

test("in a child", async () => {
  const agent = connect();
  const [call] = await say(agent, doing(delegating(doing("pick_date"))));
  give(agent, call, "Friday");
  await run(agent);
  answers(agent, "ok: ok: Friday");
});

test("after a reload", async () => {
  const before = connect();
  await say(before, doing("pick_date"));
  const agent = connect({ threadId: before.threadId });
  give(agent, (await run(agent))[0], "Friday");
  await run(agent);
  answers(agent, "ok: Friday");
});

test("a result that comes second is replaced by the first, and running again repeats nothing", async () => {
  const agent = connect();
  await say(agent, doing("pick_date"));
  await resolve(agent.turn, "c0", "Friday");
  give(agent, "c0", "Monday");
  for (const _ of [1, 2]) {
    await run(agent);
    answers(agent, "ok: Friday");
    assert.equal(agent.messages.find((message) => message.role === "tool").content, "Friday");
  }
});

test("an earlier turn's result does not answer a call with the same id", async () => {
  const agent = connect();
  await say(agent, doing("pick_date"));
  give(agent, "c0", "Friday");
  await run(agent);
  assert.deepEqual(await say(agent, doing("pick_date")), ["c0"]);
  assert.deepEqual(await run(agent), ["c0"]);
});
