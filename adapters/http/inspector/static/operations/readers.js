// The projectors and consumers: how far behind each is, and the event at which one has stopped.
import { duration, moment, number } from "../lib/format.js";
import { href } from "../lib/route.js";
import { html } from "../lib/view.js";
import { Badge, Problem, Table } from "../lib/widgets.js";
import { Heading } from "./section.js";

const nameOf = (row) => `${row.name}${row.version ? ` v${row.version}` : ""}${row.isSpare ? " (not deployed)" : ""}`;
const hasStopped = (row) => row.state === "failed";
const quoted = (name) => (/^[\w@%+=:,./-]+$/.test(name) ? name : `'${name.replaceAll("'", `'"'"'`)}'`);

const COLUMNS = [
  ["Name", (row) => html`<span title=${nameOf(row)}>${nameOf(row)}</span>`, "name clip"],
  ["State", (row) => html`<${Badge} word=${row.state} />`],
  ["Events behind", (row) => number(row.lagEvents), "number"],
  ["Lag", (row) => duration(row.lagEvents ? row.lagSeconds * 1000 : null), "number"],
  ["Kind", (row) => row.kind, "roomy"],
  ["Position", (row) => number(row.position), "number roomy"],
];

/** For the top of the page, since the table is at its end. */
export function StoppedReaders({ from, show }) {
  const stopped = from.data?.filter((row) => hasStopped(row) && !row.isSpare) ?? [];
  if (!stopped.length) return null;
  const text = `${stopped[0].name} ${stopped.length > 1 ? `and ${stopped.length - 1} more are` : "is"} stuck`;
  return html`<button class="clip" title="Projectors and consumers: ${text}" onClick=${show}>⚠ ${text}</button>`;
}

export function Readers({ from: { data, error, reload } }) {
  return html`<${Heading} title="Projectors and consumers" note="They serve all tenants." error=${data && error} />
    ${!data && (error ? html`<${Problem} error=${error} retry=${reload} />` : html`<p class="loading">Loading…</p>`)}
    ${data?.filter(hasStopped).map((row) => html`<${Stopped} row=${row} />`)}
    ${data?.map((row) => row.warning && html`<p class="notice">${nameOf(row)}: ${row.warning}</p>`)}
    ${data && html`<${Table} label="Projectors and consumers" columns=${COLUMNS} rows=${data} />`}`;
}

function Stopped({ row }) {
  const event = row.stuckOn;
  const title = `The ${row.kind} ${nameOf(row)} ${event ? `is stuck at position ${event.position}` : "can't start"}`;
  return html`<section class="stuck" aria-label=${title}>
    <h3>${title}</h3>
    ${event && html`<${StuckOn} event=${event} attempts=${row.attempts} />`}
    <p class="muted">
      <code>turnlog status</code> has the whole cause.
      ${
        event &&
        html` Deploy a fix, or pass over the event with${" "}
          <code>turnlog skip ${quoted(row.name)} --position ${event.position} --reason "…"</code>`
      }
    </p>
  </section>`;
}

function StuckOn({ event, attempts }) {
  const id = event.turn ?? event.conversation;
  const facts = [
    event.type && html`<code>${event.type}</code>`,
    event.at && html`<time>${moment(event.at)}</time>`,
    attempts > 1 && html`<span>Tried ${number(attempts)} times</span>`,
    id && html`<a href=${href({ id })}>Open its ${event.turn ? "turn" : "conversation"}</a>`,
  ];
  return html`<p class="facts">${facts}</p>
    ${
      event.error == null
        ? html`<p>The event is not one of this tenant's, so its turn and the error are not shown.</p>`
        : html`<p class="fault plain">${event.error}</p>`
    }`;
}
