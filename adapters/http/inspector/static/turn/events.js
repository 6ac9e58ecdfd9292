// The turn's events, with each run of deltas, or of copies of its children's events, as one row.
import { count, duration, json } from "../lib/format.js";
import { html, useEffect, useMemo, useRef, useState } from "../lib/view.js";
import { Code } from "../lib/widgets.js";
import { callsOf, gist, isFault, LONGEST_GIST } from "./gist.js";
import { Records } from "./records.js";
import { isDelta } from "./spans.js";

const isCopy = (event) => event.type === "child_event";
const belongTogether = (one, other) => [isDelta, isCopy].some((is) => is(one) && is(other));

function runsOf(events) {
  const runs = [];
  for (const event of events) {
    if (runs.length && belongTogether(event, runs.at(-1)[0])) runs.at(-1).push(event);
    else runs.push([event]);
  }
  return runs;
}

const typesOf = (run) => [...new Set(run.map((event) => event.type))].join(", ");

function gistOf(run, calls) {
  if (run.length === 1) return gist(run[0], calls);
  if (!isCopy(run[0])) return run.slice(0, LONGEST_GIST).map((event) => gist(event)).join("");
  return `of ${[...new Set(run.map((event) => event.data.operation_id))].join(", ")}`;
}

export function Events({ log, records, version, rewind }) {
  const runs = useMemo(() => runsOf(log.events), [log.events]);
  const calls = useMemo(() => callsOf(log.events), [log.events]);
  const [filter, setFilter] = useState("");
  const list = useRef();
  useEffect(() => {
    // Only the tab scrolls. On a narrow screen it has no scroll of its own, and the slider must stay under the finger.
    const [tab, current] = [list.current.parentElement, list.current.querySelector("li:has([aria-expanded=true])")];
    if (!current) return;
    const [frame, box] = [tab.getBoundingClientRect(), current.getBoundingClientRect()];
    tab.scrollTop += Math.min(box.top - frame.top, Math.max(box.bottom - frame.bottom, 0));
  }, [version]);
  const shows = (types) => types.toLowerCase().includes(filter.trim().toLowerCase());
  // A traceback is shown as text above the rest.
  const details = ({ type, version, at, tool_call_id, resolved_by, data }) => {
    const rest = type === "diagnostic" ? { ...data, detail: undefined } : data;
    return json({ version, at, tool_call_id, resolved_by, data: rest });
  };
  const row = (run) => {
    const [first] = run;
    const current = run.find((event) => event.version === version);
    return html`<li key=${first.version} class=${version && first.version > version ? "later" : ""}>
      <button aria-expanded=${Boolean(current)} onClick=${() => rewind(current ? null : run.at(-1).version)}>
        <span class="muted">${first.version}</span>
        <span class="muted">${duration(first.elapsedMs)}</span>
        <span class="clip ${first.internal ? "internal" : ""}">
          ${run.length > 1 && `${run.length}× `}${typesOf(run)}
        </span>
        <span class=${isFault(first) ? "cause" : "muted clip"}>${gistOf(run, calls)}</span>
      </button>
      ${current?.type === "diagnostic" && html`<${Code} text=${current.data.detail} />`}
      ${current && html`<${Code} text=${details(current)} />`}
    </li>`;
  };
  const key = log.events.some((event) => event.internal) && html`, some <span class="internal">internal</span>`;
  return html`<div class="toolbar">
      <input type="search" aria-label="Filter events by type" placeholder="Filter by type" value=${filter}
        onInput=${(event) => setFilter(event.target.value)} />
      <span class="muted">${count(log.events.length, "event")}${key}</span>
    </div>
    <ol class="events" ref=${list} aria-label="Events">
      ${runs.filter((run) => shows(typesOf(run))).map(row)}
    </ol>
    <${Records} ...${{ records, shows, gist }} />`;
}
