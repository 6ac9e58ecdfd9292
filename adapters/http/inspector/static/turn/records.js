// What was recorded about a turn from outside it: the host's events, and its user's ratings.
import { get, internal } from "../lib/api.js";
import { ago, json, moment } from "../lib/format.js";
import { useLoad, useWindowEvent } from "../lib/hooks.js";
import { html, useState } from "../lib/view.js";
import { Code, Problem } from "../lib/widgets.js";

/** It loads again when `rating`, as the chat has it, changes. */
export function useRecords(id, rating) {
  const load = async (signal) => (id ? { id, ...(await get(internal`/turns/${id}/records`, {}, signal)) } : null);
  const { data, error, reload } = useLoad(load, [id, rating]);
  useWindowEvent("focus", reload);
  return { items: [], ...(data?.id === id && data), error };
}

export function Records({ records, shows, gist }) {
  const [open, setOpen] = useState(null);
  const items = records.items.filter((item) => shows(item.type));
  const row = (item) =>
    html`<li key=${item.id}>
      <button aria-expanded=${open === item.id} onClick=${() => setOpen(open === item.id ? null : item.id)}>
        <time class="muted" title=${moment(item.at)}>${ago(item.at)}</time>
        <span class="clip ${item.internal ? "internal" : ""}">${item.type}</span>
        <span class="muted clip">${gist(item)}</span>
      </button>
      ${open === item.id && html`<${Code} text=${json({ at: item.at, data: item.data })} />`}
    </li>`;
  return html`<${Problem} error=${records.error} />
    ${
      items.length > 0 &&
      html`<div class="toolbar muted">Recorded about this turn${records.more && `: the latest ${records.items.length}`}</div>
      <ol class="events records" aria-label="Recorded about this turn">${items.map(row)}</ol>`
    }`;
}
