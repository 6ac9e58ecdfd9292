// The filters of `turnlog log`. They live in the address, so that Back and a copied link keep them.
import { present } from "../lib/api.js";
import { amended } from "../lib/route.js";
import { html, useLayoutEffect, useState } from "../lib/view.js";
import { Choice } from "../lib/widgets.js";

// `user` and `stream` would name a conversation on screen, so the filters have other names.
const FIELDS = [
  ["text", "Text", "In messages, errors and tool calls"],
  ["userId", "User"],
  ["streamId", "Conversation"],
  ["tool", "Tool"],
  ["since", "Since (UTC)", "2h, or 2026-03-17"],
  ["until", "Until (UTC)", "2026-03-17T14:30"],
  ["model", "Model"],
  ["metadata", "Metadata", 'plan=pro city="New York"'],
];
const STATUSES = [
  ["", "All"],
  ["active", "Active"],
  ["waiting", "Waiting"],
  ["completed", "Completed"],
  ["failed", "Failed"],
  ["cancelled", "Cancelled"],
];
const RATINGS = [
  ["", "Any rating"],
  ["up", "Up"],
  ["down", "Down"],
];
const NAMES = [...FIELDS.map(([name]) => name), "status", "rating", "toolFailed"];
const NONE = Object.fromEntries(NAMES.map((name) => [name, null]));

export const filtersOf = (route) => Object.fromEntries(present(route).filter(([name]) => NAMES.includes(name)));

/** The address of the first page with these filters and no others. */
export const filtered = (filters) => amended({ ...NONE, ...filters, before: null });

/** `again` is for a search that leaves the address as it is. */
export function Filters({ filters, again }) {
  const [draft, setDraft] = useState(filters);
  useLayoutEffect(() => setDraft(filters), [JSON.stringify(filters)]);

  function apply(chosen) {
    const trimmed = Object.fromEntries(present(chosen).map(([name, value]) => [name, value.trim()]));
    const address = filtered(trimmed);
    setDraft(trimmed);
    if (address === amended({})) again();
    else location.hash = address;
  }

  const field = ([name, label, example]) =>
    html`<label><small>${label}</small>
      <input name=${name} placeholder=${example} autocomplete="off" autocapitalize="none" spellcheck="false"
        value=${draft[name] ?? ""} onInput=${({ target }) => setDraft((old) => ({ ...old, [name]: target.value }))} />
    </label>`;
  const choice = (name, label, options) =>
    html`<${Choice} ...${{ label, options }} value=${filters[name] ?? ""}
      onChange=${(value) => apply({ ...draft, [name]: value })} />`;
  const onlyFailed = /^(1|true|on|yes)$/i.test(draft.toolFailed);
  // The choices stand outside the form, where their buttons would submit it.
  return html`<div class="filters" role="search" aria-label="Filters">
    <form id="filters" onSubmit=${(event) => (event.preventDefault(), apply(draft))}>${FIELDS.map(field)}</form>
    <div class="switches">
      ${choice("status", "Status", STATUSES)}${choice("rating", "Rating", RATINGS)}
      <label>
        <input type="checkbox" checked=${onlyFailed}
          onChange=${() => apply({ ...draft, toolFailed: onlyFailed ? null : "true" })} />
        A tool failed
      </label>
      <div class="row">
        <button onClick=${() => apply({})}>Clear</button><button class="primary" form="filters">Find</button>
      </div>
    </div>
  </div>`;
}
