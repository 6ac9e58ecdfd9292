// The calls that wait for approval. A card stays where it is until the operator clears it.
import { Approval } from "../chat/approval.js";
import { get, internal } from "../lib/api.js";
import { ago, count, moment, number } from "../lib/format.js";
import { once, useLoad } from "../lib/hooks.js";
import { href } from "../lib/route.js";
import { html, useRef, useState } from "../lib/view.js";
import { Heading, Offer, POLL_MS } from "./section.js";

const AT_FIRST = 4;
const AT_A_TIME = 10;
const MOST_CARDS = 200;

const keyOf = (row) => `${row.operationId} ${row.toolCallId}`;

/** The server lists the oldest first, so a page a little longer than the cards has each of them that still waits. */
export function useWaitingCalls() {
  const [cards, setCards] = useState(null);
  const shown = useRef(0);
  shown.current = cards?.length ?? 0;
  async function load(signal) {
    let first = [];
    try {
      const found = await get(internal`/approvals`, { limit: Math.max(shown.current, AT_FIRST) + AT_A_TIME }, signal);
      first = found.items.slice(0, AT_FIRST);
      return found;
    } finally {
      if (!signal.aborted) setCards((old) => old ?? first);
    }
  }
  const loaded = useLoad(load, [], { every: POLL_MS });
  return { ...loaded, cards: cards ?? [], setCards, settled: Boolean(cards && (loaded.data || loaded.error)) };
}

export function WaitingCalls({ me, from: { data, error, reload, cards, setCards, settled } }) {
  const [listed, drawn] = [data?.items ?? [], cards].map((rows) => new Set(rows.map(keyOf)));
  const open = cards.filter((row) => listed.has(keyOf(row)));
  const unseen = settled && data ? data.total - open.length : 0;
  const room = Math.min(AT_A_TIME, MOST_CARDS - cards.length);
  const next = (data?.items ?? []).filter((row) => !drawn.has(keyOf(row))).slice(0, room);
  const show = (rows) => (setCards(rows), reload());
  let note = error ? "" : "Loading…";
  if (data) note = data.total ? `${count(data.total, "call")} in all, the oldest first.` : "No tool call is waiting.";
  const card = (row) =>
    html`<${Card} key=${keyOf(row)} ...${{ me, row }} listed=${listed.has(keyOf(row))} onDecided=${reload} />`;
  return html`<section aria-label="Waiting for approval">
    <${Heading} title="Waiting for approval" ...${{ note, error }}>
      <${Offer} when=${settled && open.length < cards.length} onClick=${once(() => show(open))}>Clear decided<//>
      <${Offer} when=${unseen > 0 && next.length > 0} onClick=${once(() => show([...cards, ...next]))}>
        ${unseen > next.length ? `Show ${next.length} of ${number(unseen)} more` : `Show ${count(unseen, "more call")}`}
      <//>
    <//>
    ${settled && cards.length > 0 && html`<div class="cards">${cards.map(card)}</div>`}
  </section>`;
}

function Card({ me, row, listed, onDecided }) {
  const { operationId, userId, approver, expiresAt, message } = row;
  const call = { id: row.toolCallId, name: row.toolName, arguments: row.arguments, approval: "pending" };
  return html`<${Approval} ...${{ operationId, message, listed, onDecided }} canDecide
    call=${{ ...call, approver, expiresAt }} customer=${userId === me.userId ? null : userId}>
    <a class="asker" href=${href({ user: userId, stream: row.streamId, turn: operationId })}>
      <bdi class="clip" title=${userId}>${userId}</bdi>
      <time title=${moment(row.requestedAt)}>${ago(row.requestedAt)}</time>
    </a>
  <//>`;
}
