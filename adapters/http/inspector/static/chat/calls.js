// A run of tool calls, with a card for each that waits for approval.
import { json } from "../lib/format.js";
import { ofChild, unfinished } from "../lib/turns.js";
import { html, useRef } from "../lib/view.js";
import { Badge, Code, Fold } from "../lib/widgets.js";
import { Approval } from "./approval.js";
import { offerMessageBox } from "./focus.js";

const LONGEST_GIST = 200;
const LONGEST_PAIR = 80;
const PENDING = { deferred: "waiting", client: "waiting", child: "delegated" };

/** A card that was once on screen stays, and its result comes below the others, so that no card moves. */
export function Calls({ turn, calls, me, customer, past }) {
  const { current: carded } = useRef(new Set());
  // A child's calls are decided in its topmost turn.
  const isLive = !past && !turn.rootId;
  for (const call of calls) if (isLive && call.approval === "pending" && unfinished(turn)) carded.add(call.id);
  const hasCard = (call) => isLive && carded.has(call.id);
  const row = (call) => html`<${Call} key=${call.id} call=${call} />`;
  const card = (call) =>
    html`<${Approval} key="card ${call.id}" operationId=${turn.id} ...${{ call, customer }}
      canDecide=${me.admin || call.approver === "user"}>
      ${ofChild(call.id) && html`<span class="muted">in a child</span>`}
    <//>`;
  const results = calls.filter((call) => hasCard(call) && (call.outcome || call.approval === "approved"));
  const clicked = ({ target }) => target.closest(".approval button") && offerMessageBox();
  return html`<div class="calls" onClick=${clicked}>
    ${[...calls.map((call) => (hasCard(call) ? card(call) : row(call))), ...results.map(row)]}
  </div>`;
}

/** The shortest arguments first, as the long ones are mostly ids and prose. */
function gistOf(values) {
  const pairs = Object.entries(values).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  const clipped = (pair) => (pair.length > LONGEST_PAIR ? `${pair.slice(0, LONGEST_PAIR)}…` : pair);
  return pairs
    .sort((one, other) => one.length - other.length)
    .map(clipped)
    .join(" ")
    .slice(0, LONGEST_GIST);
}

function Call({ call }) {
  const summary = html`<code>${call.name}</code>
    <span class="gist clip">${gistOf(call.arguments ?? {})}</span>
    ${ofChild(call.id) && html`<span class="muted">in a child</span>`}
    <${Badge} word=${call.outcome ?? PENDING[call.pending] ?? call.approval ?? "running"} />`;
  return html`<${Fold} class="call" summary=${summary}>
    <h4>Arguments</h4>
    <${Code} text=${json(call.arguments ?? {})} />
    ${call.result != null && html`<h4>Result</h4><${Code} text=${call.result} />`}
  <//>`;
}
