// Where a turn's time went: in the queue, in model calls, in tools and steps, and waiting for people, results and children.
import { cost, duration, tokens } from "../lib/format.js";
import { ofChild, usageOf } from "../lib/turns.js";
import { html, useMemo } from "../lib/view.js";
import { giver } from "./gist.js";

const DELTAS = ["assistant_delta", "thinking_delta", "tool_call_delta"];
// A user is not shown `model_request`, so there an attempt is taken to start at the last of these.
const BEFORE_AN_ATTEMPT = ["message_start", "tool_call_end", "usage", "attempt_superseded"];
const PENDING = { deferred: "deferred", client: "on the client", child: "delegated" };

export const isDelta = (event) => DELTAS.includes(event.type);

function spansOf(events) {
  const queue = { kind: "wait", label: "Queue and setup", start: 0 };
  const spans = [queue];
  const named = new Map();
  let attempt = null;
  let attempts = 0;
  let boundary = 0;
  function open(name, span) {
    named.set(name, span);
    spans.push(span);
    return span;
  }
  function openAttempt(number, start, label = `Attempt ${number}`) {
    attempts = number;
    queue.end ??= start;
    return open(`attempt ${number}`, { kind: "model", label, start });
  }
  for (const event of events) {
    const { type, data, version, elapsedMs: now } = event;
    const mark = ofChild(data?.tool_call_id) ? "↳ " : "";
    const step = () => JSON.stringify([data.tool_call_id, data.name, data.number]);
    const close = (span, more) => span && Object.assign(span, { end: span.end ?? now, version }, more);
    if (type === "model_request") {
      attempt = openAttempt(data.attempt, now, data.purpose === "summary" ? `Summary ${data.attempt}` : undefined);
    } else if (isDelta(event)) {
      attempt ??= openAttempt(attempts + 1, boundary);
      attempt.firstToken ??= now;
    } else if (type === "usage") {
      const billed =
        named.get(`attempt ${data.attempt}`) ?? attempt ?? openAttempt(data.attempt || attempts + 1, boundary);
      close(billed, { usage: usageOf(data) });
      attempt = null;
    } else if (type === "attempt_superseded") {
      close(named.get(`attempt ${data.attempt}`) ?? attempt, { fault: data.reason === "invalid_output" ? "rejected" : "discarded" });
      attempt = null;
    } else if (type === "error" && spans.at(-1).kind === "model") {
      spans.at(-1).fault ||= "failed";
    } else if (type === "approval_requested") {
      const label = `${mark}Approval of ${data.tool_name}`;
      open(`approval ${data.tool_call_id}`, { kind: "wait", label, start: now });
    } else if (type === "approval_decided") {
      close(named.get(`approval ${data.tool_call_id}`), { fault: !data.approved && "denied" });
    } else if (type === "tool_call_start") {
      if (attempt && attempt.end == null) close(attempt);
      attempt = null;
      open(`tool ${data.tool_call_id}`, { kind: "tool", label: mark + data.tool_name, start: now });
    } else if (type === "call_pending") {
      Object.assign(named.get(`tool ${data.tool_call_id}`) ?? {}, { kind: "wait", note: PENDING[data.kind] });
    } else if (type === "step_started") {
      open(step(), { kind: "tool", label: `Step ${data.name}`, start: now });
    } else if (type === "step_ended") {
      close(named.get(step()), { fault: data.error && "raised" });
    } else if (type === "tool_call_end") {
      const ending = { fault: data.outcome !== "ok" && data.outcome, by: giver(event.resolved_by) };
      close(named.get(`tool ${data.tool_call_id}`), ending);
    }
    if (queue.end == null) queue.version = version;
    if (BEFORE_AN_ATTEMPT.includes(type)) boundary = now;
  }
  queue.end ??= spans[1]?.start;
  const last = events.at(-1);
  return spans.map((span) => ({ ...span, end: span.end ?? last.elapsedMs, version: span.version ?? last.version }));
}

export function Waterfall({ events, cursorMs, rewind }) {
  const spans = useMemo(() => spansOf(events), [events]);
  const whole = events.at(-1).elapsedMs || 1;
  const share = (ms) => `${(100 * ms) / whole}%`;
  const row = ({ kind, label, start, end, firstToken, usage, fault, note, by, version }) => {
    const waited = firstToken == null ? null : firstToken - start;
    const facts = [
      waited != null && `first token ${duration(waited)}`,
      usage && tokens(usage),
      usage?.costUsd && cost(usage),
    ];
    const about = [fault, note, by, ...facts].filter(Boolean).join(" · ");
    return html`<button class="span ${fault ? "fault" : kind}" title="${label} ${about}" onClick=${() => rewind(version)}>
      <span class="clip">${label}</span>
      <span class="track">
        <i style=${{ left: share(start), width: share(end - start) }}></i>
        ${waited != null && html`<i class="before-token" style=${{ left: share(start), width: share(waited) }}></i>`}
        ${cursorMs != null && html`<b style=${{ left: share(cursorMs) }}></b>`}
      </span>
      <span class="mono">${duration(end - start)}</span>
      ${about && html`<small class="clip">${about}</small>`}
    </button>`;
  };
  return html`<div class="waterfall" role="group" aria-label="Waterfall">${spans.map(row)}</div>`;
}
