// A host's own event, whose type has a dot, in each real client. test_npm_clients.py starts the server.
import assert from "node:assert/strict";
import { test } from "node:test";

import { HttpAgent } from "@ag-ui/client";
import * as ai7 from "ai";
import * as ai7early from "ai7early";
import * as ai6 from "ai6";

const { API, TOKEN } = process.env;
const headers = { Authorization: `Bearer ${TOKEN}` };
const cited = (toolCallId) => ({ document_id: 7, quote: "Hi", toolCallId });

test("AG-UI", async () => {
  const agent = new HttpAgent({ url: `${API}/ag-ui`, headers });
  const seen = [];
  agent.addMessage({ id: "m", role: "user", content: "Hi" });
  await agent.runAgent({}, { onCustomEvent: ({ event }) => void seen.push([event.name, event.value]) });
  const [call] = agent.messages.flatMap((message) => message.toolCalls ?? []);
  assert.deepEqual(seen, [["docs.cited", cited(call.id)]]);
});

for (const [version, ai] of [
  ["7.1.5", ai7],
  ["7.0.69", ai7early],
  ["6", ai6],
]) {
  test(`ai ${version}`, async () => {
    const seen = [];
    const state = {
      status: "ready",
      messages: [],
      pushMessage: (message) => state.messages.push(message),
      replaceMessage: (index, message) => (state.messages[index] = message),
      snapshot: (value) => structuredClone(value),
    };
    const transport = new ai.DefaultChatTransport({
      api: `${API}/ai-sdk`,
      headers: { ...headers, "X-AI-SDK-Version": version },
    });
    const chat = new ai.AbstractChat({ state, transport, onData: (part) => seen.push([part.type, part.data]) });
    await chat.sendMessage({ text: "Hi" });
    assert.ifError(chat.error);
    const call = chat.lastMessage.parts.find((part) => part.type === "tool-cite");
    assert.deepEqual(seen, [["data-docs.cited", cited(call.toolCallId)]]);
  });
}
