// Buttons that are drawn as a picture, and named by a label.
import { html } from "../lib/view.js";
import { useCopy } from "../lib/widgets.js";

const THUMB =
  "M4.5 7.5v6.5h-2.5v-6.5zM4.5 7.5l2.8-5.5c1.3 0 2 .8 1.8 2l-.4 2.3h4" +
  "c.9 0 1.5.8 1.3 1.6l-1.1 4.9c-.2.7-.8 1.2-1.5 1.2h-6.9";
const PATHS = {
  up: THUMB,
  down: THUMB,
  copy: "M5.5 5.5h8.5v8.5h-8.5zM10.5 3.5v-1.5h-8.5v8.5h1.5",
  done: "M3 8.5l3.5 3.5 6.5-8",
  edit: "M2.5 13.5l.7-3.2 8-8 2.5 2.5-8 8zM9.5 4l2.5 2.5",
  previous: "M10 3.5l-4.5 4.5 4.5 4.5",
  next: "M6 3.5l4.5 4.5-4.5 4.5",
};

export function IconButton({ icon, label, children, ...attributes }) {
  return html`<button class="quiet icon" aria-label=${label} title=${label} ...${attributes}>
    <svg class=${icon} viewBox="0 0 16 16" aria-hidden="true"><path d=${PATHS[icon]} /></svg>${children}
  </button>`;
}

export function CopyIcon({ text, label }) {
  const [copy, outcome] = useCopy(text);
  const copied = outcome === "Copied";
  return html`<${IconButton} icon=${copied ? "done" : "copy"} label=${outcome ?? label} onClick=${copy}>
    ${!copied && outcome}
  <//>`;
}
