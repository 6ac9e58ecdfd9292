// An event in one line.
import { moment } from "../lib/format.js";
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

function line({ type, data, resolved_by }) {
  switch (type) {
    case "usage":
      return `${data.input_tokens} in, ${data.output_tokens} out`;
    case "turn_rated":
      return `${data.rating ?? "withdrawn"} ${data.comment ?? ""}`;
    case "call_pending":
      return `${data.tool_name} waits for ${AWAITED[data.kind] ?? `the child ${data.child_id}`}${until(data.expires_at)}`;
    case "tool_call_end":
      return resolved_by ? `${giver(resolved_by)}: ${data.result}` : data.result;
    case "turn_waiting":
      return `for ${data.tool_call_ids.join(", ")}${until(data.until)}`;
    case "turn_suspended":
      return `while a child works${until(data.until)}`;
    case "child_event":
      return `${data.name} of ${data.operation_id}`;
    case "answer_rejected":
      return `attempt ${data.attempt}: ${data.errors.join("; ")}`;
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

export function gist(event) {
  // A type with a dot is the host's, and nothing is known of its fields.
  if (event.type.includes(".")) return JSON.stringify(event.data).slice(0, LONGEST_GIST);
  return `${ofChild(event.data?.tool_call_id) ? "in a child: " : ""}${line(event)}`.slice(0, LONGEST_GIST);
}
