// Where a turn's time went, as spans with a `start` and an `end` in milliseconds since it began.
import { duration } from "../lib/format.js";
import { ofChild, usageOf } from "../lib/turns.js";
import { causeOf, giver } from "./gist.js";

const DELTAS = ["assistant_delta", "thinking_delta", "tool_call_delta"];
// An agent of the user's own logs no requests, so its model call is taken to start at the last of these.
const BEFORE_A_CALL = ["message_start", "turn_claimed", "tool_call_end", "usage", "attempt_superseded"];
const PENDING = { deferred: "deferred", client: "on the client", child: "delegated" };
const DISCARDED = { invalid_output: "rejected", recovery: "interrupted" };
/** A shorter wait for a worker or a retry is the usual handing over, and gets no bar. */
const NOTICEABLE_MS = 200;

export const isDelta = (event) => DELTAS.includes(event.type);

export function spansOf({ events, marks, answers, progress, nowMs }) {
  const timeline = new Timeline(events[0], answers);
  for (const event of [...events, ...marks].sort((one, other) => one.version - other.version)) timeline.take(event);
  return timeline.finish(nowMs, progress?.state);
}

class Timeline {
  spans = [];
  named = new Map();
  /** For a sequential call, the one that runs once it has returned. */
  next = new Map();
  modelCall = null;
  modelCalls = 0;
  /** The discarded call that the next one for the same purpose repeats. */
  discarded = null;
  boundary = 0;
  /** Since when no worker has had the turn, and why. Null while one has it. */
  idle = { since: 0, why: "new" };

  constructor(opening, answers = {}) {
    this.last = opening;
    this.began = Date.parse(opening.at);
    this.answers = { due: [], ...answers, decided: new Map(answers.decided), resolved: new Map(answers.resolved) };
  }

  take(event) {
    const { type, data, elapsedMs } = event;
    this.event = event;
    if (isDelta(event)) {
      this.modelCall ??= this.openModelCall(this.modelCalls + 1, this.boundary);
      this.modelCall.firstToken ??= elapsedMs;
    } else if (Object.hasOwn(HANDLERS, type)) HANDLERS[type].call(this, data, elapsedMs);
    if (BEFORE_A_CALL.includes(type)) this.boundary = elapsedMs;
    this.last = event;
  }

  finish(nowMs, state) {
    const ended = this.last.type === "message_end";
    const now = ended ? this.last.elapsedMs : Math.max(nowMs ?? 0, this.last.elapsedMs);
    if (state === "abandoned" && !this.idle) this.abandoned(undefined);
    if (this.idle && !ended) this.withoutWorker(now, { lasts: true, isDue: state === "no worker" });
    const { version } = this.last;
    const spans = this.spans.map((span) => {
      const end = span.end ?? Math.min(span.waitEnds ?? now, now);
      return { version, ...span, end, start: span.start ?? end, open: !ended && span.end == null };
    });
    return { spans: spans.filter((span) => !span.minor || span.end - span.start >= NOTICEABLE_MS), whole: now };
  }

  add(span, name) {
    for (const before of ["setup", "retry"]) this.close(before, {}, span.start);
    if (name) this.named.set(name, span);
    this.spans.push(span);
    return span;
  }

  /** A span keeps its first end, such as the moment at which its worker was lost. */
  close(name, more, at = this.event.elapsedMs) {
    const span = this.named.get(name);
    if (!span) return;
    const end = Math.max(Math.min(at, span.waitEnds ?? at), span.start ?? 0);
    if (span.end == null) Object.assign(span, { end, version: this.event.version });
    return Object.assign(span, more);
  }

  openModelCall(number, start, { purpose = "answer", logged } = {}) {
    const repeated = this.discarded?.purpose === purpose && this.discarded;
    const label = `${repeated ? "Attempt" : purpose === "summary" ? "Summary" : "Model call"} ${number}`;
    const [name, note] = [`call ${number}`, repeated && `repeats ${repeated.name}`];
    if (repeated) this.discarded = null;
    this.modelCalls = number;
    return this.add({ kind: "model", label, name, purpose, start, note, attempt: logged && number }, name);
  }

