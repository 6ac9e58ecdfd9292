// Tokens and cost by day and model.
import { get, internal } from "../lib/api.js";
import { compact, cost, count, dollars, number, total } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { html, useState } from "../lib/view.js";
import { Choice, Empty, Loaded, Stat, Table } from "../lib/widgets.js";

const COLOURS = 6;
const PERIODS = [7, 30, 90].map((days) => [days, `${days} days`]);
const TOKENS = { of: (row) => row.inputTokens + row.outputTokens, format: compact };
const COST = { of: (row) => Number(row.costUsd ?? 0), format: dollars };
const FIGURES = [
  ["Calls", (row) => number(row.calls), "number"],
  ["Input", (row) => number(row.inputTokens), "number"],
  ["From cache", (row) => number(row.cacheReadTokens), "number"],
  ["Output", (row) => number(row.outputTokens), "number"],
  ["Cost", cost, "number"],
];

export function Usage({ me, menu }) {
  const [days, setDays] = useState(30);
  const usage = useLoad((signal) => get(internal`/usage`, { days }, signal), [days]);
  return html`<main class="page">
    <header class="bar">
      ${menu}<h1>Usage</h1><span class="muted clip grow">${me.admin ? `All users of ${me.tenantId}` : "Your own"}</span>
      <${Choice} label="Period" options=${PERIODS} value=${days} onChange=${setDays} />
    </header>
    <div class="sheet">
      <${Loaded} from=${usage}>
        ${(data) =>
          data.rows.length
            ? html`<${Report} ...${data} admin=${me.admin} />`
            : html`<${Empty} title="No usage in this period">Each model call's tokens and cost are counted here.<//>`}
      <//>
    </div>
  </main>`;
}

function Report({ days, rows, users, admin }) {
  const [measure, setMeasure] = useState(TOKENS);
  const all = total(rows);
  const models = [...new Set(rows.map((row) => row.model))].sort();
  const colour = (model) => `series-${models.indexOf(model) % COLOURS}`;
  const byModel = models.map((model) => ({ model, ...total(rows.filter((row) => row.model === model)) }));
  const model = ["Model", (row) => html`<i class="swatch ${colour(row.model)}"></i>${row.model || "unnamed"}`];
  const newestFirst = rows.toSorted((one, other) => other.day.localeCompare(one.day));
  return html`<dl class="stats large">
      <${Stat} label="Cost">${cost(all)}<//>
      <${Stat} label="Model calls">${number(all.calls)}<//>
      <${Stat} label="Input tokens">${number(all.inputTokens)}<//>
      <${Stat} label="Output tokens">${number(all.outputTokens)}<//>
    </dl>
    ${
      all.unpricedCalls > 0 &&
      html`<p class="muted">The cost leaves out ${count(all.unpricedCalls, "call")} with no known price.</p>`
    }
    <div class="heading">
      <h2>By day (UTC)</h2>
      <${Choice} label="Measure" options=${[
        [TOKENS, "Tokens"],
        [COST, "Cost"],
      ]} value=${measure} onChange=${setMeasure} />
    </div>
    <${Chart} ...${{ days, rows, measure, colour }} />
    <h2>By model</h2>
    <${Table} label="By model" columns=${[model, ...FIGURES]} rows=${byModel} />
    ${
      admin &&
      html`<h2>By user</h2>
      <${Table} label="By user" columns=${[["User", (row) => row.userId || "(erased)"], ...FIGURES]} rows=${users} />`
    }
    <h2>By day and model</h2>
    <${Table} label="By day and model" columns=${[["Day", (row) => row.day], model, ...FIGURES]} rows=${newestFirst} />`;
}

function Chart({ days, rows, measure, colour }) {
  const stacks = days.map((day) => rows.filter((row) => row.day === day));
  const top = roundUp(Math.max(...stacks.map((stack) => measure.of(total(stack)))));
  const piece = (row) =>
    html`<div class=${colour(row.model)} style=${{ height: `${(100 * measure.of(row)) / top}%` }}
      title="${row.day}, ${row.model}: ${measure.format(measure.of(row))}"></div>`;
  return html`<div class="chart" role="img" aria-label="A bar for each day. The last table has the same figures.">
    <div class="scale">${[top, top / 2, 0].map((value) => html`<span>${measure.format(value)}</span>`)}</div>
    <div class="bars">${stacks.map((stack) => html`<div>${stack.map(piece)}</div>`)}</div>
    <div class="dates">${[0, days.length >> 1, -1].map((index) => html`<span>${days.at(index)}</span>`)}</div>
  </div>`;
}

function roundUp(value) {
  if (!value) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return Math.ceil(value / unit) * unit;
}
