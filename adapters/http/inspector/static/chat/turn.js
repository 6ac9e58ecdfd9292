// One exchange of the chat.
import { api, request } from "../lib/api.js";
import { cost, json, tokens } from "../lib/format.js";
import { useAction } from "../lib/hooks.js";
import { Markdown } from "../lib/markdown.js";
import { ofChild, splitSelection, unfinished } from "../lib/turns.js";
import { html } from "../lib/view.js";
import { Badge, Code, Fold, Problem } from "../lib/widgets.js";
import { Approval } from "./approval.js";

const LONGEST_GIST = 200;
const LONGEST_PAIR = 80;
const PENDING = { deferred: "waiting", client: "waiting", child: "delegated" };

/** `past` says that the slider has rewound the conversation, so nothing can be acted on. */
export function Turn({ turn, me, own, actions, past, last, inspected }) {
  const action = useAction();
  const act = (label, work, title) =>
    html`<button class="quiet" title=${title} disabled=${action.busy} onClick=${() => action.run(work)}>${label}</button>`;
  const rate = (rating, word) =>
    html`<button class="quiet" aria-label="${word} answer" aria-pressed=${turn.rating === rating} disabled=${action.busy}
      onClick=${() => action.run(() => actions.rate(turn.id, turn.rating === rating ? null : rating))}>${word}</button>`;
  const drawCall = (call) => {
    if (call.approval !== "pending" || !unfinished(turn) || past) return html`<${Call} key=${call.id} call=${call} />`;
    const canDecide = me.admin || call.approver === "user";
    return html`<${Approval} key=${call.id} operationId=${turn.id} ...${{ call, canDecide }}>
      ${ofChild(call.id) && html`<span class="muted">in a child</span>`}
      ${!canDecide && html`<span class="muted">Only an operator can decide</span>`}
    <//>`;
  };
  const priced = turn.usage?.costUsd != null;
  const facts = [turn.model, turn.usage?.calls && tokens(turn.usage), priced && cost(turn.usage)];
  if (![turn.status, "end_turn"].includes(turn.stopReason)) facts.push(turn.stopReason);
  return html`<article class="turn ${inspected ? "inspected" : ""}" aria-busy=${unfinished(turn) && !past}>
    ${turn.author && html`<p class="muted clip" dir="auto">Written by ${turn.author}</p>`}
    ${turn.triggered && html`<p class="muted">Begun by the application</p>`}
    ${turn.rootId && html`<p class="muted">Asked of a child turn</p>`}
    ${turn.question != null && html`<${Question} turn=${turn} run=${action.run} />`}
    ${turn.reasoning && html`<${Reasoning} text=${turn.reasoning} />`}
    ${turn.calls.length > 0 && html`<div class="calls">${turn.calls.map(drawCall)}</div>`}
    ${turn.answer && html`<${Markdown} text=${turn.answer} />`}
    ${turn.notices.map((notice) => html`<p class="notice">${notice}</p>`)}
    <${Problem} error=${turn.error && { message: turn.error }} />
    ${
      turn.id &&
      html`<footer>
      ${turn.status !== "completed" && html`<${Badge} word=${progress(turn)} />`}
      <span class="clip grow">${facts.filter(Boolean).join(" · ")}</span>
      ${
        !past &&
        html`<div>
        <button class="quiet" onClick=${() => actions.inspect(turn.id)}>Inspect</button>
        ${
          own &&
          !unfinished(turn) && [
            (me.admin || !turn.triggered) &&
              act(
                "Regenerate",
                () => actions.regenerate(turn.id, !last),
                last ? "Answer again, in this answer's place" : "Answer again in a fork, and keep the later turns here",
              ),
            act("Fork", () => actions.fork(turn.id), "Go on from here in a new conversation"),
            rate("up", "Good"),
            rate("down", "Bad"),
          ]
        }
      </div>`
      }
    </footer>`
    }
    <${Problem} error=${action.error} />
  </article>`;
}

function progress(turn) {
  if (turn.status !== "active") return turn.status;
  if (turn.reconnecting) return "reconnecting";
  return turn.started ? "running" : "queued";
}

function Reasoning({ text }) {
  const summary = html`<span>Reasoning</span><span class="gist clip">${text.slice(0, LONGEST_GIST)}</span>`;
  return html`<${Fold} class="reasoning" summary=${summary}><p class="plain" dir="auto">${text}</p><//>`;
}

function Question({ turn, run }) {
  const { text, steps } = splitSelection(turn.question);
  const chips = [
    ...steps.map((name) => html`<span class="chip clip">Step: ${name}</span>`),
    ...turn.mentions.map((mention) => html`<span class="chip clip">@${mention.displayName || mention.id}</span>`),
    ...turn.attachments.map(
      (file) =>
        html`<button class="chip clip" onClick=${() => run(() => download(file))}>↓ ${file.name ?? "Attachment"}</button>`,
    ),
  ];
  return html`<div class="question">
    ${chips.length > 0 && html`<div class="chips">${chips}</div>`}
    <p class="plain" dir="auto">${text}</p>
  </div>`;
}

async function download({ attachmentId, name }) {
  const url = URL.createObjectURL(await (await request(api`/attachments/${attachmentId}`)).blob());
  Object.assign(document.createElement("a"), { href: url, download: name ?? attachmentId }).click();
  setTimeout(URL.revokeObjectURL, 60_000, url);
}

/** The shortest arguments first, as the long ones are mostly ids and prose. */
function gistOf(values) {
  const pairs = Object.entries(values).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  const clipped = (pair) => (pair.length > LONGEST_PAIR ? `${pair.slice(0, LONGEST_PAIR)}…` : pair);
  return pairs
    .sort((one, other) => one.length - other.length)
    .map(clipped)
    .join(" ")
    .slice(0, LONGEST_GIST);
}

function Call({ call }) {
  const summary = html`<code>${call.name}</code>
    <span class="gist clip">${gistOf(call.arguments ?? {})}</span>
    ${ofChild(call.id) && html`<span class="muted">in a child</span>`}
    <${Badge} word=${call.outcome ?? PENDING[call.pending] ?? call.approval ?? "running"} />`;
  return html`<${Fold} class="call" summary=${summary}>
    <h4>Arguments</h4>
    <${Code} text=${json(call.arguments ?? {})} />
    ${call.result != null && html`<h4>Result</h4><${Code} text=${call.result} />`}
  <//>`;
}
