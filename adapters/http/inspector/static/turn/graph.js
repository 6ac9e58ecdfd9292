// A directed graph: dagre places the nodes, which are plain HTML over the edges.
import { Graph as Model, layout } from "../vendor/dagre.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../lib/view.js";

const GAP = 14;
const SMALLEST_FIT = 0.7;

/** Each set of joined nodes, as indexes. Laid out together, unjoined nodes would make one long rank. */
function components(size, links) {
  const groups = Array.from({ length: size }, (_, index) => [index]);
  for (const [from, to] of links) {
    if (groups[from] === groups[to]) continue;
    const joined = [...groups[from], ...groups[to]].sort((one, other) => one - other);
    for (const index of joined) groups[index] = joined;
  }
  return [...new Set(groups)];
}

function arrange(size, links, { width, height, direction }, room) {
  const drawing = { places: [], lines: [], width: 0, height: 0 };
  let [left, top] = [0, 0];
  for (const members of components(size, links)) {
    const model = new Model({ multigraph: true }).setGraph({ rankdir: direction, nodesep: GAP, ranksep: 30 });
    for (const index of members) model.setNode(`${index}`, { width, height });
    for (const [index, [from, to]] of links.entries()) {
      if (members.includes(from)) model.setEdge(`${from}`, `${to}`, { index }, `${index}`);
    }
    layout(model);
    if (left && left + model.graph().width > room) [left, top] = [0, drawing.height + GAP];
    // dagre puts the first of two inputs on the right.
    const moved = ({ x, y }) => ({ x: left + (direction === "TB" ? model.graph().width - x : x), y: top + y });
    for (const index of members) drawing.places[index] = moved(model.node(`${index}`));
    for (const edge of model.edges()) drawing.lines[model.edge(edge).index] = model.edge(edge).points.map(moved);
    drawing.width = Math.max(drawing.width, left + model.graph().width);
    drawing.height = Math.max(drawing.height, top + model.graph().height);
    left += model.graph().width + GAP;
  }
  return drawing;
}

function curve([first, ...rest]) {
  const bends = rest.slice(0, -1).map(({ x, y }, index) => {
    const next = rest[index + 1];
    return `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}`;
  });
  return `M${first.x},${first.y} ${bends.join(" ")} L${rest.at(-1).x},${rest.at(-1).y}`;
}

/**
 * `edges` have `from` and `to` as node ids, a `kind` for their style and a `title`. `draw(node)` fills a node's box.
 * A graph that is larger than its frame opens on the node `startAt`.
 */
export function Graph({ label, nodes, edges, box, draw, startAt }) {
  const frame = useRef();
  const [room, setRoom] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setRoom(Math.floor(entry.contentRect.width)));
    observer.observe(frame.current);
    return () => observer.disconnect();
  }, []);
  const indexes = new Map(nodes.map((node, index) => [node.id, index]));
  const drawn = edges.filter(({ from, to }) => indexes.has(from) && indexes.has(to));
  const links = drawn.map(({ from, to }) => [indexes.get(from), indexes.get(to)]);
  const { places, lines, width, height } = useMemo(
    () => arrange(nodes.length, links, box, room),
    [nodes.length, links.join(" "), room],
  );
  const px = (value) => `${value}px`;
  const size = { width: px(box.width), height: px(box.height) };
  const zoom = Math.max(Math.min(room / width, 1), SMALLEST_FIT);
  useLayoutEffect(() => {
    const place = places[indexes.get(startAt)];
    if (place) frame.current.scrollTo(place.x * zoom - room / 2, place.y * zoom - frame.current.clientHeight / 2);
  }, [startAt, places]);
  return html`<div class="graph" ref=${frame} role="group" aria-label=${label}>
    <div style=${{ width: px(width), height: px(height), zoom: `${zoom}` }}>
      <svg width=${width} height=${height} aria-hidden="true">
        <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto">
          <path d="M0,0 L8,4 L0,8 z" />
        </marker>
        ${drawn.map(
          ({ kind, title }, index) =>
            html`<path class="edge ${kind}" d=${curve(lines[index])} marker-end="url(#arrow)"><title>${title}</title></path>`,
        )}
      </svg>
      ${nodes.map((node, index) => {
        const { x, y } = places[index];
        const style = { ...size, left: px(x - box.width / 2), top: px(y - box.height / 2) };
        return html`<div key=${node.id} class="place" style=${style}>${draw(node)}</div>`;
      })}
    </div>
  </div>`;
}
