// The choice between something as the turn had it and as it is today.
import { amend } from "../lib/route.js";
import { html } from "../lib/view.js";
import { Choice } from "../lib/widgets.js";

const OPTIONS = [
  [false, "This turn"],
  [true, "Today"],
];

const choose = (today) => amend({ view: today ? "today" : null });

export const When = ({ today }) => html`<${Choice} label="When" options=${OPTIONS} value=${today} onChange=${choose} />`;
