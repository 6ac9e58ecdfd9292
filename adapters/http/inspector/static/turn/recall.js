// What a turn recalled, in the words that it was given, why, and what it stored.
import { get, internal } from "../lib/api.js";
import { useLoad, useWindowEvent } from "../lib/hooks.js";
import { html } from "../lib/view.js";
import { Badge, Empty, Loaded } from "../lib/widgets.js";

const REASONS = new Map([
  ["match", "It matched the message"],
  ["importance", "It is among the most important facts"],
  ["reminder", "The reminder was due"],
  ["link", "It is linked to a match"],
]);
const CHANGES = { created: "stored", confirmed: "said again", retracted: "retracted" };
const GONE = "Forgotten, erased or taken back since";

/** `events` are those up to the slider. */
export function Recall({ id, ended, all, events }) {
  const load = (signal) => get(internal`/turns/${id}/recall`, {}, signal);
  const memory = useLoad(load, [all.length, ended], { keep: true });
  useWindowEvent("focus", memory.reload);
  const { version, type } = events.at(-1);
  const isOver = type === "message_end";
  const tookPart = all.length || events.some((event) => event.type === "consolidation_scheduled");
  function draw({ recalled, stored }) {
    if (isOver && !tookPart) {
      return html`<${Empty} title="This turn used no memory">
        With <code>TURNLOG_ENABLE_HMS=true</code> turns keep facts about their user, and later turns recall them.
      <//>`;
    }
    const hits = recalled.filter((hit) => hit.version <= version);
    return html`<div class="recall">
      <${Part} title="Recalled" rows=${hits.map((hit) => html`<${Hit} hit=${hit} others=${recalled} />`)}
        otherwise=${isOver ? "Nothing." : "Nothing so far."} />
      <${Part} title="Stored" rows=${isOver ? stored.map((lesson) => html`<${Lesson} ...${lesson} />`) : []}
        otherwise=${isOver ? "Nothing that is still kept." : "A turn stores what it learned once it has ended."} />
    </div>`;
  }
  return html`<${Loaded} from=${memory}>${draw}<//>`;
}

const Part = ({ title, rows, otherwise }) =>
  html`<h3>${title}</h3>
    ${rows.length ? html`<ol aria-label=${title}>${rows}</ol>` : html`<p class="muted">${otherwise}</p>`}`;

function Row({ text, struck, word, facts, today }) {
  return html`<li>
    <div class="row">
      <p class="plain grow ${struck ? "retracted" : ""}" dir="auto">${text ?? html`<i class="muted">${GONE}</i>`}</p>
      ${word && html`<${Badge} word=${word} />`}
    </div>
    <p class="muted">${facts.filter(Boolean).join(" · ")}</p>
    ${today && html`<p class="muted clip" title=${today}>Today: <bdi>${today}</bdi></p>`}
  </li>`;
}

function Hit({ hit: { text, reason, sourceId, layer, score, hasCaveat, changed, entry }, others }) {
  const source = reason === "link" && others.find((other) => other.id === sourceId)?.text;
  const why = source ? `It is linked to “${source.slice(0, 80)}”` : (REASONS.get(reason) ?? "No reason was logged");
  const about = [layer, entry?.shared && "shared", `score ${score.toFixed(2)}`, hasCaveat && "marked as outdated"];
  const struck = entry?.retracted;
  return html`<${Row} ...${{ text, struck }} word=${reason} facts=${[why, ...about, struck && "retracted since"]}
    today=${changed && !struck && entry.text} />`;
}

function Lesson({ change, text, entry }) {
  const retracts = change === "retracted";
  const later = !retracts && entry.retracted && "retracted since";
  return html`<${Row} text=${text} struck=${retracts || entry.retracted} word=${CHANGES[change]}
    facts=${[entry.layer, later]} today=${!entry.retracted && (retracts || entry.text !== text) && entry.text} />`;
}
