// The `ai` package's chat runs the application's client tools.
import assert from "node:assert/strict";
import { describe, test } from "node:test";

import * as ai7 from "ai";
import * as ai7early from "ai7early";
import * as ai6 from "ai6";

import { state } from "./chat_state.mjs";
import { delegating, doing, resolve, restart, until } from "./desk.mjs";

const { API, TOKEN } = process.env;
const VERSIONS = { "7.1.5": ai7, "7.0.69": ai7early, 6: ai6 };

// What the docs give to a page whose approvals may stand beside a child's.
const hasAnswers = ({ messages }) =>
  messages.at(-1).parts.some(
    (part) =>
      part.state === "approval-responded" ||
      (part.providerExecuted === false && ["output-available", "output-error"].includes(part.state)),
  );

// `chat.handed` has the calls that `onToolCall` got, and `run` gives each its output at once.
function connect(version, { id, run, sendWhen } = {}) {
  const ai = VERSIONS[version];
  const chat = new ai.AbstractChat({
    id,
    state: state([]),
    transport: new ai.DefaultChatTransport({
      api: `${API}/ai-sdk`,
      headers: { Authorization: `Bearer ${TOKEN}`, "X-AI-SDK-Version": version },
      fetch: (...request) => (chat.requests++, fetch(...request)),
    }),
    sendAutomaticallyWhen:
      sendWhen ??
      ((chat) =>
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat) ||
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat)),
    onToolCall({ toolCall }) {
      chat.handed.push(toolCall);
      if (run) give(chat, toolCall, { output: run(toolCall) });
    },
    onData: (part) => chat.data.push(part),
  });
  return Object.assign(chat, { handed: [], data: [], requests: 0 });
}

const give = (chat, { toolName, toolCallId }, result) => chat.addToolOutput({ tool: toolName, toolCallId, ...result });
const tools = (chat) => chat.lastMessage.parts.filter((part) => part.toolCallId);
const asked = (chat) => tools(chat).filter((part) => part.state === "approval-requested");
const approve = (chat, part) => chat.addToolApprovalResponse({ id: part.approval.id, approved: true });

async function rests(chat, requests) {
  await until(() => chat.error || (chat.status === "ready" && chat.requests >= requests));
  assert.ifError(chat.error);
  assert.equal(chat.requests, requests);
}

async function answers(chat, requests, text) {
  await rests(chat, requests);
  assert.deepEqual(chat.lastMessage.parts.flatMap((part) => part.text ?? []), [text]);
  assert.equal(chat.messages.filter((message) => message.role === "assistant").length, 1);
  assert.equal(new Set(tools(chat).map((part) => part.toolCallId)).size, tools(chat).length);
  assert.ok(tools(chat).every((part) => part.state.startsWith("output-")));
  assert.equal(await chat.sendAutomaticallyWhen({ messages: chat.messages }), false);
}

test("the server is killed between a call and its output", async () => {
  const chats = Object.keys(VERSIONS).map((version) => connect(version));
  for (const chat of chats) await chat.sendMessage({ text: doing(["pick_date", { prompt: "When?" }]) });
  await restart();
  for (const chat of chats) {
    const turn = chat.lastMessage.id;
    assert.deepEqual(chat.handed.map((call) => [call.toolName, call.input]), [["pick_date", { prompt: "When?" }]]);
    await give(chat, chat.handed[0], { output: "Friday" });
    await answers(chat, 2, "ok: Friday");
    assert.deepEqual([chat.lastMessage.id, chat.handed.length], [turn, 1]);
  }
});

for (const version of Object.keys(VERSIONS)) {
  describe(`ai ${version}`, () => {
    test("onToolCall gets the client's calls, and not a slow one of the server's", async () => {
      const chat = connect(version, { run: () => 17 });
      await chat.sendMessage({ text: doing("pick_date", "nap", "pick_date") });
      await answers(chat, 2, "ok: 17 | ok: rested | ok: 17");
      assert.deepEqual(chat.handed.map((call) => call.toolCallId), ["c0", "c2"]);
      assert.deepEqual(tools(chat).map((part) => part.output).sort(), [17, 17, "rested"]);
    });

    test("one by one, the last with an error", async () => {
      const chat = connect(version, { sendWhen: hasAnswers });
      await chat.sendMessage({ text: doing("pick_date", "pick_date") });
      await give(chat, chat.handed[0], { output: "Friday" });
      await rests(chat, 2);
      await give(chat, chat.handed[1], { state: "output-error", errorText: "Closed." });
      await answers(chat, 3, "ok: Friday | error: Closed.");
      assert.equal(chat.handed.length, 2);
    });

    test("beside an approval", async () => {
      const chat = connect(version, { run: () => "Friday" });
      await chat.sendMessage({ text: doing("pick_date", "refund") });
      await rests(chat, 2);
      await approve(chat, asked(chat)[0]);
      await answers(chat, 3, "ok: Friday | ok: refunded");
    });

    test("one that needs approval is handed over only once it has it", async () => {
      const chat = connect(version, { run: () => "Oslo" });
      await chat.sendMessage({ text: doing("locate") });
      assert.deepEqual(chat.handed, []);
      await approve(chat, asked(chat)[0]);
      await answers(chat, 3, "ok: Oslo");
    });

    test("beside a deferred call, for which the stream stays open", async () => {
      const chat = connect(version, { run: () => "Friday" });
      chat.sendMessage({ text: doing("pick_date", "export") });
      await until(() => chat.requests === 2 && chat.status === "streaming");
      await resolve(chat.lastMessage.id, "c1", "done");
      await answers(chat, 2, "ok: Friday | ok: done");
      assert.equal(chat.handed.length, 1);
    });

    test("in a child, beside one of the parent's", async () => {
      const chat = connect(version, { run: () => "Friday" });
      await chat.sendMessage({ text: doing("pick_date", delegating(doing("pick_date"))) });
      await answers(chat, 2, "ok: Friday | ok: ok: Friday");
      assert.ok(chat.data.some((part) => part.type === "data-child_event" && part.data.name === "assistant_message"));
    });

    test("an approval in a child", async () => {
      const chat = connect(version);
      await chat.sendMessage({ text: doing(delegating(doing("refund"))) });
      await approve(chat, asked(chat)[0]);
      await answers(chat, 2, "ok: ok: refunded");
    });

    test("an approval in a child, and then the parent's own", async () => {
      const chat = connect(version, { sendWhen: hasAnswers });
      await chat.sendMessage({ text: doing("refund", delegating(doing("refund"))) });
      await approve(chat, asked(chat)[1]);
      await rests(chat, 2);
      await approve(chat, asked(chat)[0]);
      await answers(chat, 3, "ok: refunded | ok: ok: refunded");
    });

    test("a reload runs only the call that still waits", async () => {
      const before = connect(version, { sendWhen: hasAnswers });
      await before.sendMessage({ text: doing("pick_date", "pick_date") });
      await give(before, before.handed[0], { output: "Friday" });
      await rests(before, 2);
      const chat = connect(version, { id: before.id, run: () => "Monday" });
      await chat.resumeStream();
      await answers(chat, 2, "ok: Friday | ok: Monday");
      assert.deepEqual(chat.handed.map((call) => call.toolCallId), ["c1"]);
    });

    test("an output that comes second is replaced by the first", async () => {
      const chat = connect(version);
      await chat.sendMessage({ text: doing("pick_date") });
      await resolve(chat.lastMessage.id, "c0", "Friday");
      await give(chat, chat.handed[0], { output: "Monday" });
      await answers(chat, 2, "ok: Friday");
      assert.equal(tools(chat)[0].output, "Friday");
    });
  });
}
