// What the chat says about an answer: its sources, and in plain words why it failed, restarted or is empty.
import { html } from "../lib/view.js";

const FAILURES = new Map([
  ["model_error", "The model's provider did not give an answer."],
  ["context_overflow", "The conversation is too long for this model."],
  ["request_rejected", "The model's provider refused the request."],
  ["model_call_limit", "The model took too many steps without finishing."],
  ["limit_exceeded", "The answer went past a limit."],
  ["invalid_output", "The answer did not have the form that was asked for."],
  ["worker_lost", "The server kept stopping while it worked on this."],
  ["agent_interrupted", "The server stopped part way, and could not safely go on."],
  ["internal_error", "Something went wrong in the application."],
]);
const RESTARTS = new Map([
  ["recovery", "its worker stopped"],
  ["restart", "its worker stopped"],
  ["model_error", "the provider broke off"],
  ["context_overflow", "the conversation had to be shortened"],
  ["invalid_output", "it did not have the form that was asked for"],
]);
const LONGEST_CITATION = 300;

export function Failure({ turn, retry, inFork, busy }) {
  if (!turn.error) return null;
  const plain = FAILURES.get(turn.errorCode);
  return html`<div class="problem" role="alert">
    <span>${plain ?? turn.error}${plain && html`${" "}<small>${turn.error}</small>`}</span>
    ${retry && html`<button disabled=${busy} onClick=${retry}>${inFork ? "Try again in a fork" : "Try again"}</button>`}
  </div>`;
}

export function Restart({ reason }) {
  if (!reason) return null;
  const why = RESTARTS.has(reason) ? `, because ${RESTARTS.get(reason)}` : "";
  return html`<p class="restart notice">The first text was dropped${why}.</p>`;
}

export function Silence({ turn }) {
  if (!turn.id || turn.answer.trim() || turn.error) return null;
  if (turn.status === "cancelled") return html`<p class="muted">Stopped before it said anything.</p>`;
  if (turn.status !== "completed") return null;
  const why = {
    refusal: "The model declined to answer.",
    max_tokens: "The model ran out of tokens before it answered.",
  };
  return html`<p class="muted">${why[turn.stopReason] ?? "The model gave an empty answer."}</p>`;
}

/** A citation is a text or an object of any shape, from a tool or a provider. */
export function Citations({ citations }) {
  const items = new Map(citations.map(described).map((item) => [JSON.stringify(item), item]));
  if (!items.size) return null;
  const draw = ({ label, url }) =>
    html`<li dir="auto">
      ${url ? html`<a href=${url} title=${url} target="_blank" rel="noopener noreferrer">${label}</a>` : label}
    </li>`;
  return html`<ol class="citations" aria-label="Sources">${[...items.values()].map(draw)}</ol>`;
}

function described(citation) {
  const texts = (...values) => values.filter((value) => typeof value === "string" && value.trim());
  const { title, document_title: document, name, url, text, cited_text: quote } = citation ?? {};
  const [label = JSON.stringify(citation)] = texts(citation, title, document, name, url, text, quote);
  return {
    label: label.length > LONGEST_CITATION ? `${label.slice(0, LONGEST_CITATION)}…` : label,
    url: texts(url, citation).find((value) => /^https?:\/\/\S+$/i.test(value)),
  };
}