  /** A waiting call's bar ends when it is answered, expires or is cancelled, however long a worker takes to notice. */
  waitEnds(times, { tool_call_id, expires_at }, start) {
    const ends = [times.get(tool_call_id), expires_at && Date.parse(expires_at) - this.began, this.answers.cancelled];
    return Math.max(Math.min(...ends.filter((at) => at != null)), start);
  }

  startNext(callId, now) {
    const span = this.named.get(`tool ${this.next.get(callId)}`);
    this.next.delete(callId);
    if (span?.inLine) Object.assign(span, { start: now, inLine: false });
  }

  /** The work in hand stopped with its worker. */
  interrupt(at) {
    for (const span of this.spans) {
      if (span.end != null || span.inLine || span.mirrored || span.kind === "wait") continue;
      const works = span.kind === "model" || span.kind === "tool";
      Object.assign(span, { end: at, version: this.last.version }, works && { fault: "interrupted", cut: true });
    }
    this.close("retry", {}, at);
    this.close("setup", {}, at);
  }

  abandoned(end) {
    const { elapsedMs: start, version } = this.last;
    this.interrupt(start);
    const note = "its worker was lost at some time after its last event";
    this.add({ kind: "stalled", label: "Abandoned", note, start, end, version });
  }

  withoutWorker(now, { lasts = false, isDue = false } = {}) {
    const { since, why, until } = this.idle;
    const { behindAnother, due } = this.answers;
    const bar = (more) => this.add({ end: lasts ? undefined : now, version: this.last.version, ...more });
    if (why === "new" && behindAnother == null) {
      return bar({ kind: "wait", label: "Queued or no worker", start: 0, minor: true });
    }
    const isQueued = why === "new" && behindAnother;
    const times = why === "waits" || isQueued ? [...due.filter((at) => at >= since), until] : [since];
    const start = Math.min(...times.filter((at) => at <= now));
    const queue = { kind: "wait", label: "Queued", note: "behind an earlier turn", start: 0 };
    if (isQueued) bar(start <= now ? { ...queue, end: start } : queue);
    if (start <= now) bar({ kind: "stalled", label: "No worker", start, minor: !isDue });
  }

  leave(why, { until }, now) {
    this.idle = { since: now, why, until: until ? Math.max(Date.parse(until) - this.began, now) : Infinity };
  }
}

const stepName = ({ tool_call_id, name, number }) => JSON.stringify([tool_call_id, name, number]);
const marked = (callId, label) => (ofChild(callId) ? `↳ ${label}` : label);

