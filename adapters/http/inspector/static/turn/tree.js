// The turns above and below the inspected one, and what it waits for.
import { get, internal } from "../lib/api.js";
import { moment } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { amended } from "../lib/route.js";
import { unfinished } from "../lib/turns.js";
import { html, useState } from "../lib/view.js";
import { Badge, Problem } from "../lib/widgets.js";

const REFRESH_MS = 2000;
const WAITS = ["approval_requested", "call_pending"];
const CHANGES = [...WAITS, "approval_decided", "tool_call_end", "message_end"];
const STALLED = ["no worker", "abandoned", "retrying"];

/** A turn's status, or for an unfinished one what it does now. */
export const State = ({ word }) =>
  STALLED.includes(word) ? html`<span class="badge warn">${word}</span>` : html`<${Badge} word=${word} />`;

export function Tree({ id, events }) {
  const parentId = events[0].data.parent_id;
  if (!parentId && !events.some(({ type }) => WAITS.includes(type))) return null;
  const changes = events.filter(({ type }) => CHANGES.includes(type)).length;
  return html`<${Branches} key=${id} ...${{ id, parentId, changes }} />`;
}

/** Another branch may change while this turn logs nothing, so it also polls until every turn has ended. */
function Branches({ id, parentId, changes }) {
  const [over, setOver] = useState(false);
  async function load(signal) {
    const found = await get(internal`/turns/${id}/tree`, {}, signal);
    setOver(!found.some(unfinished));
    return found;
  }
  const { data: turns = [], error } = useLoad(load, [changes, over], { every: over ? 0 : REFRESH_MS, keep: true });
  const waits = turns.find((turn) => turn.operationId === id)?.waitsFor ?? [];
  const to = (turn) => ({ href: amended({ turn, v: null, attempt: null }) });
  const branch = ({ operationId, depth, domain, text, status, state }) =>
    html`<li key=${operationId} aria-level=${depth + 1} style=${{ paddingLeft: `${depth * 16}px` }}>
      <a class="clip grow" ...${to(operationId)} aria-current=${operationId === id}>
        ${depth > 0 && html`↳ <code>${domain}</code> `}<bdi>${text || operationId}</bdi>
      </a>
      <${State} word=${STALLED.includes(state) ? state : status} />
    </li>`;
  const wait = ({ toolCallId, text, expiresAt }) =>
    html`<li key=${toolCallId}>Waits for the ${text}${expiresAt && `, until ${moment(expiresAt)}`}</li>`;
  return html`<${Problem} error=${error} />
    ${parentId && html`<p class="relatives">Child of <a ...${to(parentId)}><code>${parentId}</code></a></p>`}
    ${turns.length > 1 && html`<ol class="relatives tree" aria-label="Tree of turns">${turns.map(branch)}</ol>`}
    ${waits.length > 0 && html`<ul class="relatives" aria-label="Waits for">${waits.map(wait)}</ul>`}`;
}
