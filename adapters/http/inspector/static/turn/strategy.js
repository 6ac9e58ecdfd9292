// The strategy's steps and counts, as of the slider.
import { api, get } from "../lib/api.js";
import { count, number } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/view.js";
import { Empty, Loaded } from "../lib/widgets.js";
import { Graph } from "./graph.js";

const BOX = { width: 150, height: 48, direction: "TB" };

export function Strategy({ id, own, stream, log, version, isLatest, steps: selected, toggleStep }) {
  // The present also has the edits that were made after the last turn.
  const now = own && isLatest && !version;
  const callsEnded = log.events.filter(({ type }) => type === "tool_call_end").length;
  // A turn that a fork inherited changed its parent's strategy.
  const home = now ? stream : log.events[0]?.data.stream_id;
  const graph = useLoad(
    async (signal) => home && get(api`/strategies/${home}/graph`, now ? {} : { asOf: id, version }, signal),
    [home, now, version, callsEnded],
    { delay: version ? 40 : 0 },
  );
  const draw = (step) =>
    html`<button class="node ${step.kind} ${step.validationError ? "invalid" : ""}" disabled=${!own}
      title=${[step.displayName, step.searchName, step.validationError].filter(Boolean).join("\n")}
      aria-pressed=${selected.some((one) => one.id === step.id)} onClick=${() => toggleStep(step)}>
      <b class="clip" dir="auto">${step.displayName}</b>
      <span class="row">
        <small class="clip grow">${step.validationError ? "invalid" : (step.operator ?? step.kind)}</small>
        <span class="mono">${step.estimatedSize == null ? "–" : number(step.estimatedSize)}</span>
      </span>
    </button>`;
  const line = ({ sourceId, targetId, kind }) => ({ from: sourceId, to: targetId, kind, title: `${kind} input` });
  return html`<${Loaded} from=${graph}>
    ${({ name, steps, edges, rootStepId }) =>
      steps.length
        ? html`<div class="toolbar">
              <span class="clip grow">${name && html`<b>${name}</b> · `}${count(steps.length, "step")}</span>
              ${own && html`<span class="muted">Click a step to ask about it</span>`}
            </div>
            <${Graph} label="Strategy" nodes=${steps} box=${BOX} draw=${draw} startAt=${rootStepId ?? steps.at(-1).id}
              edges=${edges.map(line)} />`
        : html`<${Empty} title=${version ? "No steps at this event" : "No strategy"}>
            With <code>TURNLOG_DOMAIN=strategy</code> the model gets tools that build a search, step by step.
          <//>`}
  <//>`;
}
