// An event in one line.
import { duration, moment } from "../lib/format.js";
import { ofChild } from "../lib/turns.js";

export const LONGEST_GIST = 160;

const FIELDS = [
  "text",
  "args_delta",
  "tool_name",
  "result",
  "message",
  "name",
  "node_label",
  "match",
  "status",
  "model",
  "source",
  "worker",
];
const AWAITED = { deferred: "its result", client: "the client" };

const until = (time) => (time ? `, until ${moment(time)}` : "");
const step = ({ name, number }) => (number > 1 ? `${name} #${number}` : name);

/** `turnlog` resolves a call that nobody did, such as when its time has run out. */
export const giver = (actor) => actor && `resolved by ${actor === "turnlog" ? "nobody" : actor}`;

/** The exception that a traceback ends with: its class and its message. */
export function causeOf(traceback) {
  const lines = traceback.trimEnd().split("\n").map((line) => line.replace(/^ *\| /, ""));
  const lastFrame = lines.findLastIndex((line) => line.startsWith('  File "'));
  const start = lines.findIndex((line, place) => place > lastFrame && /^\S/.test(line));
  return lines.slice(Math.max(start, 0)).filter((line) => !/^ *\+-/.test(line)).join(" ");
}

/** By call id, the name of each call's tool and, if it raised, the cause. */
export function callsOf(events) {
  const calls = new Map();
  for (const { type, data } of events) {
    if (type === "tool_call_start") calls.set(data.tool_call_id, { name: data.tool_name });
    if (type === "diagnostic" && data.source === "tool" && calls.has(data.tool_call_id)) {
      calls.get(data.tool_call_id).cause = causeOf(data.detail);
    }
  }
  return calls;
}

export const isFault = ({ type, data }) =>
  ["error", "attempt_failed", "diagnostic"].includes(type) || (type === "tool_call_end" && data.outcome !== "ok");

function line({ type, data, resolved_by }, calls) {
  const nameOf = (id) => calls?.get(id)?.name ?? id;
  switch (type) {
    case "usage":
      return `${data.input_tokens} in, ${data.output_tokens} out`;
    case "turn_rated":
      return `${data.rating ?? "withdrawn"} ${data.comment ?? ""}`;
    case "call_pending":
      return `${data.tool_name} waits for ${AWAITED[data.kind] ?? `the child ${data.child_id}`}${until(data.expires_at)}`;
    case "tool_call_end": {
      const ending = [nameOf(data.tool_call_id), data.outcome, giver(resolved_by)].filter(Boolean).join(", ");
      return `${ending}: ${calls?.get(data.tool_call_id)?.cause ?? data.result}`;
    }
    case "diagnostic":
      return `${data.tool_call_id ? nameOf(data.tool_call_id) : data.source}: ${causeOf(data.detail)}`;
    case "attempt_failed":
      return data.wait ? `${data.message} (again in ${duration(data.wait * 1000)})` : data.message;
    case "attempt_superseded":
      return `call ${data.attempt}${data.reason ? `: ${data.reason}` : ""}`;
    case "calls_sequenced":
      return data.tool_call_ids.map(nameOf).join(", then ");
    case "turn_waiting":
      return `for ${data.tool_call_ids.join(", ")}${until(data.until)}`;
    case "turn_suspended":
      return `while a child works${until(data.until)}`;
    case "child_event":
      return `${data.name} of ${data.operation_id}`;
    case "answer_rejected":
      return `call ${data.attempt}: ${data.errors.join("; ")}`;
    case "assistant_message":
      return data.output == null ? data.text : `output ${JSON.stringify(data.output)}`;
    case "fell_back":
      return `to ${data.model}, after ${data.cause}`;
    case "room_made":
      return `of its replies, ${data.clipped} clipped and ${data.summarised} summarised`;
    case "step_started":
      return step(data);
    case "step_ended":
      return `${step(data)} ${data.error ? `raised ${data.error}:` : "gave"} ${JSON.stringify(data.result)}`;
  }
  return FIELDS.map((name) => data?.[name]).find((value) => typeof value === "string") ?? "";
}

/** `calls` are those that `callsOf` gives. */
export function gist(event, calls) {
  // A type with a dot is the host's, and nothing is known of its fields.
  if (event.type.includes(".")) return JSON.stringify(event.data).slice(0, LONGEST_GIST);
  return `${ofChild(event.data?.tool_call_id) ? "in a child: " : ""}${line(event, calls)}`.slice(0, LONGEST_GIST);
}
