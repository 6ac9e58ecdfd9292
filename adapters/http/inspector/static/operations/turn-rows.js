// The rows of turns. Each keeps the height that it was first drawn with, and the columns are fixed, so no Stop moves.
import { api, post } from "../lib/api.js";
import { ago, cost, deadline, duration, moment, tokens } from "../lib/format.js";
import { once, useAction } from "../lib/hooks.js";
import { href } from "../lib/route.js";
import { html, useState } from "../lib/view.js";
import { filtered } from "./filters.js";
import { isUnfinished } from "./held-page.js";

const LINE_LENGTH = 45;
const MOST_LINES = 3;
const TONES = {
  completed: "good",
  running: "live",
  active: "live",
  waiting: "warn",
  retrying: "warn",
  "no worker": "bad",
  abandoned: "bad",
  failed: "bad",
};

export function TurnRows({ rows, filters, onStopped }) {
  return html`<table class="turn-rows" aria-label="Latest turns">
    <thead>
      <tr>
        <th class="said">Message</th><th class="whose">User</th><th class="state">Status</th><th class="used">Model</th>
        <th class="spent">Cost</th><th class="age">Age</th><th class="act" aria-label="Stop"></th>
      </tr>
    </thead>
    <tbody>${rows.map((row) => html`<${Row} key=${row.operationId} ...${{ row, filters, onStopped }} />`)}</tbody>
  </table>`;
}

function Row({ row, filters, onStopped }) {
  const [answer, setAnswer] = useState(null);
  const action = useAction();
  const stop = () =>
    action.run(async () => {
      setAnswer(await post(api`/operations/${row.operationId}/cancel`));
      onStopped();
    });
  const link = (turn) => href({ user: row.userId, stream: row.streamId, turn });
  const only = (changes, text) =>
    html`<a href=${filtered({ ...filters, ...changes })} title="Only the turns of ${text}" dir="auto">${text}</a>`;
  const { userId, streamId } = row;
  const word = [undefined, "ended"].includes(row.progress?.state) ? row.status : row.progress.state;
  const remarks = remarksOf(row, action.error);
  const [lines] = useState(() => linesFor(row, remarks));
  return html`<tr>
    <td class="said">
      <div class="clip">
        ${row.parentId && html`<a href=${link(row.parentId)} title="Its parent, ${row.parentId}">Child</a>: `}
        ${row.triggered && html`<span class="muted">Triggered: </span>`}
        <a href=${link(row.operationId)} title=${row.text} dir="auto">${row.text || row.operationId}</a>
      </div>
      <div class="remarks" style=${{ "--lines": lines }} title=${remarks.map(([, text]) => text).join("\n")}>
        ${remarks.map(([kind, text]) => html`<span class=${kind}>${text}</span>`)}
      </div>
      ${filters.text && html`<div class="excerpt" title=${row.excerpt} dir="auto">${row.excerpt}</div>`}
    </td>
    <td class="whose">
      <div class="clip">${only({ userId }, userId)}</div>
      <div class="clip minor">${only({ userId, streamId }, streamId)}</div>
    </td>
    <td class="state">
      <div><span class="badge ${TONES[word] ?? ""}">${word}</span></div>
      <div class="clip minor ${row.rating === "down" ? "fault" : ""}">
        ${[row.rating && `rated ${row.rating}`, row.detached && !row.parentId && "detached"].filter(Boolean).join(", ")}
      </div>
    </td>
    <td class="used">
      <div class="clip" title=${row.model}>${row.model}</div>
      <div class="clip minor" title=${row.usage && tokens(row.usage)}>${row.usage?.calls > 0 && tokens(row.usage)}</div>
    </td>
    <td class="spent"><div class="clip">${row.usage && cost(row.usage)}</div></td>
    <td class="age">
      <div><time title=${moment(row.createdAt)}>${ago(row.createdAt)}</time></div>
      <div class="clip minor" title="How long it took">
        ${row.endedAt && duration(new Date(row.endedAt) - new Date(row.createdAt))}
      </div>
    </td>
    <td class="act">
      ${
        // It stays a button once it is pressed, so that it keeps the focus.
        (isUnfinished(row) || answer) &&
        html`<button aria-disabled=${Boolean(answer) || action.busy} onClick=${once(() => answer || stop())}>
          ${stopLabel(row, answer)}
        </button>`
      }
    </td>
  </tr>`;
}

/** An unfinished turn may yet have a failure to show. */
function linesFor(row, remarks) {
  const length = remarks.map(([, text]) => text).join(" · ").length;
  return Math.min(Math.max(Math.ceil(length / LINE_LENGTH), isUnfinished(row) ? 2 : 0), MOST_LINES);
}

function stopLabel(row, answer) {
  if (!answer) return "Stop";
  if (isUnfinished(row)) return answer.cancelled ? "Stopping" : "Too late";
  return row.status === "cancelled" ? "Stopped" : "Too late";
}

/** Pairs of a class and a text, the most urgent first. */
function remarksOf(row, stopError) {
  const failures = row.failures ?? [];
  const failure = ({ name, outcome, cause }) =>
    `✕ ${name} ${outcome === "error" ? "failed" : "was cut off"}: ${cause}`;
  const waits = row.progress?.state === "waiting" || !row.progress ? (row.waitsFor ?? []) : [];
  const until = (time) => (time ? ` until ${deadline(time)}` : "");
  const remarks = [
    ["fault", stopError && `Not stopped. ${stopError.message}`],
    ["fault", row.error && `✕ The turn failed: ${row.error}`],
    ["fault", row.failedCalls > 1 && `${row.failedCalls} calls failed`],
    ...failures.map((call) => ["fault", failure(call)]),
    ...waits.map(({ text, expiresAt }) => ["", `Waits for the ${text}${until(expiresAt)}`]),
    ["", !waits.length && row.progress?.text],
    ["", row.ratingComment && `Rated ${row.rating}: ${row.ratingComment}`],
  ];
  return remarks.filter(([, text]) => text);
}
