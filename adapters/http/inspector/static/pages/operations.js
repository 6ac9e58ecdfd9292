// For operators: what waits for a decision, how far behind the read models are, and the latest turns.
import { Approval } from "../chat/approval.js";
import { api, get, internal } from "../lib/api.js";
import { ago, cost, duration, moment, number, tokens } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { href } from "../lib/route.js";
import { html, useState } from "../lib/view.js";
import { Badge, Choice, Loaded, Table } from "../lib/widgets.js";

const REFRESH = { every: 3000 };
const STATUSES = [
  ["", "All"],
  ["active", "Active"],
  ["waiting", "Waiting"],
  ["failed", "Failed"],
];
const RATINGS = [
  ["", "Any rating"],
  ["up", "Up"],
  ["down", "Down"],
];
const PROJECTOR_COLUMNS = [
  ["Read model", (row) => `${row.name} v${row.version}`],
  [
    "State",
    (row) => html`<${Badge} word=${row.state} />${row.state === "failed" && html` See <code>turnlog status</code>`}`,
  ],
  ["Position", (row) => number(row.position), "number"],
  ["Events behind", (row) => number(row.lagEvents), "number"],
  ["Lag", (row) => duration(row.lagEvents ? row.lagSeconds * 1000 : null), "number"],
];

const waitLine = ({ text, expiresAt }) =>
  html`<div class="muted" title=${expiresAt && `Until ${moment(expiresAt)}`}>for the ${text}</div>`;

export function Operations({ me, menu }) {
  const [status, setStatus] = useState("");
  const [rating, setRating] = useState("");
  const approvals = useLoad((signal) => get(api`/approvals`, {}, signal), [], REFRESH);
  const projectors = useLoad((signal) => get(internal`/projectors`, {}, signal), [], REFRESH);
  const turns = useLoad((signal) => get(internal`/turns`, { status, rating }, signal), [status, rating], REFRESH);
  const link = (row) => href({ stream: row.streamId, user: row.userId, turn: row.operationId });
  const parent = (row) =>
    html`<a href=${link({ ...row, operationId: row.parentId })} title="Its parent, ${row.parentId}">Child</a>: `;
  const message = (row) =>
    html`${row.parentId && parent(row)}<a href=${link(row)} dir="auto">${row.text || row.operationId}</a>`;
  const turnColumns = [
    ["Message", message, "wide clip"],
    ["User", (row) => row.userId],
    ["Status", (row) => html`<${Badge} word=${row.status} />${row.waitsFor?.map(waitLine)}`],
    ["Rating", (row) => html`${row.rating} <bdi title=${row.ratingComment}>${row.ratingComment}</bdi>`, "comment clip"],
    ["Model", (row) => row.model],
    ["Tokens", (row) => tokens(row.usage), "number"],
    ["Cost", (row) => cost(row.usage), "number"],
    ["Took", (row) => duration(row.endedAt && new Date(row.endedAt) - new Date(row.createdAt)), "number"],
    ["Age", (row) => html`<time title=${moment(row.createdAt)}>${ago(row.createdAt)}</time>`, "number"],
  ];
  const waiting = (row) =>
    html`<${Approval} key=${row.operationId + row.toolCallId} operationId=${row.operationId} canDecide
      call=${{ id: row.toolCallId, name: row.toolName, arguments: row.arguments }} onDecided=${approvals.reload}>
      <a href=${link(row)}>${row.userId} · ${ago(row.requestedAt)}</a>
    <//>`;
  return html`<main class="page">
    <header class="bar">${menu}<h1>Operations</h1><span class="muted clip">All users of ${me.tenantId}</span></header>
    <div class="sheet">
      <h2>Waiting for approval</h2>
      <${Loaded} from=${approvals}>
        ${(rows) => (rows.length ? rows.map(waiting) : html`<p class="muted">No tool call is waiting.</p>`)}
      <//>
      <h2>Projectors</h2>
      <${Loaded} from=${projectors}>
        ${(rows) => html`<${Table} label="Projectors" columns=${PROJECTOR_COLUMNS} rows=${rows} />`}
      <//>
      <div class="heading">
        <h2 class="grow">Latest turns</h2>
        <${Choice} label="Rating" options=${RATINGS} value=${rating} onChange=${setRating} />
        <${Choice} label="Status" options=${STATUSES} value=${status} onChange=${setStatus} />
      </div>
      <${Loaded} from=${turns}>
        ${(rows) =>
          rows.length
            ? html`<${Table} label="Latest turns" columns=${turnColumns} rows=${rows} />`
            : html`<p class="muted">There are no ${status} turns${rating && ` rated ${rating}`}.</p>`}
      <//>
    </div>
  </main>`;
}
