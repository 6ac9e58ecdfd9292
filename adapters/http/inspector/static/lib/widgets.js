import { html, useErrorBoundary, useState } from "./view.js";

const LONGEST_CODE = 20_000;
const TONES = new Map([
  ...["completed", "ok", "approved", "matched", "rated up"].map((word) => [word, "good"]),
  ...["failed", "error", "denied", "mismatched", "rated down"].map((word) => [word, "bad"]),
  ...["waiting", "pending", "behind", "rebuilding", "unknown"].map((word) => [word, "warn"]),
  ...["active", "running"].map((word) => [word, "live"]),
]);

export const Badge = ({ word }) => html`<span class="badge ${TONES.get(word) ?? ""}">${word}</span>`;

export const Empty = ({ title, children }) => html`<div class="empty"><h3>${title}</h3><p>${children}</p></div>`;

export const Stat = ({ label, children }) => html`<div class="stat"><dt>${label}</dt><dd>${children}</dd></div>`;

export function Problem({ error, retry }) {
  if (!error) return null;
  return html`<div class="problem" role="alert">
    <span>${error.message}</span>${retry && html`<button onClick=${() => retry()}>Try again</button>`}
  </div>`;
}

/** Shows what `useLoad` gave: `children` is a function of the data. */
export function Loaded({ from, children }) {
  const waiting = from.data === undefined;
  return html`<${Problem} error=${from.error} retry=${from.reload} />
    ${waiting ? !from.error && html`<p class="loading" role="status">Loading…</p>` : children(from.data)}`;
}

/** Keeps a view that can't draw its data from taking the page with it. */
export function Guard({ children }) {
  const [error, reset] = useErrorBoundary((caught) => console.error(caught));
  return error
    ? html`<${Problem} error=${{ message: `This can't be drawn: ${error.message}` }} retry=${reset} />`
    : children;
}

/** A fold whose content is drawn only while it is open. */
export function Fold({ summary, children, ...attributes }) {
  const [open, setOpen] = useState(false);
  return html`<details ...${attributes} onToggle=${(event) => setOpen(event.currentTarget.open)}>
    <summary>${summary}</summary>
    ${open && html`<div class="folded">${children}</div>`}
  </details>`;
}

export function Code({ text }) {
  const [whole, setWhole] = useState(false);
  const clipped = !whole && text.length > LONGEST_CODE;
  return html`<pre class="code" tabindex="0">${clipped ? `${text.slice(0, LONGEST_CODE)}…` : text}</pre>
    ${clipped && html`<button class="quiet" onClick=${() => setWhole(true)}>Show it all</button>`}`;
}

/** Browsers offer `navigator.clipboard` only on HTTPS and loopback. */
async function toClipboard(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  function fill(event) {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }
  addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  removeEventListener("copy", fill);
  if (!copied) throw new Error("The browser refused to copy.");
}

/** Gives a click handler that copies the text, and for a moment afterwards a word on how that went. */
export function useCopy(text) {
  const [outcome, setOutcome] = useState(null);
  async function copy() {
    const copied = await toClipboard(text).then(
      () => true,
      () => false,
    );
    setOutcome(copied ? "Copied" : "Not copied");
    setTimeout(setOutcome, copied ? 1500 : 5000, null);
  }
  return [copy, outcome];
}

export function Copy({ text, label = "Copy", ...attributes }) {
  const [copy, outcome] = useCopy(text);
  return html`<button class="quiet" ...${attributes} onClick=${copy}>${outcome ?? label}</button>`;
}

/** One of a few: `options` are pairs of a value and its label. */
export function Choice({ label, options, value, onChange }) {
  return html`<div class="choice" role="group" aria-label=${label}>
    ${options.map(
      ([option, text]) =>
        html`<button aria-pressed=${option === value} onClick=${() => onChange(option)}>${text}</button>`,
    )}
  </div>`;
}

/** `columns` are `[heading, cell(row), class]`. */
export function Table({ label, columns, rows }) {
  return html`<div class="table">
    <table aria-label=${label}>
      <thead>
        <tr>${columns.map(([heading, , kind]) => html`<th class=${kind}>${heading}</th>`)}</tr>
      </thead>
      <tbody>
        ${rows.map((row) => html`<tr>${columns.map(([, cell, kind]) => html`<td class=${kind}>${cell(row)}</td>`)}</tr>`)}
      </tbody>
    </table>
  </div>`;
}
