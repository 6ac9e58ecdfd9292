// Where a turn's time went: in model calls, tools and steps, and waiting for workers, people, results and children.
import { cost, duration, tokens } from "../lib/format.js";
import { html, useMemo } from "../lib/view.js";
import { spansOf } from "./spans.js";

const LONGEST_CAUSE = 600;

export function Waterfall({ log, cursorMs, rewind }) {
  const { spans, whole } = useMemo(() => spansOf(log), [log]);
  const share = (ms) => `${(100 * ms) / (whole || 1)}%`;
  function row(span) {
    const { kind, label, start, end, firstToken, usage, fault, inLine, open, version, attempt } = span;
    const waited = firstToken == null ? null : firstToken - start;
    const facts = [
      open && (inLine ? "waits for the call before it" : ["model", "tool"].includes(kind) && "running"),
      fault,
      span.note,
      span.by,
      waited != null && `first token ${duration(waited)}`,
      usage && tokens(usage),
      usage?.costUsd && cost(usage),
    ];
    const about = facts.filter(Boolean).join(" · ");
    const cause = span.cause?.slice(0, LONGEST_CAUSE);
    return html`<button class="span ${fault ? "fault" : kind}" title=${[label, about, cause].filter(Boolean).join("\n")}
      onClick=${() => rewind(version, { attempt })}>
      <span class="clip">${label}</span>
      <span class="track">
        ${!inLine && html`<i style=${{ left: share(start), width: share(end - start) }}></i>`}
        ${waited != null && html`<i class="before-token" style=${{ left: share(start), width: share(waited) }}></i>`}
        ${cursorMs != null && html`<b style=${{ left: share(cursorMs) }}></b>`}
      </span>
      <span class="mono">${inLine ? "–" : `${span.cut ? "≥" : ""}${duration(end - start)}`}</span>
      ${about && html`<small class="clip">${about}</small>`}
      ${cause && html`<small class="cause">${cause}</small>`}
    </button>`;
  }
  return html`<div class="waterfall" role="group" aria-label="Waterfall">${spans.map(row)}</div>`;
}
