// Tokens and cost by day and model.
import { get, internal } from "../lib/api.js";
import { compact, cost, count, dollars, number, roughly, total } from "../lib/format.js";
import { useLoad } from "../lib/hooks.js";
import { currentRoute, go } from "../lib/route.js";
import { html } from "../lib/view.js";
import { Choice, Empty, Loaded, Stat, Table } from "../lib/widgets.js";

const COLOURS = 6;
const PERIODS = ["7", "30", "90"];
const DEFAULTS = { days: "30", measure: "tokens" };
const sumOfTokens = (row) => row.inputTokens + row.outputTokens;
const sayTokens = (row) => roughly(row, compact(sumOfTokens(row)));
const MEASURES = new Map([
  ["tokens", { label: "Tokens", of: sumOfTokens, scale: compact, say: sayTokens }],
  ["cost", { label: "Cost", of: (row) => Number(row.costUsd ?? 0), scale: dollars, say: cost }],
]);
const DAY = ["Day", (row) => row.day];
const FIGURES = [
  ["Calls", (row) => number(row.calls), "number"],
  ["Input", (row) => roughly(row, number(row.inputTokens)), "number"],
  ["From cache", (row) => number(row.cacheReadTokens), "number roomy"],
  ["Output", (row) => roughly(row, number(row.outputTokens)), "number"],
  ["Cost", cost, "number"],
];

const choose = (name) => (value) => go({ ...currentRoute(), [name]: value === DEFAULTS[name] ? null : value });
const named = (name) => html`<bdi title=${name}>${name}</bdi>`;

export function Usage({ me, menu, route }) {
  const days = route.days || DEFAULTS.days;
  const measure = MEASURES.has(route.measure) ? route.measure : DEFAULTS.measure;
  // An address may name any period that the server takes.
  const periods = [...new Set([...PERIODS, ...(/^[1-9]\d{0,2}$/.test(days) ? [days] : [])])];
  const usage = useLoad((signal) => get(internal`/usage`, { days }, signal), [days]);
  return html`<main class="page usage">
    <header class="bar">
      ${menu}<h1>Usage</h1><span class="muted clip grow">${me.admin ? `All users of ${me.tenantId}` : "Your own"}</span>
      <${Choice} label="Period" options=${periods.map((length) => [length, count(Number(length), "day")])}
        value=${days} onChange=${choose("days")} />
    </header>
    <div class="sheet">
      <${Loaded} from=${usage}>
        ${(data) =>
          data.rows.length
            ? html`<${Report} ...${data} measure=${measure} admin=${me.admin} />`
            : html`<${Empty} title="No usage in this period">Each model call's tokens and cost are counted here.<//>`}
      <//>
    </div>
  </main>`;
}

function Report({ days, rows, users, measure, admin }) {
  const all = total(rows);
  const models = [...new Set(rows.map((row) => row.model))].sort();
  const colour = (model) => `series-${models.indexOf(model) % COLOURS}`;
  const byModel = models.map((model) => ({ model, ...total(rows.filter((row) => row.model === model)) }));
  const modelOf = (row) => html`<i class="swatch ${colour(row.model)}"></i>${named(row.model || "unnamed")}`;
  const model = ["Model", modelOf, "name clip"];
  const user = ["User", (row) => named(row.userId || "(erased)"), "name clip"];
  const newestFirst = rows.toSorted((one, other) => other.day.localeCompare(one.day));
  return html`<dl class="stats large">
      <${Stat} label="Cost">${cost(all)}<//>
      <${Stat} label="Model calls">${number(all.calls)}<//>
      <${Stat} label="Input tokens">${roughly(all, number(all.inputTokens))}<//>
      <${Stat} label="Output tokens">${roughly(all, number(all.outputTokens))}<//>
    </dl>
    ${
      all.unpricedCalls > 0 &&
      html`<p class="muted">
        ${all.costUsd != null && "+ "}The cost leaves out ${count(all.unpricedCalls, "call")} with no known price.
      </p>`
    }
    ${
      all.estimatedCalls > 0 &&
      html`<p class="muted">
        ~ The tokens of ${count(all.estimatedCalls, "call")} are estimated, since the provider reported none.
      </p>`
    }
    <div class="heading">
      <h2>By day (UTC)</h2>
      <${Choice} label="Measure" options=${[...MEASURES].map(([name, { label }]) => [name, label])}
        value=${measure} onChange=${choose("measure")} />
    </div>
    <${Chart} ...${{ days, rows, colour }} measure=${MEASURES.get(measure)} />
    <h2>By model</h2>
    <${Table} label="By model" columns=${[model, ...FIGURES]} rows=${byModel} />
    ${
      admin &&
      html`<h2>By user</h2>
      <${Table} label="By user" columns=${[user, ...FIGURES]} rows=${users} />`
    }
    <h2>By day and model</h2>
    <${Table} label="By day and model" columns=${[DAY, model, ...FIGURES]} rows=${newestFirst} />`;
}

function Chart({ days, rows, measure, colour }) {
  const stacks = days.map((day) => rows.filter((row) => row.day === day));
  const top = roundUp(Math.max(...stacks.map((stack) => measure.of(total(stack)))));
  const piece = (row) =>
    html`<div class=${colour(row.model)} style=${{ height: `${(100 * measure.of(row)) / top}%` }}
      title="${row.day}, ${row.model}: ${measure.say(row)}"></div>`;
  return html`<div class="chart" role="img" aria-label="A bar for each day. The last table has the same figures.">
    <div class="scale">${[top, top / 2, 0].map((value) => html`<span>${measure.scale(value)}</span>`)}</div>
    <div class="bars">${stacks.map((stack) => html`<div>${stack.map(piece)}</div>`)}</div>
    <div class="dates">${[0, days.length >> 1, -1].map((index) => html`<span>${days.at(index)}</span>`)}</div>
  </div>`;
}

function roundUp(value) {
  if (!value) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return Math.ceil(value / unit) * unit;
}
