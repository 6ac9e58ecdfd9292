// The strategy's steps and counts, as of the turn and its slider, or as they are today.
import { api, get, internal } from "../lib/api.js";
import { count, number } from "../lib/format.js";
import { useLoad, useWindowEvent } from "../lib/hooks.js";
import { html, useEffect } from "../lib/view.js";
import { Empty, Loaded, Problem } from "../lib/widgets.js";
import { Graph } from "./graph.js";
import { When } from "./when.js";

const BOX = { width: 150, height: 48, direction: "TB" };
const REFRESH_MS = 5000;
const HOW_TO_GET_ONE = html`With <code>TURNLOG_DOMAIN=strategy</code> the model gets tools that build a search.`;

const callsEnded = (events) => events.filter(({ type }) => type === "tool_call_end").length;
const has = (graph, step) => graph.steps.some(({ id }) => id === step.id);
const sameSteps = (one, other) => JSON.stringify(one.steps) === JSON.stringify(other.steps);

/** One's own strategy as it is today, while it is shown or has steps selected. A step that has gone is deselected. */
export function useTodaysGraph({ own, stream, tab, log, steps, setSteps }) {
  const wanted = own && stream && (tab === "strategy" || steps.length > 0);
  const read = (signal) => get(api`/strategies/${stream}/graph`, {}, signal);
  const load = async (signal) => (wanted ? { stream, ...(await read(signal)) } : null);
  const every = wanted ? REFRESH_MS : 0;
  const today = useLoad(load, [wanted && stream, callsEnded(log.events)], { every, keep: true });
  useWindowEvent("focus", today.reload);
  const data = today.data && today.data.stream === stream ? today.data : undefined;
  useEffect(() => {
    if (data && !steps.every((step) => has(data, step))) setSteps(steps.filter((step) => has(data, step)));
  }, [data]);
  return { ...today, data };
}

export function Strategy({ id, own, stream, route, log, version, today, steps: selected, toggleStep }) {
  const showsToday = own && (!id || route.view === "today");
  const read = (signal) => get(internal`/turns/${id}/strategy`, { version, stream }, signal);
  const load = async (signal) => id && { version, ...(await read(signal)) };
  const then = useLoad(load, [version, callsEnded(log.events)], { delay: version ? 40 : 0, keep: true });
  // While the slider is dragged the last graph stays, faded, so that nothing flickers. After a failure it goes.
  const isStale = !showsToday && Boolean(then.data) && then.data.version !== version;
  const graph = showsToday ? today : isStale && then.error ? { ...then, data: undefined } : then;
  const isDeleted = (step) => Boolean(today.data) && !has(today.data, step);
  const draw = (step) =>
    html`<button class="node ${step.kind} ${step.validationError ? "invalid" : ""} ${isDeleted(step) ? "deleted" : ""}"
      disabled=${!today.data || isDeleted(step)}
      title=${[step.displayName, step.searchName, step.validationError].filter(Boolean).join("\n")}
      aria-pressed=${selected.some((one) => one.id === step.id)}
      onClick=${() => toggleStep(today.data.steps.find((one) => one.id === step.id))}>
      <b class="clip" dir="auto">${step.displayName}</b>
      <span class="row">
        <small class="clip grow">
          ${isDeleted(step) ? "deleted since" : step.validationError ? "invalid" : (step.operator ?? step.kind)}
        </small>
        <span class="mono">${step.estimatedSize == null ? "–" : number(step.estimatedSize)}</span>
      </span>
    </button>`;
  const line = ({ sourceId, targetId, kind }) => ({ from: sourceId, to: targetId, kind, title: `${kind} input` });
  const differs = then.data && today.data && !version && !sameSteps(then.data, today.data);
  const moment = showsToday ? "today" : version ? `at event ${version}` : "as of this turn";
  function picture({ name, steps, edges, rootStepId, orphaned }) {
    const lost =
      orphaned &&
      html`<p class="remark">
        The conversation that ran this turn was deleted, so edits that were made outside its turns may be missing.
      </p>`;
    if (!steps.length) {
      const hasOneToday = today.data?.steps.length > 0;
      const title = hasOneToday ? "No steps as of this turn" : "No strategy";
      return html`${lost}<${Empty} title=${version && !showsToday ? "No steps at this event" : title}>
        ${!hasOneToday && HOW_TO_GET_ONE}
      <//>`;
    }
    return html`<div class="toolbar">
        <span class="clip grow" title=${name}>
          ${count(steps.length, "step")} ${moment}${name && html` · <b>${name}</b>`}
        </span>
        ${own && html`<span class="muted">Click a step to ask about it</span>`}
      </div>
      ${lost}
      <div class="drawing" aria-busy=${isStale}>
        <${Graph} label="Strategy" nodes=${steps} box=${BOX} draw=${draw} startAt=${rootStepId ?? steps.at(-1).id}
          edges=${edges.map(line)} />
      </div>`;
  }
  if (!id && !own) return html`<${Empty} title="No turn yet">Another user's strategy is shown as of a turn.<//>`;
  return html`${
      id && own && (differs || showsToday) &&
      html`<div class="toolbar">
        <${When} today=${showsToday} />${differs && html`<span class="muted">It has changed since this turn</span>`}
      </div>`
    }
    ${!showsToday && !then.error && html`<${Problem} error=${today.error} retry=${today.reload} />`}
    <${Loaded} from=${graph}>${picture}<//>`;
}
