// The `ai` package's chat, which `useChat` wraps, against a running server. test_npm_clients.py starts the server.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";

import * as ai7 from "ai";
import * as ai7early from "ai7early";
import * as ai6 from "ai6";

import { state } from "./chat_state.mjs";

const { API, TOKEN, PNG } = process.env;

async function until(condition) {
  while (!condition()) await setTimeout(10);
}

const parts = (message) =>
  message.parts
    .filter((part) => part.type !== "step-start")
    .map((part) => `${part.type}: ${part.text ?? part.state ?? ""}`);
const texts = (chat) => chat.messages.map((message) => message.parts.findLast((part) => part.type === "text").text);

// Only the first knows `reset-step`, and so needs no header.
for (const [version, ai, marks] of [
  ["7.1.5", ai7, false],
  ["7.0.69", ai7early, true],
  ["6", ai6, true],
]) {
  const headers = { Authorization: `Bearer ${TOKEN}`, ...(marks && { "X-AI-SDK-Version": version }) };

  function connect({ id, messages = [], ...transport } = {}) {
    return new ai.AbstractChat({
      id,
      state: state(messages),
      transport: new ai.DefaultChatTransport({ api: `${API}/ai-sdk`, headers, ...transport }),
      sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
    });
  }

  async function say(chat, message) {
    await chat.sendMessage(typeof message === "string" ? { text: message } : message);
    assert.ifError(chat.error);
    return chat.lastMessage;
  }

  // As a page does after a reload.
  async function reload(id) {
    const { items } = await (await fetch(`${API}/streams/${id}/messages`, { headers })).json();
    const messages = items.map(({ role, content, operationId }) => ({
      id: role === "user" ? `${operationId}-user` : operationId,
      role,
      parts: [{ type: "text", text: content }],
    }));
    return connect({ id, messages });
  }

  describe(`ai ${version}`, { timeout: 120_000 }, () => {
    test("text and reasoning, over two turns", async () => {
      const chat = connect();
      await say(chat, "one");
      const answer = await say(chat, "two");
      assert.deepEqual(parts(answer), ["reasoning: Thinking.", "text: You said: one / two"]);
      assert.ok(answer.metadata.usage.totalTokens > 0);
    });

    test("parallel tools, of which one fails", async () => {
      const answer = await say(connect(), "order 17 18");
      assert.deepEqual(parts(answer), [
        "text: Let me look.",
        "tool-order_status: output-available",
        "tool-order_status: output-error",
        "text: Tools: ok, error.",
      ]);
      const [found, missing] = answer.parts.filter(ai.isToolUIPart);
      assert.deepEqual([found.input, found.output], [{ order_id: "17" }, { ships: "today" }]);
      assert.equal(missing.errorText, "No order 18.");
    });

    test("one call is approved and one denied, after a reload", async () => {
      const before = connect();
      await say(before, "refund 5 6");
      const chat = await reload(before.id);
      await chat.resumeStream();
      assert.deepEqual(parts(chat.lastMessage), parts(before.lastMessage));
      const [five, six] = chat.lastMessage.parts.filter((part) => part.state === "approval-requested");
      await chat.addToolApprovalResponse({ id: five.approval.id, approved: true });
      await chat.addToolApprovalResponse({ id: six.approval.id, approved: false, reason: "Too much." });
      await until(() => chat.error || (chat.status === "ready" && chat.lastMessage.parts.at(-1).type === "text"));
      assert.ifError(chat.error);
      assert.equal(chat.messages.length, 2);
      assert.deepEqual(parts(chat.lastMessage), [
        "text: I need your approval.",
        "tool-refund: output-available",
        "tool-refund: output-denied",
        "text: Tools: ok, denied.",
      ]);
    });

    test("a retry in mid-stream", async () => {
      const answer = await say(connect(), "retry 17");
      const marked = ["reasoning: Adding", "text: The total is", "tool-refund: output-error", "data-attempt_superseded: "];
      assert.deepEqual(parts(answer).sort(), [
        ...["text: Let me look.", "tool-order_status: output-available"],
        ...(marks ? marked : []),
        ...["reasoning: Added up.", "text: It comes to 12."],
      ].sort());
      // What the docs tell a page on an earlier version to draw.
      const kept = [];
      for (const part of answer.parts) {
        if (part.type === "data-attempt_superseded") kept.length = kept.findLastIndex((p) => p.type === "step-start");
        else kept.push(part);
      }
      assert.deepEqual(parts({ parts: kept }), [
        ...["text: Let me look.", "tool-order_status: output-available"],
        ...["reasoning: Added up.", "text: It comes to 12."],
      ]);
    });

    for (const reloads of [true, false]) {
      test(`resume in mid-answer, ${reloads ? "after a reload" : "on the same page"}`, async () => {
        const before = connect();
        const sent = before.sendMessage({ text: "slow" });
        await until(() => before.lastMessage?.parts.some((part) => part.text === "First half,"));
        await before.stop();
        await sent;
        const chat = reloads ? await reload(before.id) : before;
        const resumed = chat.resumeStream();
        await until(() => chat.error || chat.status === "streaming");
        await say(connect(), "release");
        await resumed;
        assert.ifError(chat.error);
        assert.equal(chat.messages.length, 2);
        assert.deepEqual(parts(chat.lastMessage), ["text: First half, second half."]);
        await chat.resumeStream();
        assert.deepEqual([chat.status, chat.messages.length], ["ready", 2]);
      });
    }

    test("regenerate and edit, sending only the last message", async () => {
      const chat = connect({
        prepareSendMessagesRequest: ({ id, messages, trigger, messageId, body }) => ({
          body: { ...body, id, trigger, messageId, messages: messages.slice(-1) },
        }),
      });
      await say(chat, "one");
      const first = await say(chat, "two");
      await chat.regenerate();
      assert.notEqual(chat.lastMessage.id, first.id);
      assert.equal(texts(chat).at(-1), "You said: one / two");
      await say(chat, { text: "uno", messageId: chat.messages[0].id });
      await say(chat, "dos");
      assert.deepEqual(texts(chat), ["uno", "You said: uno", "dos", "You said: uno / dos"]);
      const reloaded = await reload(chat.id);
      await reloaded.regenerate();
      await reloaded.regenerate();
      assert.ifError(reloaded.error);
      assert.deepEqual(texts(reloaded), texts(chat));
    });

    test("an image", async () => {
      const file = { type: "file", mediaType: "image/png", filename: "dot.png", url: `data:image/png;base64,${PNG}` };
      assert.deepEqual(parts(await say(connect(), { files: [file] })), ["text: Got dot.png, image/png, intact: True."]);
    });

    test("a failure", async () => {
      const chat = connect();
      await chat.sendMessage({ text: "fail" });
      assert.deepEqual([chat.status, chat.error.message], ["error", "The model is down."]);
    });
  });
}
