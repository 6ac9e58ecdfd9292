// The user's memory: as this turn met it, or as a graph of what it holds today.
import { get, internal } from "../lib/api.js";
import { count, moment } from "../lib/format.js";
import { useLoad, useWindowEvent } from "../lib/hooks.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/view.js";
import { Empty, Loaded } from "../lib/widgets.js";
import { Graph } from "./graph.js";
import { Recall } from "./recall.js";
import { When } from "./when.js";

const BOX = { width: 150, height: 62, direction: "LR" };

const activations = (events) => events.filter(({ type }) => type === "activation").map(({ data }) => data);

export function Memory({ id, route, log, events }) {
  const today = route.view === "today";
  const ended = log.events.at(-1).type === "message_end";
  return html`<div class="toolbar"><${When} today=${today} /></div>
    <${today ? Today : Recall} ...${{ id, ended, events }} all=${activations(log.events)} />`;
}

function Today({ id, ended, all, events }) {
  const load = (signal) => get(internal`/turns/${id}/memory`, {}, signal);
  const memory = useLoad(load, [all.length, ended], { keep: true });
  useWindowEvent("focus", memory.reload);
  return html`<${Loaded} from=${memory}>
    ${(graph) => html`<${Picture} ...${graph} all=${all} recalled=${activations(events)} />`}
  <//>`;
}

/** `all` are the turn's activations, and `recalled` those up to the slider. */
function Picture({ nodes, edges, truncated, all, recalled }) {
  const [openId, setOpenId] = useState();
  const byId = new Map(nodes.map((node) => [node.id, node]));
  if (!nodes.length) {
    return html`<${Empty} title="Nothing is remembered">
      With <code>TURNLOG_ENABLE_HMS=true</code> turns keep facts about their user, and later turns recall them.
    <//>`;
  }
  const hits = new Map(recalled.map((hit) => [hit.node_id, hit]));
  const lines = edges.flatMap(({ source: from, target: to, relationship: title }) => {
    const joins = ({ node_id: one, source_node_id: other }) =>
      (one === from && other === to) || (one === to && other === from);
    // All that was said together is linked in pairs, which would bury the links that mean something.
    if (title === "co_occurs" && !all.some(joins)) return [];
    return [{ from, to, title, kind: recalled.some(joins) ? "recalled" : "" }];
  });
  const draw = (node) =>
    html`<button class="node memory ${hits.has(node.id) ? "recalled" : ""} ${node.retracted ? "retracted" : ""}"
      title=${node.text} aria-pressed=${node.id === openId} onClick=${() => setOpenId(node.id === openId ? null : node.id)}>
      <span class="row">
        <small class="clip grow">${node.retracted ? "retracted" : node.layer}</small>
        ${hits.has(node.id) && html`<span class="mono" title="Score">${hits.get(node.id).score.toFixed(2)}</span>`}
      </span>
      <span class="lines" dir="auto">${node.text}</span>
    </button>`;
  const open = nodes.find((node) => node.id === openId);
  return html`<div class="toolbar">
      <span class="grow"><i class="swatch recalled"></i>${nodes.filter((node) => hits.has(node.id)).length} recalled by this turn</span>
      <span class="muted">${truncated ? `Only ${nodes.length} shown` : `${nodes.length} in all`}</span>
    </div>
    <${Graph} label="Memory" nodes=${nodes} edges=${lines} startAt=${all[0]?.node_id} box=${BOX} draw=${draw} />
    ${open && html`<${Entry} node=${open} ...${{ edges, byId }} close=${() => setOpenId(null)} />`}`;
}

function Entry({ node, edges, byId, close }) {
  const box = useRef();
  // On a narrow screen it is below the graph, and out of sight.
  useLayoutEffect(() => void box.current.scrollIntoView({ block: "nearest" }), [node.id]);
  const facts = [node.label, node.layer, node.shared && "shared", node.retracted && "retracted"];
  if (node.at) facts.push(`importance ${node.importance}`, `recalled by ${count(node.uses, "turn")}`, moment(node.at));
  const links = edges.filter(({ source, target }) => source === node.id || target === node.id);
  return html`<div class="entry" role="status" ref=${box}>
    <div class="row">
      <p class="plain grow" dir="auto">${node.text}</p><button class="quiet" onClick=${close}>Close</button>
    </div>
    <p class="muted">${facts.filter(Boolean).join(" · ")}</p>
    ${links.map(({ source, target, relationship }) => {
      const [arrow, other] = source === node.id ? ["→", target] : ["←", source];
      return html`<p class="clip"><code>${arrow} ${relationship}</code> ${byId.get(other)?.text}</p>`;
    })}
  </div>`;
}
