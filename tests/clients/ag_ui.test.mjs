// @ag-ui/client against a running server. test_npm_clients.py starts the server and gives its address.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { HttpAgent } from "@ag-ui/client";

const { API, TOKEN, PNG } = process.env;
const headers = { Authorization: `Bearer ${TOKEN}` };
const connect = (options) => new HttpAgent({ url: `${API}/ag-ui`, headers, ...options });

function say(agent, content, parameters, subscriber) {
  agent.addMessage({ id: randomUUID(), role: "user", content });
  return agent.runAgent(parameters, subscriber);
}

const shown = (agent) =>
  agent.messages.flatMap((message) => [
    ...(message.content ? [`${message.role}: ${message.content}`] : []),
    ...(message.toolCalls ?? []).map((call) => `call: ${call.function.name}${call.function.arguments}`),
  ]);

test("text and reasoning, over two turns", async () => {
  const agent = connect();
  await say(agent, "one");
  await say(agent, "two");
  assert.deepEqual(shown(agent), [
    ...["user: one", "reasoning: Thinking.", "assistant: You said: one"],
    ...["user: two", "reasoning: Thinking.", "assistant: You said: one / two"],
  ]);
});

test("parallel tools, of which one fails", async () => {
  const agent = connect();
  await say(agent, "order 17 18");
  assert.deepEqual(shown(agent).sort(), [
    "assistant: Let me look.",
    "assistant: Tools: ok, error.",
    'call: order_status{"order_id": "17"}',
    'call: order_status{"order_id": "18"}',
    "tool: No order 18.",
    'tool: {"ships":"today"}',
    "user: order 17 18",
  ]);
});

test("one call is approved and one denied", async () => {
  const agent = connect();
  await say(agent, "refund 5 6");
  const [five, six] = agent.pendingInterrupts;
  assert.equal(five.toolCallId, agent.messages.at(-1).toolCalls[0].id);
  const resume = [
    { interruptId: five.id, status: "resolved", payload: { approved: true } },
    { interruptId: six.id, status: "cancelled" },
  ];
  await agent.runAgent({ resume });
  assert.deepEqual(agent.pendingInterrupts, []);
  assert.ok(shown(agent).includes("tool: Refunded 5."));
  assert.equal(shown(agent).at(-1), "assistant: Tools: ok, denied.");
  assert.equal(shown(agent).length, 7);
});

test("a retry in mid-stream takes back its text, and nothing else", async () => {
  const agent = connect();
  await say(agent, "one");
  let heard = "";
  await say(agent, "retry 17", {}, { onTextMessageContentEvent: ({ event }) => void (heard += event.delta) });
  assert.match(heard, /The total is/);
  assert.deepEqual(shown(agent), [
    ...["user: one", "reasoning: Thinking.", "assistant: You said: one"],
    ...["user: retry 17", "assistant: Let me look.", 'call: order_status{"order_id": "17"}', 'tool: {"ships":"today"}'],
    ...["reasoning: Added up.", "assistant: It comes to 12."],
  ]);
});

test("a client that lost its connection runs again, and gets the same answer once", async () => {
  const agent = connect();
  await say(agent, "slow", {}, { onTextMessageContentEvent: () => agent.abortRun() }).catch(() => {});
  await say(connect(), "release");
  await agent.runAgent();
  assert.deepEqual(shown(agent), ["user: slow", "assistant: First half, second half."]);
});

test("an answer that the client took away is regenerated", async () => {
  const agent = connect();
  await say(agent, "one");
  const first = agent.messages.at(-1).id;
  agent.setMessages(agent.messages.slice(0, 1));
  await agent.runAgent();
  assert.notEqual(agent.messages.at(-1).id, first);
  assert.equal(shown(agent).at(-1), "assistant: You said: one");
});

test("an image", async () => {
  const agent = connect();
  const source = { type: "data", value: PNG, mimeType: "image/png" };
  await say(agent, [{ type: "image", source, metadata: { filename: "dot.png" } }]);
  assert.equal(agent.messages.at(-1).content, "Got dot.png, image/png, intact: True.");
});

test("a failure", async () => {
  let error;
  await say(connect(), "fail", {}, { onRunErrorEvent: ({ event }) => void (error = event) }).catch(() => {});
  assert.deepEqual([error.code, error.message], ["model_error", "The model is down."]);
});

test("the strategy is the state", async () => {
  const agent = connect({ threadId: process.env.STRATEGY, initialState: { theme: "dark" } });
  await say(agent, "one");
  assert.equal(agent.state.theme, "dark");
  assert.deepEqual(
    agent.state.strategy.steps.map((step) => step.searchName),
    ["kinases"],
  );
});
