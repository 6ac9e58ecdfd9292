// A turn as the chat draws it, made from its stored messages or from its events.
import { total } from "./format.js";

const SELECTION = "__NODE__";

export const unfinished = (turn) => turn.status === "active" || turn.status === "waiting";

/** Whether a call is a child's, which the turn only mirrors. */
export const ofChild = (callId) => typeof callId === "string" && /^op_[0-9a-f]+:/.test(callId);

function blank(id) {
  const lists = { mentions: [], attachments: [], calls: [], notices: [], citations: [], earlierIds: [] };
  return { id, key: id, status: "active", question: null, answer: "", reasoning: "", ...lists };
}

export function fromMessages(messages) {
  const turns = [];
  for (const message of messages) {
    const id = message.operationId;
    // A message that was added or imported has no turn, and stands alone.
    if (!id || turns.at(-1)?.id !== id) turns.push({ ...blank(id), key: id ?? message.messageId });
    const { content, status, mentions = [], attachments = [], reasoning = "", toolCalls: calls = [] } = message;
    const { usage, error, errorCode, stopReason, rating, ratingComment, author, triggered, modelId: model } = message;
    const { citations = [], earlierIds = turns.at(-1).earlierIds } = message;
    const notices = (message.notices ?? []).map((notice) => notice.message);
    const said = { question: content, mentions, attachments };
    const answered = { answer: content, reasoning, calls, notices, citations, usage, model, rating, ratingComment };
    const own = message.role === "user" ? said : { ...answered, error, errorCode, stopReason };
    Object.assign(turns.at(-1), { status, author, triggered, earlierIds }, own);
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
  const turn = { ...blank(id), version: events.at(-1)?.version ?? 0, lastAt: events.at(-1)?.at };
  const calls = new Map();
  const bills = [];
  let deltas = [];
  let reply = 0;
  let answer;
  let modelChanged = false;
  const firstSeen = new Map();
  const call = (data, changes) =>
    calls.set(data.tool_call_id, { id: data.tool_call_id, ...calls.get(data.tool_call_id), ...changes });
  const opened = (data, version) => firstSeen.has(data.tool_call_id) || firstSeen.set(data.tool_call_id, version);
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
        if (deltas.at(-1)?.version > data.after_version) turn.restarted = data.reason ?? "unknown";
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
        opened(data, version);
        call(data, { name: data.tool_name, arguments: data.arguments });
        reply += 1;
        break;
      case "approval_requested":
        opened(data, version);
        call(data, { name: data.tool_name, arguments: data.arguments, approval: "pending", approver: data.approver });
        call(data, { expiresAt: data.expires_at });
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
        Object.assign(turn, { error: data.message, errorCode: data.code });
        break;
      case "extension":
        if (data.name === "citations") turn.citations.push(...citationsOf(data.payload));
        break;
      case "citations":
        turn.citations.push(...citationsOf(data));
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
    answer: answer ?? texts(deltas, "assistant_delta").join("\n\n"),
    reasoning: texts(deltas, "thinking_delta").join("\n\n"),
    saidBefore: saidBefore(deltas, firstSeen),
    calls: [...calls.values()],
    usage: bills.length ? total(bills) : undefined,
  };
}

/** A tool gives `citations`, and a provider `sources`. */
function citationsOf(payload) {
  return [payload?.citations, payload?.sources].find(Array.isArray) ?? [];
}

/** Each model call's text. */
function texts(deltas, type) {
  const replies = [];
  for (const delta of deltas) {
    if (delta.type === type) replies[delta.reply] = (replies[delta.reply] ?? "") + delta.text;
  }
  return replies.filter((text) => text.trim());
}

/** By a call's id, the texts between the call before and this one. */
function saidBefore(deltas, firstSeen) {
  let next = 0;
  const upTo = ([id, version]) => {
    const first = next;
    while (deltas[next]?.version < version) next += 1;
    return [id, texts(deltas.slice(first, next), "assistant_delta")];
  };
  return new Map([...firstSeen].map(upTo));
}

/** The answer and the calls in the order in which they came, as a list of `{ text }` and `{ calls }`. */
export function inOrder({ answer, calls, saidBefore }) {
  const parts = [];
  let rest = answer;
  for (const call of calls) {
    const said = [];
    // A text that the final answer no longer begins with, as after a rewrite, is left to that answer.
    for (const text of saidBefore?.get(call.id) ?? []) {
      if (!rest.trimStart().startsWith(text.trim())) break;
      rest = rest
        .trimStart()
        .slice(text.trim().length)
        .replace(/^\s*\n/, "");
      said.push(text);
    }
    if (said.length) parts.push({ text: said.join("\n\n") });
    if (!parts.at(-1)?.calls) parts.push({ calls: [] });
    parts.at(-1).calls.push(call);
  }
  return rest.trim() ? [...parts, { text: rest }] : parts;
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
