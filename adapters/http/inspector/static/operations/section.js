// What the sections of Operations share.
import { html } from "../lib/view.js";

export const POLL_MS = 3000;

/** A section's heading, with room kept for a note or a failed poll's `error`, so that neither moves what is below. */
export function Heading({ title, note, error, children }) {
  const stale = error && `${note ? "Not up to date. " : ""}${error.message}`;
  return html`<header class="section-heading">
    <h2>${title}</h2>
    ${
      stale
        ? html`<p class="note stale clip" role="alert" title=${stale}>${stale}</p>`
        : html`<p class="note muted clip" role="status">${note}</p>`
    }
    ${children}
  </header>`;
}

/** A button that keeps its room while it has nothing to offer. */
export function Offer({ when, onClick, children }) {
  return html`<button class="offer ${when ? "" : "idle"}" onClick=${onClick}>${when ? children : "–"}</button>`;
}