const HANDLERS = {
  turn_claimed(_, now) {
    if (this.idle) this.withoutWorker(now);
    else this.abandoned(now);
    [this.idle, this.claimedAt] = [null, now];
    if (!this.named.has("setup")) this.add({ kind: "wait", label: "Setup", start: now }, "setup");
    // A call that was interrupted may run again. If it does not, its result says so, and this bar goes.
    for (const [name, span] of [...this.named]) {
      if (span.cut && !span.ended && name.startsWith("tool ")) {
        this.add({ kind: "tool", label: span.label, note: "run again", start: now, first: span.first ?? span }, name);
      }
    }
  },
  turn_released(data, now) {
    this.interrupt(now);
    this.leave("released", data, now);
  },
  turn_waiting(data, now) {
    this.leave("waits", data, now);
  },
  turn_suspended(data, now) {
    this.leave("waits", data, now);
  },
  model_request({ attempt, purpose }, now) {
    this.modelCall = this.openModelCall(attempt, now, { purpose, logged: true });
  },
  usage(data) {
    const billed =
      this.named.get(`call ${data.attempt}`) ??
      this.modelCall ??
      this.openModelCall(data.attempt || this.modelCalls + 1, this.boundary);
    this.close(billed.name, { usage: usageOf(data) });
    this.modelCall = null;
  },
  attempt_failed({ attempt, message, wait, retry_after }, now) {
    this.close(`call ${attempt}`, { fault: "failed", cause: message });
    if (!wait) return;
    const note = retry_after ? `the provider asked for ${duration(retry_after * 1000)}` : "backing off";
    this.add({ kind: "retry", label: "Waiting to retry", note, start: now }, "retry");
  },
  answer_rejected({ attempt, errors }) {
    this.close(`call ${attempt}`, { cause: errors.join("; ") });
  },
  attempt_superseded({ attempt, reason }, now) {
    const span = this.close((this.named.get(`call ${attempt}`) ?? this.modelCall)?.name);
    [this.modelCall, this.discarded] = [null, span];
    if (!span) return;
    const isExplained = span.fault === "failed";
    span.fault = DISCARDED[reason] ?? "discarded";
    if (!DISCARDED[reason]) span.cause ??= reason === "model_error" ? "The model call failed." : reason;
    // An earlier release logged no failure, and then only the gap shows the wait.
    if (span.attempt && reason === "model_error" && !isExplained) {
      this.add({ kind: "retry", label: "Waiting to retry", start: now, minor: true }, "retry");
    }
  },
  diagnostic({ source, detail, tool_call_id }) {
    const last = this.spans.at(-1);
    const ofModel = ["model", "turn"].includes(source) && last?.kind === "model" && last;
    const span = source === "tool" ? this.named.get(`tool ${tool_call_id}`) : ofModel;
    if (span) span.cause = causeOf(detail);
  },
  error({ message }) {
    const span = this.spans.at(-1);
    if (span?.kind === "model") Object.assign(span, { fault: span.fault || "failed", cause: span.cause ?? message });
  },
  approval_requested(data, now) {
    const label = marked(data.tool_call_id, `Approval of ${data.tool_name}`);
    const waitEnds = this.waitEnds(this.answers.decided, data, now);
    this.add({ kind: "wait", label, start: now, waitEnds }, `approval ${data.tool_call_id}`);
  },
  approval_decided({ tool_call_id, approved, reason }) {
    this.close(`approval ${tool_call_id}`, !approved && { fault: "denied", cause: reason });
  },
  tool_call_start({ tool_call_id: id, tool_name }, now) {
    this.close(this.modelCall?.name);
    this.modelCall = null;
    this.add({ kind: "tool", label: marked(id, tool_name), start: now, mirrored: ofChild(id) }, `tool ${id}`);
  },
  calls_sequenced({ tool_call_ids: ids }, now) {
    for (const [place, id] of ids.entries()) {
      Object.assign(this.named.get(`tool ${id}`) ?? {}, { start: place ? null : now, inLine: place > 0 });
      this.next.set(id, ids[place + 1]);
    }
  },
  call_pending(data, now) {
    const waitEnds = this.waitEnds(this.answers.resolved, data, now);
    const waits = { kind: "wait", note: PENDING[data.kind], waitEnds };
    Object.assign(this.named.get(`tool ${data.tool_call_id}`) ?? {}, waits);
    this.startNext(data.tool_call_id, now);
  },
  tool_call_end({ tool_call_id: id, outcome, result }, now) {
    const name = `tool ${id}`;
    const again = this.named.get(name);
    if (again?.first && outcome === "unknown" && !result.includes("timed out")) {
      this.spans.splice(this.spans.indexOf(again), 1);
      this.named.set(name, again.first);
    }
    const fault = outcome !== "ok" && { fault: outcome, cause: result };
    this.close(name, { ...fault, ended: true, by: giver(this.event.resolved_by) });
    this.startNext(id, now);
  },
  step_started(data, now) {
    this.add({ kind: "tool", label: `Step ${data.name}`, start: now }, stepName(data));
  },
  step_ended(data) {
    const name = stepName(data);
    const { cut, label } = this.named.get(name) ?? {};
    if (cut) this.add({ kind: "tool", label, note: "run again", start: this.claimedAt }, name);
    const cause = `${data.error}: ${typeof data.result === "string" ? data.result : JSON.stringify(data.result)}`;
    this.close(name, data.error && { fault: "raised", cause });
  },
  message_end(_, now) {
    if (this.idle) this.withoutWorker(now);
  },
};
