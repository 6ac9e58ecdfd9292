// A turn as the chat draws it, made from its stored messages or from its events.
import { total } from "./format.js";

const SELECTION = "__NODE__";

export const unfinished = (turn) => turn.status === "active" || turn.status === "waiting";

/** Whether a call is a child's, which the turn only mirrors. */
export const ofChild = (callId) => typeof callId === "string" && /^op_[0-9a-f]+:/.test(callId);

function blank(id) {
  const lists = { mentions: [], attachments: [], calls: [], notices: [] };
  return { id, key: id, status: "active", question: null, answer: "", reasoning: "", ...lists };
}

export function fromMessages(messages) {
  const turns = [];
  for (const message of messages) {
    const id = message.operationId;
    // A message that was added or imported has no turn, and stands alone.
    if (!id || turns.at(-1)?.id !== id) turns.push({ ...blank(id), key: id ?? message.messageId });
    const { content, status, mentions = [], attachments = [], reasoning = "", toolCalls: calls = [] } = message;
    const { usage, error, stopReason, rating, author, triggered, modelId: model } = message;
    const said = { question: content, mentions, attachments };
    const answered = { answer: content, reasoning, calls, usage, error, stopReason, rating, model };
    Object.assign(turns.at(-1), { status, author, triggered }, message.role === "user" ? said : answered);
  }
  return turns;
}

export function usageOf(data) {
  return {
    calls: 1,
    inputTokens: data.input_tokens,
    outputTokens: data.output_tokens,
    cacheReadTokens: data.cache_read_tokens,
    costUsd: data.cost_usd,
    unpricedCalls: Number(data.cost_usd == null),
    estimatedCalls: Number(data.estimated),
  };
}

export function fromEvents(id, events) {
  const turn = { ...blank(id), version: events.at(-1)?.version ?? 0 };
  const calls = new Map();
  const bills = [];
  let deltas = [];
  let reply = 0;
  let answer;
  let modelChanged = false;
  const call = (data, changes) =>
    calls.set(data.tool_call_id, { id: data.tool_call_id, ...calls.get(data.tool_call_id), ...changes });
  for (const { type, version, data } of events) {
    switch (type) {
      case "user_message":
        turn.triggered = data.triggered;
        turn.rootId = data.root_id;
        turn.question = data.triggered ? null : data.text;
        turn.mentions = data.mentions.map((mention) => ({ ...mention, displayName: mention.display_name }));
        turn.attachments = data.attachments.map((file) => ({ ...file, attachmentId: file.attachment_id }));
        break;
      case "model_selected":
        turn.model = data.model;
        break;
      case "message_start":
        turn.started = true;
        break;
      case "assistant_delta":
      case "thinking_delta":
        deltas.push({ type, version, reply, text: data.text });
        break;
      case "attempt_superseded":
        deltas = deltas.filter((delta) => delta.version <= data.after_version);
        break;
      case "usage":
        bills.push(usageOf(data));
        if (modelChanged && data.model) turn.model = data.model;
        reply += 1;
        break;
      case "child_event":
        if (data.name === "usage") bills.push(usageOf(data.data));
        break;
      case "call_pending":
        call(data, { pending: data.kind });
        break;
      case "tool_call_start":
        call(data, { name: data.tool_name, arguments: data.arguments });
        reply += 1;
        break;
      case "approval_requested":
        call(data, { name: data.tool_name, arguments: data.arguments, approval: "pending", approver: data.approver });
        break;
      case "approval_decided":
        call(data, { approval: data.approved ? "approved" : "denied" });
        turn.status = "active";
        break;
      case "turn_waiting":
        turn.status = "waiting";
        break;
      case "tool_call_end":
        call(data, { result: data.result, outcome: data.outcome });
        turn.status = "active";
        break;
      case "notice":
        turn.notices.push(data.message);
        modelChanged ||= data.code === "model_changed";
        break;
      case "error":
        turn.error = data.message;
        break;
      case "assistant_message":
        answer = data.text;
        break;
      case "message_end":
        Object.assign(turn, { status: data.status, stopReason: data.stop_reason });
    }
  }
  return {
    ...turn,
    answer: answer ?? joined(deltas, "assistant_delta"),
    reasoning: joined(deltas, "thinking_delta"),
    calls: [...calls.values()],
    usage: bills.length ? total(bills) : undefined,
  };
}

/** Each model call's text, with a blank line between. */
function joined(deltas, type) {
  const replies = [];
  for (const delta of deltas) {
    if (delta.type === type) replies[delta.reply] = (replies[delta.reply] ?? "") + delta.text;
  }
  return replies.filter((text) => text.trim()).join("\n\n");
}

/** The message that tells the server which steps were selected. */
export function withSelection(text, graphId, steps) {
  if (!steps.length) return text;
  const nodes = steps.map(({ id, kind, displayName }) => ({ id, kind, displayName }));
  return `${SELECTION}${JSON.stringify({ graphId, selectedNodeIds: nodes.map((node) => node.id), nodes })}\n${text}`;
}

/** A message's text and the names of its selected steps. Other clients may send a selection of any shape. */
export function splitSelection(message) {
  const [line] = message.split("\n", 1);
  try {
    if (line.startsWith(`${SELECTION}{`)) {
      const { nodes } = JSON.parse(line.slice(SELECTION.length));
      return { text: message.slice(line.length).trim(), steps: nodes.map((node) => `${node.displayName ?? node.id}`) };
    }
  } catch {
    // Then it is shown as it was sent.
  }
  return { text: message, steps: [] };
}
