// The inside of a turn: its figures, waterfall and slider, and a tab for each way of looking at it.
import { cost, duration, number } from "../lib/format.js";
import { amend } from "../lib/route.js";
import { fromEvents, unfinished } from "../lib/turns.js";
import { html, useMemo } from "../lib/view.js";
import { Badge, Copy, Empty, Guard, Problem, Stat } from "../lib/widgets.js";
import { Events } from "./events.js";
import { Memory } from "./memory.js";
import { useRecords } from "./records.js";
import { Request } from "./request.js";
import { isDelta } from "./spans.js";
import { Strategy, useTodaysGraph } from "./strategy.js";
import { State, Tree } from "./tree.js";
import { Waterfall } from "./waterfall.js";

const TABS = [
  { name: "events", label: "Events", View: Events },
  { name: "request", label: "Request", View: Request, forOperators: true },
  { name: "strategy", label: "Strategy", View: Strategy },
  { name: "memory", label: "Memory", View: Memory },
];
/** The tree says what a waiting turn waits for. */
const NEED_WORDS = ["queued", "no worker", "retrying", "abandoned"];

const open = (tab) => amend({ tab, view: null });

/** `log.events` are all of the turn's, and `events` those up to the slider's `version`. */
export function Panel(given) {
  // Moving through the turn leaves the request that was picked, unless the move names another.
  const rewind = (version, changes) => given.rewind(version, { attempt: null, ...changes });
  const props = { ...given, rewind, records: useRecords(given.id, given.rating), today: useTodaysGraph(given) };
  const { id, me, log, tab } = props;
  const tabs = TABS.filter(({ forOperators }) => me.admin || !forOperators);
  const current = tabs.find(({ name }) => name === tab) ?? tabs[0];
  function keyDown(event) {
    const move = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!move) return;
    const next = (tabs.findIndex(({ name }) => event.target.id === `tab-${name}`) + move + tabs.length) % tabs.length;
    event.currentTarget.children[next].focus();
    open(tabs[next].name);
  }
  let view = html`<${current.View} ...${props} />`;
  if (current.View !== Strategy && !log.events.length) {
    view = id
      ? !log.error && html`<p class="loading" role="status">Loading…</p>`
      : html`<${Empty} title="No turn yet">Send a message to look inside its turn.<//>`;
  }
  return html`<aside class="panel" aria-label="Turn">
    ${id && html`<${Summary} ...${props} />`}
    <div class="tabs" role="tablist" onKeyDown=${keyDown}>
      ${tabs.map(
        ({ name, label }) =>
          html`<button id="tab-${name}" role="tab" aria-selected=${name === current.name}
            tabindex=${name === current.name ? 0 : -1} onClick=${() => open(name)}>${label}</button>`,
      )}
    </div>
    <div class="tab" role="tabpanel" aria-labelledby="tab-${current.name}">
      <${Guard} key="${current.name} ${id}">${view}<//>
    </div>
  </aside>`;
}

function Summary({ id, log, records, events, version, rewind }) {
  const all = log.events;
  const turn = useMemo(() => fromEvents(id, all), [id, all]);
  const { usage } = turn;
  const progress = unfinished(turn) ? log.progress : null;
  const lasted = Math.max(all.at(-1)?.elapsedMs, unfinished(turn) ? (log.nowMs ?? 0) : 0);
  const here = events.at(-1);
  const about = usage?.estimatedCalls ? "~" : "";
  const slide = ({ target: { valueAsNumber: place } }) => rewind(place < all.length ? all[place - 1].version : null);
  return html`<header class="bar">
      <h2>Turn</h2><code class="muted clip grow">${id}</code><${Copy} text=${id} label="Copy id" />
      ${here && html`<${State} word=${progress?.state ?? turn.status} />`}
    </header>
    ${NEED_WORDS.includes(progress?.state) && html`<p class="standing plain">${progress.text}</p>`}
    <${Problem} error=${log.error} />
    ${
      (records.rating || records.ratingComment) &&
      html`<p class="rating plain" tabindex="0">
        <${Badge} word=${records.rating ? `rated ${records.rating}` : "not rated"} /> <bdi>${records.ratingComment}</bdi>
      </p>`
    }
    ${
      here &&
      html`<${Tree} id=${id} events=${all} />
      <dl class="stats">
        <${Stat} label=${unfinished(turn) ? "So far" : "Duration"}>${duration(lasted)}<//>
        <${Stat} label="First token">${duration(all.find(isDelta)?.elapsedMs)}<//>
        <${Stat} label="Tokens in">${usage ? about + number(usage.inputTokens) : "–"}<//>
        <${Stat} label="Tokens out">${usage ? about + number(usage.outputTokens) : "–"}<//>
        <${Stat} label="Cost">${usage ? cost(usage) : "–"}<//>
      </dl>
      <${Guard} key=${id}><${Waterfall} log=${log} cursorMs=${version && here.elapsedMs} rewind=${rewind} /><//>
      <div class="slider">
        <label for="as-of">As of</label>
        <input id="as-of" type="range" min="1" max=${all.length} value=${events.length} onInput=${slide}
          aria-valuetext="Event ${here.version}, ${here.type}" />
        <span class="mono">${version ? `v${here.version}` : "now"} · ${duration(version ? here.elapsedMs : lasted)}</span>
      </div>`
    }`;
}
